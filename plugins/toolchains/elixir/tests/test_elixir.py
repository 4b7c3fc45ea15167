"""Mix projects and umbrellas. The dependency is a git repository in a directory."""

import shutil

import pytest
from verifying import counts, evidence, verify

from deile.testing import Workspace, call
from deile.testing.contracts import ToolchainContract

pytestmark = pytest.mark.slow

FIRST = "assert Sample.larger(2, 1) == 2"
SECOND = "assert Sample.larger(1, 2) == 2"


def mix_project(app="sample", options=""):
    project = f'def project, do: [app: :{app}, version: "0.1.0"{", " if options else ""}{options}]'
    return f"defmodule {app.title()}.MixProject do\n  use Mix.Project\n  {project}\nend\n"


def source(body="a", *examples):
    doc = "".join(f"    iex> Sample.larger({arguments})\n    2\n\n" for arguments in examples)
    return f'defmodule Sample do\n@doc """\n{doc}"""\ndef larger(a, b), do: (_ = b; {body})\nend\n'


def exunit(module, header="", **bodies):
    tests = "".join(f'test "{name}" do\n{body}\nend\n' for name, body in bodies.items())
    return f"defmodule {module} do\nuse ExUnit.Case\n{header}\n{tests}end\n"


PROJECT = {
    "mix.exs": mix_project(),
    "lib/sample.ex": source(),
    "test/test_helper.exs": "ExUnit.start()\n",
    "test/first_test.exs": exunit("FirstTest", first=FIRST),
}


@pytest.fixture(autouse=True)
def _tools(needs):
    needs("mix")


@pytest.fixture
def library(tmp_path):
    """The repository of a dependency."""
    library = Workspace(tmp_path / "library")
    library.commit({"mix.exs": mix_project("answers"), "lib/answers.ex": "defmodule Answers, do: def(answer, do: 42)"})
    return library


@pytest.fixture
def with_dependency(library):
    url, commit = library.project.as_uri(), library.git("rev-parse", "HEAD")
    return {
        "mix.exs": mix_project(options=f'deps: [{{:answers, git: "{url}"}}]'),
        "mix.lock": f'%{{\n  "answers": {{:git, "{url}", "{commit}", []}},\n}}\n',
        "test/answer_test.exs": exunit("AnswerTest", answer="assert Answers.answer() == 42"),
    }


class TestElixir(ToolchainContract):
    name = "elixir"
    project = PROJECT
    failing_test = {"test/second_test.exs": exunit("SecondTest", second=SECOND)}  # noqa: RUF012
    fix = {"lib/sample.ex": source("max(a, b)")}  # noqa: RUF012


def test_each_outcome_is_read(workspace):
    tests = {
        "lib/sample.ex": source("a", "2, 1", "1, 2"),
        "test/mixed_test.exs": exunit("MixedTest", "doctest Sample\n@tag :skip", waits="", fails=SECOND),
        "test/unready_test.exs": exunit("UnreadyTest", 'setup_all do: raise("no database")', never_runs=""),
    }
    workspace.commit(PROJECT | tests)
    ran = verify(workspace)
    assert counts(ran) == {"passed": 2, "failed": 2, "skipped": 1, "error": 1}, evidence(ran)
    assert "MixedTest doctest Sample.larger/2 (example 2)" in ran.result["already_failing"]
    assert "Assertion with == failed" in evidence(ran) and "no database" in evidence(ran)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("defmodule Sample.MixProject do\n", "missing terminator"),
        (mix_project(options='elixir: "~> 1.990"').replace("\n", "\r\n"), "`elixir` 1.990 or later"),
    ],
    ids=["syntax", "version"],
)
def test_what_is_wrong_with_the_base_is_named(workspace, manifest, message):
    workspace.commit(PROJECT | {"mix.exs": manifest})
    ran = verify(workspace)
    assert ran.code == 1 and message in evidence(ran)


@pytest.mark.soak
def test_a_change_that_does_not_compile_or_that_halts_is_not_proven(workspace):
    base = workspace.commit(PROJECT)
    workspace.commit({"lib/sample.ex": source("missing_name(a)")})
    ran = verify(workspace, "--base", base)
    assert (ran.code, counts(ran)) == (1, {"error": 1}) and "missing_name" in evidence(ran)
    workspace.commit({"lib/sample.ex": source("System.halt(0); a")})
    ran = verify(workspace, "--base", base)
    assert (ran.code, counts(ran)) == (1, {})


