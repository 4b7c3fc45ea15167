"""A forge holds issues and pull requests. Every write must be safe to repeat."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Literal, Self

from deile._contracts.errors import DeileError

if TYPE_CHECKING:
    from deile._app.app import App


@dataclass(frozen=True)
class Issue:
    number: int
    title: str
    body: str
    labels: frozenset[str]
    open: bool
    author: str


@dataclass(frozen=True)
class Comment:
    author: str
    body: str
    at: datetime
    trusted: bool
    """Whether a person with write access wrote it. Only such text may enter a brief."""


@dataclass(frozen=True)
class PullRequest:
    number: int
    branch: str
    base: str
    head: str
    state: Literal["open", "merged", "closed"]
    merge_commit: str | None = None


@dataclass(frozen=True)
class Remote:
    url: str
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Environment that lets git use the URL, so that no token is in an argument."""


class MergeWaits(DeileError):
    """The merge cannot happen now but may later. Waiting costs nothing."""


class Forge(ABC):
    key: str
    """Names the repository in the ledger. It is the same from every checkout of that repository."""

    @classmethod
    @abstractmethod
    async def connect(cls, app: App) -> Self:
        """The forge of `app.project`, or a `UsageError` that says what is missing."""

    @abstractmethod
    async def remote(self) -> Remote: ...

    @abstractmethod
    async def default_branch(self) -> str: ...

    @abstractmethod
    async def tip(self, branch: str) -> str | None:
        """The commit at the head of a branch, or None if there is no such branch."""

    @abstractmethod
    async def issues(self, *, closed: bool = False) -> Sequence[Issue]:
        """The open issues, oldest first, and the closed ones too if asked."""

    @abstractmethod
    async def issue(self, number: int) -> Issue:
        """Raises `UsageError` if there is none."""

    @abstractmethod
    async def open_issue(self, title: str, body: str, labels: Collection[str] = ()) -> Issue: ...

    @abstractmethod
    async def close_issue(self, number: int) -> None: ...

    @abstractmethod
    async def relabel(self, number: int, *, add: Collection[str] = (), remove: Collection[str] = ()) -> None: ...

    @abstractmethod
    async def comments(self, on: Issue | PullRequest) -> Sequence[Comment]: ...

    @abstractmethod
    async def comment(self, on: Issue | PullRequest, body: str, *, key: str | None = None) -> None:
        """Post a comment. One with a key is DEILE's own: it replaces the last with that key, and is never trusted."""

    @abstractmethod
    async def pull_request(self, branch: str) -> PullRequest | None:
        """The latest pull request from this branch, in any state."""

    @abstractmethod
    async def open_pull_request(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        """Open one, or return the one that is already open for the branch."""

    async def ci(self, commit: str) -> Literal["absent", "pending", "passed", "failed"]:
        """`absent` means that the repository has no CI. Checks that have not started yet are `pending`."""
        return "absent"

    @abstractmethod
    async def merge(self, pull_request: PullRequest, *, onto: str, message: str) -> None:
        """Merge exactly `pull_request.head`, or raise `MergeWaits`.

        `onto` is the base commit that the change was verified with. A forge that can guard the base as well does.
        """
