"""Lets a test act on a forge as its users would, without going through the plugin under test."""

from __future__ import annotations

import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Person = Literal["maintainer", "stranger"]
"""Each is also that user's login. The maintainer has write access, and the stranger can only read."""


@dataclass(frozen=True)
class Posted:
    """An issue or a pull request as the forge stores it, including DEILE's hidden markers."""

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
    """A new repository on a forge.

    It starts with one commit on `main` and no labels. DEILE's user, `deile-one`, has write access, and `env` holds its
    token.
    """

    env: Mapping[str, str]
    """The variables that give DEILE the host, the token, `forge.kind` and `forge.repo`."""
    url: str
    """The git URL for pushing as the maintainer."""

    @abstractmethod
    def open_issue(self, title: str, body: str = "", labels: Collection[str] = (), by: Person = "maintainer") -> int:
        """Returns the issue's number.

        A stranger's labels are added as an issue template would add them: in the stranger's name, or not at all.
        """

    @abstractmethod
    def edit(
        self, number: int, *, title: str | None = None, body: str | None = None, by: Person = "maintainer"
    ) -> None:
        """Change an issue's title or body."""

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
        """Open a pull request into `main`, and return its number.

        The maintainer opens it from a pushed branch. With `fork`, the stranger opens it from a branch of `fork_url()`.
        """

    @abstractmethod
    def fork_url(self) -> str:
        """The git URL for pushing to the stranger's fork, which is created on first use."""

    @abstractmethod
    def request_review(self, number: int, login: str) -> None: ...

    @abstractmethod
    def review(self, number: int, text: str, *, approve: bool) -> None:
        """Review a pull request as the maintainer. Without `approve`, the review requests changes."""

    @abstractmethod
    def remark(self, number: int, path: str, line: int, text: str) -> None:
        """Post a review comment, as the maintainer, on a line that the pull request adds."""

    @abstractmethod
    def report(self, commit: str, name: str, state: Literal["pending", "passed", "failed"], log: str = "") -> None:
        """Report a check's state on a commit, as CI would. The log is one short line."""

    @abstractmethod
    def require_approval(self) -> None:
        """Protect `main`, so that a merge needs someone's approving review."""

    @abstractmethod
    def merge(self, number: int) -> None:
        """Merge a pull request as the maintainer."""

    @abstractmethod
    def issues(self) -> Mapping[int, Posted]: ...

    @abstractmethod
    def pulls(self) -> Mapping[int, Posted]: ...

    def push(self, files: Mapping[str, str], branch: str = "main", *, fork: bool = False) -> str:
        """Commit these files to a branch, which starts from `main` if it is new. Returns the commit."""
        url = self.fork_url() if fork else self.url
        with tempfile.TemporaryDirectory() as directory:
            start = branch if _git(directory, "ls-remote", url, f"refs/heads/{branch}") else "main"
            _git(directory, "clone", "--quiet", "--branch", start, url, ".")
            for name, text in files.items():
                Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
                Path(directory, name).write_text(text, "utf-8")
            _git(directory, "add", "--all", "--force")
            _git(directory, "commit", "--quiet", "--message", "A change")
            _git(directory, "push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
            return _git(directory, "rev-parse", "HEAD")

    def refs(self) -> dict[str, str]:
        """Each ref's commit."""
        commits = {}
        for line in _git("/", "ls-remote", self.url).splitlines():
            commit, ref = line.split()[:2]
            commits[ref] = commit
        return commits

    def files(self, branch: str = "main") -> dict[str, str]:
        with tempfile.TemporaryDirectory() as directory:
            _git(directory, "clone", "--quiet", "--branch", branch, self.url, ".")
            return {name: Path(directory, name).read_text("utf-8") for name in _git(directory, "ls-files").splitlines()}


def _git(directory: str, *arguments: str) -> str:
    config = ("user.name=Test", "user.email=test@example.invalid", "commit.gpgSign=false", "credential.helper=")
    options = [word for setting in config for word in ("-c", setting)]
    process = subprocess.run(["git", *options, *arguments], cwd=directory, capture_output=True, text=True, check=False)
    if process.returncode:
        raise AssertionError(f"git {arguments[0]} failed: {process.stderr}")
    return process.stdout.strip()
