"""`deile verify` on Python projects that need nothing from the network."""

import os
import venv

import pytest

from deile.testing.contracts import ToolchainContract

pytestmark = pytest.mark.slow

PASSING = "def test_a(): pass\n"
EVERY_OUTCOME = """import subprocess, sys, unittest

class Case(unittest.TestCase):
    def test_passes(self):
        inner = unittest.FunctionTestCase(self.fail)
        unittest.TextTestRunner().run(inner)
        subprocess.run([sys.executable, "-m", "unittest", "no_such_module"])

    def test_raises(self):
        raise KeyError("\\x00")

    def test_one_part_fails(self):
        for number in (1, 2):
            with self.subTest(number):
                self.assertEqual(number, 1)

    @unittest.skip("later")
    def test_waits(self):
        pass
"""


def verify(workspace, code, *options):
    ran = workspace.deile("verify", "--json", *options)
    assert ran.code == code, ran.stdout + ran.stderr
    return ran


def counts(ran):
    return {outcome: count for outcome, count in ran.result["tests"].items() if count}


def outcome_of(ran, check):
    return {check["name"]: check["outcome"] for check in ran.result["checks"]}[check]


def hide_pytest(workspace):
    venv.create(workspace.home / "bare", symlinks=True)
    workspace.env["PATH"] = f"{workspace.home}/bare/bin{os.pathsep}{workspace.env['PATH']}"


class TestPython(ToolchainContract):
    name = "python"
    project = {  # noqa: RUF012
        "pyproject.toml": "[tool.pytest.ini_options]\n",
        "src/sample.py": "def larger(a, b):\n    return a\n",
        "tests/test_first.py": "from sample import larger\n\ndef test_first():\n    assert larger(2, 1) == 2\n",
    }
    failing_test = {  # noqa: RUF012
        "tests/test_second.py": "from sample import larger\n\ndef test_second():\n    assert larger(1, 2) == 2\n"
    }
    fix = {"src/sample.py": "def larger(a, b):\n    return max(a, b)\n"}  # noqa: RUF012


@pytest.mark.parametrize("runner", ["pytest", "unittest"])
def test_both_runners_give_the_same_names_and_outcomes(workspace, runner):
    if runner == "unittest":
        hide_pytest(workspace)
    workspace.commit({"tests/test_a.py": EVERY_OUTCOME, "tests/test_b.py": "import no_such_module\n"})
    ran = verify(workspace, 0)
    assert f"python3 -m {runner}" in ran.result["suites"][0]["command"]
    assert counts(ran) == {"passed": 1, "failed": 2, "error": 1, "skipped": 1}
    failing = ["tests/test_a.py::Case::test_one_part_fails", "tests/test_a.py::Case::test_raises", "tests/test_b.py"]
    assert sorted(ran.result["already_failing"]) == failing


@pytest.mark.parametrize("runner", ["pytest", "unittest"])
def test_code_that_exits_in_a_test_is_not_proven(workspace, runner):
    if runner == "unittest":
        hide_pytest(workspace)
    case = "import unittest, sample\nclass Case(unittest.TestCase):\n    def test_a(self): sample.run()\n"
    base = workspace.commit({"sample.py": "def run(): pass\n", "test_a.py": case})
    workspace.commit({"sample.py": "import os\ndef run(): os._exit(0)\n"})
    assert "proves nothing" in verify(workspace, 1, "--base", base).stdout


def test_the_projects_own_option_to_stop_early_hides_no_test(workspace):
    workspace.commit({"pytest.ini": "[pytest]\naddopts = -x\n", "test_a.py": "def test_fails(): assert 0\n" + PASSING})
    assert counts(verify(workspace, 0)) == {"passed": 1, "failed": 1}


@pytest.mark.parametrize(
    "command",
    [
        "make check",
        "PYTHONPATH=. pytest test_a.py && PYTHONPATH=. python3 -m pytest test_b.py",
        "pytest --junitxml=own.xml",
    ],
)
def test_a_custom_command_reports_every_run_of_pytest(workspace, needs, command):
    needs("make")
    workspace.configure({"pipeline.verify": [command]})
    makefile = "check:\n\tpytest test_a.py\n\tpytest test_b.py\n"
    workspace.commit({"Makefile": makefile, "test_a.py": PASSING, "test_b.py": PASSING})
    assert counts(verify(workspace, 0)) == {"passed": 2}


def test_the_environment_that_a_custom_setup_makes_is_used(workspace):
    make = (
        "python3 -m venv --without-pip .venv && cd .venv/lib/*/site-packages && mkdir x && echo 'y = 1' > x/__init__.py"
    )
    workspace.configure({"pipeline.setup": [make]})
    case = "import unittest\nfrom x import y\nclass Case(unittest.TestCase):\n    def test_a(self): pass\n"
    workspace.commit({"AGENTS.md": "Run `python -m unittest`.\n", "requirements.txt": "x\n", "test_a.py": case})
    assert counts(verify(workspace, 0)) == {"passed": 1}


@pytest.mark.soak
def test_a_doctest_shows_a_bug(workspace):
    source = 'def larger(a, b):\n    """\n    >>> larger(2, 1)\n    2\n{}    """\n    return {}\n'
    base = workspace.commit(
        {"pytest.ini": "[pytest]\naddopts = --doctest-modules\n", "sample.py": source.format("", "a")}
    )
    workspace.commit({"sample.py": source.format("    >>> larger(1, 2)\n    2\n", "max(a, b)")})
    assert outcome_of(verify(workspace, 0, "--base", base, "--bug"), "reproduces") == "passed"


def test_a_missing_python_stops_before_setup(workspace):
    manifest = '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.20"\n'
    workspace.commit({"pyproject.toml": manifest, "test_a.py": PASSING})
    output = verify(workspace, 1).stdout
    assert "The project requires Python >=3.20" in output and "uv python install 3.20" in output
