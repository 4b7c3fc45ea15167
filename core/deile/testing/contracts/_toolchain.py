"""The standard test suite for toolchain plugins. It runs `deile verify` with the ecosystem's real tools."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import pytest

from deile.testing._workspace import Workspace
from deile.testing.contracts._tool_command_skill import _NamedContract


class ToolchainContract(_NamedContract):
    """Subclass it under a name that starts with `Test`, with the toolchain's `name` and a small project."""

    project: ClassVar[Mapping[str, str]]
    """Files by path. The project has a bug, and tests that pass in spite of it."""
    failing_test: ClassVar[Mapping[str, str]]
    """The files that add one test, which shows the bug."""
    fix: ClassVar[Mapping[str, str]]
    """The files that fix the bug. They are written after `failing_test`."""
    variables: ClassVar[Mapping[str, str]] = {}
    """Environment variables that the tools need."""

    @pytest.fixture(name="user")
    def _user(self, tmp_path: Path) -> Workspace:
        user = Workspace(tmp_path / "user")
        user.env |= {name: os.path.expandvars(value) for name, value in self.variables.items()}
        return user

    def test_it_is_declared_and_leaves_other_projects_alone(self, user: Workspace) -> None:
        self._check_declared(user, "toolchains")
        user.commit({"README.md": "Nothing to test.\n"})
        assert user.deile("verify", "--json").result["suites"] == []

    def test_a_failing_test_is_named_and_its_fix_is_proven(self, user: Workspace) -> None:
        """The project is in a subdirectory, as in a monorepo."""

        def commit(files: Mapping[str, str]) -> str:
            return user.commit({f"parts/one/{path}": text for path, text in files.items()})

        base = commit(self.project)
        before = self._verify(user, 0)
        assert [suite["toolchain"] for suite in before["suites"]] == [self.name]
        assert before["tests"]["passed"] > 0 and before["tests"]["failed"] + before["tests"]["error"] == 0

        commit(self.failing_test)
        broken = self._verify(user, 1, "--base", base)
        assert broken["tests"] == {**before["tests"], "failed": 1}

        commit(self.fix)
        fixed = self._verify(user, 0, "--base", base, "--bug")
        assert fixed["tests"] == {**before["tests"], "passed": before["tests"]["passed"] + 1}
        assert {check["name"]: check["outcome"] for check in fixed["checks"]}["reproduces"] == "passed"
        assert user.git("status", "--porcelain", "--ignored") == ""

    def _verify(self, user: Workspace, code: int, *options: str) -> dict[str, Any]:
        ran = user.deile("verify", "--json", *options)
        assert ran.code == code, ran.stdout + ran.stderr
        return ran.result
