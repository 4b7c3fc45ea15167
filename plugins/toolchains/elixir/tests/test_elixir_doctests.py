"""The code of one version of an Elixir file, with the doctests of another."""

import pytest

from deile_plugin_elixir.toolchain import Elixir

EXAMPLE = '@doc ~S"""\nSays it.\n\n    iex> A.answer()\n    "yes"\n"""\n'


def module(body):
    return f"defmodule A do\n{body}\nend\n"


def combine(code_from, tests_from):
    return Elixir().with_tests("lib/a.ex", code_from, tests_from)


@pytest.mark.parametrize("example", [EXAMPLE, EXAMPLE.replace("@doc", "@moduledoc"), EXAMPLE.replace("\n", "\r\n")])
def test_examples_move_and_code_stays(example):
    old, new = "def answer, do: 0", "def answer, do: 42"
    assert combine(module(old), module(example + new)).split() == module(example + old).split()
    assert combine(module(example + new), module(old)).split() == module(new).split()


def test_a_changed_result_is_a_changed_test_and_changed_prose_is_not():
    old = module(EXAMPLE + "def answer, do: 0")
    assert combine(old, old.replace("Says it", "Tells it")) == old
    assert combine(old, old.replace("yes", "no")) == old.replace("yes", "no")


def test_the_examples_of_a_new_function_are_left_out():
    old = module("def answer, do: 0")
    assert combine(old, module(EXAMPLE + "def added, do: 1\ndef answer, do: 0")) == old
