"""Arranges for pytest and unittest to write JUnit reports, however a command starts them."""

import glob
import re
import shlex
import shutil
from pathlib import Path

from deile.api import ProjectDirectory, Reporting

_START = r"""(?:^|[\s;&|(/'"])"""
_END = r"""(?=$|[\s;&|)'"])"""
# pytest where it is the program: at the start of a command, or after `-m` or `run`. Variable assignments and a
# directory may come before it.
_PYTEST = re.compile(rf"(?:^|[;&|(\n]|-m|\brun(?:\s+-\S+)*)\s*(?:\w+=\S*\s+)*(?:\S*/)?py\.?test(?:-3)?{_END}")
# A run of unittest, or of Django's test command.
_UNITTEST = re.compile(rf"-m\s*unittest{_END}|(?:manage\.py|django-admin|-m\s*django)\s+test{_END}")
_PYTHON = re.compile(rf"{_START}(python[\d.]*|pypy3?|py\.?test|coverage|django-admin|\S+\.py){_END}")
_TASK_RUNNER = re.compile(rf"{_START}(make|just|task|tox|nox|hatch|pdm|poetry|pipenv|uv|poe|\S+\.sh|\./\S+){_END}")
# The command's own `--junitxml` option. The group is the path, which may be quoted.
_OWN_REPORT = re.compile(r"""--junit-?xml[= ]\s*("[^"]*"|'[^']*'|[^\s;&|)]+)""")
# An assignment to one of these two variables. Quoted strings are matched too, so that their contents are skipped.
_QUOTED_OR_ASSIGNMENT = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\b(PYTHONPATH|PYTEST_ADDOPTS)=""")


def arrange_reports(project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
    pytest_runs = len(_PYTEST.findall(command))
    runs_unittest = bool(_UNITTEST.search(command))
    if not (pytest_runs or _PYTHON.search(command) or _may_start_python(project, command)):
        return None

    # preload/sitecustomize.py sets DEILE_PYTEST_RUN in each process and pytest expands it, so each run has its own
    # report. xunit1 is the only format that names each test's file.
    options = [f"--junitxml={reports}/pytest$DEILE_PYTEST_RUN.xml", "-o", "junit_family=xunit1"]
    options += ["--continue-on-collection-errors", "--maxfail=0"]
    additions = {"PYTEST_ADDOPTS": f"{shlex.join(options)} "}
    is_one_pytest_run = pytest_runs == 1 and not re.search(r"[;&|\n]", command)
    if not is_one_pytest_run:
        # The sandbox may hide the place where this plugin is installed.
        preload = shutil.copytree(Path(__file__).parent / "preload", reports / "preload", dirs_exist_ok=True)
        additions["PYTHONPATH"] = f"{preload}:"

    def extend_assignment(match: re.Match[str]) -> str:
        """If the command sets one of these variables itself, puts the addition in front of its value."""
        return match[0] + shlex.quote(additions[match[1]]) if match[1] in additions else match[0]

    variables = {name: (value + project.env.get(name, "")).rstrip(": ") for name, value in additions.items()}
    if "PYTEST_CURRENT_TEST" in project.env:  # DEILE itself runs in a test, but the command is a run of its own.
        variables["PYTEST_CURRENT_TEST"] = ""
    own_reports = [glob.escape(name.strip("\"'")) for name in _OWN_REPORT.findall(command)]
    return Reporting(
        _QUOTED_OR_ASSIGNMENT.sub(extend_assignment, command),
        variables={**variables, "DEILE_PYTHON_DIRECTORY": str(project.path)},
        junit=(f"{glob.escape(str(reports))}/*.xml", *own_reports),
        required=bool(pytest_runs) or runs_unittest,
    )


def _may_start_python(project: ProjectDirectory, command: str) -> bool:
    return bool(_TASK_RUNNER.search(command)) and any(path.endswith(".py") for path in project.files)
