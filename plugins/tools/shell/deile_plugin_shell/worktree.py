"""The `worktree` tool."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from deile.api import ToolContext, ToolError
from deile_plugin_shell.command import resolve_directory
from deile_plugin_shell.scripted import ScriptedTool

_TIMEOUT_S = 300
_HAS_COMMIT = (
    "git rev-parse --git-dir > /dev/null && { git rev-parse --verify --quiet HEAD > /dev/null"
    " || { echo 'A worktree needs a first commit.'; exit 1; }; }"
)
_IGNORE_WORKTREES = "echo '*' > .worktrees/.gitignore"


class Worktree(ScriptedTool):
    """Git worktrees at .worktrees/[subdir/]branch. ensure_main makes a clean checkout at .worktrees/main."""

    action: Literal["create", "list", "remove", "ensure_main"]
    branch: str = ""
    subdir: str = ""
    base_path: str = Field("", description="Another repository")

    @field_validator("branch", "subdir")
    @classmethod
    def _check_name(cls, name: str) -> str:
        """Allow only names that need no quoting, cannot be read as an option, and cannot leave the directory."""
        if name and not re.fullmatch(r"\w[\w.+@-]*(/\w[\w.+@-]*)*", name):
            raise ValueError("use letters, digits and . _ - /, with a letter or a digit first in each part")
        return name

    def caption(self) -> str:
        return f"{self.action} {self.branch}".strip()

    def directory(self, context: ToolContext) -> Path:
        return resolve_directory(context, self.base_path) if self.base_path else context.root

    def build_script(self, context: ToolContext) -> str:
        if self.action == "list" or (self.action == "ensure_main" and (self.directory(context) / self._path).exists()):
            return "git worktree list"
        if self.action == "ensure_main":  # Detached, because a branch can be checked out in only one worktree.
            add = f"git worktree add --detach {self._path}"
            return _add_script("main", f"{add} main", add)
        if not self.branch:
            raise ToolError(f"Nothing ran: {self.action} needs a branch.")
        if self.action == "remove":
            return f"git worktree remove {self._path}"
        add = f"git worktree add {self._path}"
        return _add_script(self.branch, f"{add} {self.branch}", f"{add} -b {self.branch}")

    async def run(self, context: ToolContext) -> str:
        report = await self.run_script(context, _TIMEOUT_S)
        if self.action in ("create", "ensure_main"):
            return f"{report}\nThe worktree is at {self.directory(context) / self._path}"
        return report

    @property
    def _path(self) -> Path:
        return Path(".worktrees/main") if self.action == "ensure_main" else Path(".worktrees", self.subdir, self.branch)


def _add_script(branch: str, if_it_exists: str, otherwise: str) -> str:
    """A script that runs one of two `git worktree add` commands, depending on whether the branch exists."""
    exists = " || ".join(f"git show-ref --verify --quiet refs/{kind}/{branch}" for kind in ("heads", "remotes/origin"))
    return f"{_HAS_COMMIT} &&\nif {exists}; then {if_it_exists}; else {otherwise}; fi &&\n{_IGNORE_WORKTREES}"
