"""A repository on a forge, as its people use it. Tests act through this, and never through the plugin under test."""

from __future__ import annotations

import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Person = Literal["maintainer", "stranger"]
"""These are their logins too. The maintainer has write access, and the stranger can only read."""


@dataclass(frozen=True)
class Posted:
    """An issue or a pull request as the forge stores it, markers and all."""

    number: int
    title: str
    body: str
    author: str
    state: Literal["open", "closed", "merged"]
    labels: frozenset[str]
    assignees: frozenset[str]
    comments: Sequence[tuple[str, str]]
    """Author and text, oldest first, with replies in threads."""
    branch: str = ""


class Site(ABC):
    """It starts with a first commit on `main`, no labels, and the writer `deile-one`, whose token `env` holds."""

    env: Mapping[str, str]
    """The variables that give DEILE the host, the token, `forge.kind` and `forge.repo`."""
    url: str
    """Where git pushes as the maintainer."""

    @abstractmethod
    def open_issue(self, title: str, body: str = "", labels: Collection[str] = (), by: Person = "maintainer") -> int:
        """A stranger's labels come as from an issue template: attached in their name, or dropped."""

    @abstractmethod
    def edit(
        self, number: int, *, title: str | None = None, body: str | None = None, by: Person = "maintainer"
    ) -> None:
        """Of an issue."""

    @abstractmethod
    def label(self, number: int, name: str, *, remove: bool = False, pull: bool = False) -> None: ...

    @abstractmethod
    def assign(self, number: int, login: str, *, pull: bool = False) -> None: ...

    @abstractmethod
    def comment(self, number: int, text: str, *, by: Person = "maintainer", pull: bool = False) -> None: ...

    @abstractmethod
    def close(self, number: int, *, pull: bool = False) -> None: ...

    @abstractmethod
    def open_pull(self, branch: str, title: str, body: str = "", *, fork: bool = False) -> int:
        """Into `main`: the maintainer's from a branch that was pushed, or the stranger's from one in `fork_url()`."""

    @abstractmethod
    def fork_url(self) -> str:
        """Where git pushes to the stranger's fork, which is made on first use."""

    @abstractmethod
    def request_review(self, number: int, login: str) -> None: ...

    @abstractmethod
    def review(self, number: int, text: str, *, approve: bool) -> None:
        """As the maintainer, who otherwise asks for changes."""

    @abstractmethod
    def remark(self, number: int, path: str, line: int, text: str) -> None:
        """Start a thread, as the maintainer, on a line that the pull request adds."""

    @abstractmethod
    def report(self, commit: str, name: str, state: Literal["pending", "passed", "failed"], log: str = "") -> None:
        """As CI would. The log is one short line."""

    @abstractmethod
    def require_approval(self) -> None:
        """Protect `main`, so that a merge needs someone's approving review."""

    @abstractmethod
    def merge(self, number: int) -> None:
        """As the maintainer."""

    @abstractmethod
    def issues(self) -> Mapping[int, Posted]: ...

    @abstractmethod
    def pulls(self) -> Mapping[int, Posted]: ...

    def push(self, files: Mapping[str, str], branch: str = "main", *, fork: bool = False) -> str:
        """Commit these files to a branch, which starts from `main` if it is new. Returns the commit."""
        url = self.fork_url() if fork else self.url
        with tempfile.TemporaryDirectory() as folder:
            start = branch if _git(folder, "ls-remote", url, f"refs/heads/{branch}") else "main"
            _git(folder, "clone", "--quiet", "--branch", start, url, ".")
            for name, text in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_text(text, "utf-8")
            _git(folder, "add", "--all", "--force")
            _git(folder, "commit", "--quiet", "--message", "A change")
            _git(folder, "push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
            return _git(folder, "rev-parse", "HEAD")

    def refs(self) -> dict[str, str]:
        """Each ref's commit."""
        return {line.split()[1]: line.split()[0] for line in _git("/", "ls-remote", self.url).splitlines()}

    def files(self, branch: str = "main") -> dict[str, str]:
        with tempfile.TemporaryDirectory() as folder:
            _git(folder, "clone", "--quiet", "--branch", branch, self.url, ".")
            return {name: Path(folder, name).read_text("utf-8") for name in _git(folder, "ls-files").splitlines()}


def _git(folder: str, *arguments: str) -> str:
    config = ("user.name=Test", "user.email=test@example.invalid", "commit.gpgSign=false", "credential.helper=")
    options = [word for setting in config for word in ("-c", setting)]
    done = subprocess.run(["git", *options, *arguments], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise AssertionError(f"git {arguments[0]} failed: {done.stderr}")
    return done.stdout.strip()