@pytest.mark.soak
def test_a_doctest_proves_a_fix_and_refuses_a_wrong_one(workspace):
    doctests = {"lib/sample.ex": source("a", "2, 1"), "test/doc_test.exs": exunit("DocTest", "doctest Sample")}
    base = workspace.commit(PROJECT | doctests)
    workspace.commit({"lib/sample.ex": source("max(a, b - 1)", "2, 1", "1, 2")})
    assert counts(verify(workspace, "--base", base, "--bug")) == {"passed": 2, "failed": 1}
    workspace.commit({"lib/sample.ex": source("max(a, b)", "2, 1", "1, 2")})
    ran = verify(workspace, "--base", base, "--bug")
    assert ran.code == 0 and "and pass on the new: DocTest doctest Sample.larger/2 (example 2)" in evidence(ran)


@pytest.mark.soak
def test_a_test_that_only_needs_a_new_function_does_not_show_a_bug(workspace):
    base = workspace.commit(PROJECT)
    added = {
        "lib/helper.ex": "defmodule Helper, do: def(help, do: true)",
        "test/second_test.exs": exunit("SecondTest", second="assert Helper.help()"),
    }
    workspace.commit(added)
    ran = verify(workspace, "--base", base, "--bug")
    assert ran.code == 1 and "only because a name is missing" in evidence(ran)


@pytest.mark.soak
def test_a_new_dependency_is_installed_once_after_approval(workspace, library, with_dependency):
    base = workspace.commit(PROJECT)
    workspace.commit(with_dependency)
    ran = verify(workspace, "--base", base)
    assert ran.code == 1 and "answers" in evidence(ran)
    assert counts(verify(workspace, "--base", base, "--approve-dependencies")) == {"passed": 2}
    shutil.rmtree(library.project)
    workspace.commit({"test/again_test.exs": exunit("AgainTest", again="assert Answers.answer() == 42")})
    assert counts(verify(workspace)) == {"passed": 3}


@pytest.mark.soak
def test_a_lock_that_is_out_of_date_is_named(workspace, with_dependency):
    workspace.commit(PROJECT | with_dependency | {"mix.lock": "%{}\n"})
    ran = verify(workspace)
    assert ran.code == 1 and "mix.lock is out of date" in evidence(ran)


@pytest.mark.soak
def test_every_application_of_an_umbrella_runs_once_and_a_fix_in_one_is_proven(workspace):
    shared = 'build_path: "../../_build", deps_path: "../../deps", lockfile: "../../mix.lock"'
    files = {f"apps/sample/{name}": text for name, text in PROJECT.items()} | {
        "mix.exs": mix_project("umbrella", 'apps_path: "apps"').replace("app: :umbrella, ", ""),
        "apps/sample/mix.exs": mix_project("sample", shared),
        "apps/web/mix.exs": mix_project("web", f"{shared}, deps: [{{:sample, in_umbrella: true}}]"),
        "apps/web/test/test_helper.exs": "ExUnit.start()\n",
        "apps/web/test/web_test.exs": exunit("WebTest", first=FIRST),
    }
    base = workspace.commit(files)
    test = exunit("WebTest", first=FIRST, second=SECOND)
    workspace.commit({"apps/sample/lib/sample.ex": source("max(a, b)"), "apps/web/test/web_test.exs": test})
    ran = verify(workspace, "--base", base, "--bug")
    assert (ran.code, counts(ran)) == (0, {"passed": 3}), evidence(ran)


@pytest.mark.soak
def test_the_documented_tags_are_used_and_a_users_command_gets_a_report(workspace):
    tagged = {
        "test/test_helper.exs": "ExUnit.start(exclude: [:slow])\n",
        "test/slow_test.exs": exunit("SlowTest", "@tag :slow", slow=""),
        "AGENTS.md": "Run `mix test --include slow`.\n",
    }
    workspace.commit(PROJECT | tagged)
    assert counts(verify(workspace)) == {"passed": 2}
    workspace.configure({"pipeline.verify": ["mix compile && mix test"]})
    assert counts(verify(workspace)) == {"passed": 1}


@pytest.mark.soak
def test_run_tests_runs_all_tests_one_file_or_one_test_in_the_users_checkout(workspace):
    workspace.commit(PROJECT | {"test/second_test.exs": exunit("SecondTest", second=SECOND, third=FIRST)})
    paths = ("", "test/first_test.exs", "test/second_test.exs::third", "test/second_test.exs::SecondTest test second")
    runs = workspace.use_tools(*(call("run_tests", test_path=path) for path in paths))
    assert [run["ok"] for run in runs] == [False, True, True, False]
    assert "test second (SecondTest)" in runs[0]["text"] and "test second (SecondTest)" in runs[3]["text"]
