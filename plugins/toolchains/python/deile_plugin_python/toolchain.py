"""Python projects."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from deile.api import ProjectDirectory, Reporting, RequiredTool, TestSuite, Toolchain
from deile_plugin_python.layout import Layout
from deile_plugin_python.reporting import arrange_reports
from deile_plugin_python.selection import select_tests


class PythonToolchain(Toolchain):
    config_files = (
        "pyproject.toml",
        "setup.cfg",
        "setup.py",
        "tox.ini",
        "pytest.ini",
        "conftest.py",
        "sitecustomize.py",
    )

    def detect(self, project: ProjectDirectory) -> TestSuite | None:
        layout = Layout(project)
        if not layout.test_files:
            return None
        python = "PYTHONPATH=src python3" if layout.has_src_layout else "python3"
        test = f"{python} -m pytest -q"
        if not layout.needs_pytest and project.probe("python3", "-c", "import pytest") is None:
            test = f"{python} -m unittest discover -s {posixpath.dirname(layout.test_files[0]) or '.'}"
        tool = RequiredTool("python3", "Install it from https://www.python.org/downloads/.")
        return TestSuite(
            test, test_one=f"{test} FILE::NAME", tools=(tool,), generated=("__pycache__/", ".pytest_cache/")
        )

    def reporting(self, project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
        return arrange_reports(project, command, reports)

    def select(self, project: ProjectDirectory, suite: TestSuite, paths: Sequence[str], name: str = "") -> str | None:
        return select_tests(project, suite.test, paths, name)
