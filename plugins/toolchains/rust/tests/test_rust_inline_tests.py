"""The code of one version of a Rust file, with the tests of another."""

import pytest

from deile_plugin_rust.toolchain import Rust

OLD, NEW = "fn answer() -> i32 { 0 }\n", "fn answer() -> i32 { 42 }\n"
TESTS = "#[cfg(test)]\nmod tests { #[test] fn checks() {} }\n"
EXAMPLE = "/// ```\n/// assert!(true);\n/// ```\n"


def combine(code_from, tests_from):
    return Rust().with_tests("src/lib.rs", code_from, tests_from)


@pytest.mark.parametrize(
    "tests",
    [TESTS, "#[test]\nfn checks() {}\n", "#[tokio::test]\nasync fn checks() {}\n", "#[cfg(all(unix, test))]\nmod a;\n"],
)
def test_tests_move_and_code_stays(tests):
    assert combine(OLD, NEW + tests).split() == (OLD + tests).split()
    assert combine(NEW + tests, OLD).split() == NEW.split()
    assert combine(OLD + tests, NEW + tests) == OLD + tests


@pytest.mark.parametrize(
    "code",
    [
        'const TEXT: &str = r#"} #[test] fn a() {"#;\n',
        "fn brace<'a>(_: &'a str) -> char { '}' }\n",
        "/* /* } */ #[test] fn a() { */\n",
        "#[cfg(not(test))]\nfn real() {}\n",
        "#[cfg(any(test, unix))]\nfn shared() {}\n",
    ],
)
def test_code_that_looks_like_a_test_is_code(code):
    assert combine(OLD, code + NEW + TESTS).split() == (OLD + TESTS).split()


def test_an_example_stays_with_its_method():
    old = "impl A {\nfn one() {}\nfn two() {}\n}\n"
    new = f"impl A {{\n{EXAMPLE}fn added() {{}}\nfn one() {{ 1; }}\n{EXAMPLE}fn two() {{}}\n}}\n"
    assert combine(old, new).split() == old.replace("fn two", f"{EXAMPLE}fn two").split()


def test_windows_line_ends_and_a_byte_order_mark_are_kept():
    old, new = ("\ufeff" + text.replace("\n", "\r\n") for text in (OLD, EXAMPLE + NEW + TESTS))
    combined = combine(old, new)
    assert combined.startswith("\ufeff") and combined[1:].split() == (EXAMPLE + OLD + TESTS).split()


def test_other_files_hold_no_tests_among_code():
    assert [Rust().with_tests(path, OLD, TESTS) for path in ("README.md", "tests/outer.rs")] == [None, None]
