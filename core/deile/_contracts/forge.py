"""A forge holds issues and pull requests. Every write must be safe to repeat."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from deile._contracts.errors import DeileError

if TYPE_CHECKING:
    from deile._app.app import App


@dataclass(frozen=True)
class Address:
    """Where a hosted repository is."""

    site: str
    """Scheme, host and any prefix, with no slash at the end: `https://example.org/git`."""
    path: str
    """`owner/name`, or `group/subgroup/name`."""


@dataclass(frozen=True)
class Issue:
    number: int
    title: str
    body: str
    labels: frozenset[str]
    """In lower case."""
    open: bool
    author: str
    _: KW_ONLY
    updated: datetime
    assignees: frozenset[str] = frozenset()
    comments: int = 0
    key: str | None = None
    """The key that DEILE opened it with."""
    url: str = ""


@dataclass(frozen=True)
class PullRequest:
    number: int
    branch: str
    base: str
    head: str
    state: Literal["open", "merged", "closed"]
    _: KW_ONLY
    ref: str
    """The ref of the repository from which git can fetch `head`, also when the branch is in a fork."""
    updated: datetime
    merge_commit: str | None = None
    """The commit that merged it into the base. `Forge.changes` may leave it out."""
    title: str = ""
    body: str = ""
    author: str = ""
    labels: frozenset[str] = frozenset()
    assignees: frozenset[str] = frozenset()
    """Includes those whose review is requested."""
    draft: bool = False
    fork: bool = False
    url: str = ""


@dataclass(frozen=True)
class Comment:
    """A comment, a review that has text or requests changes, or a comment on a line of code."""

    id: str
    """Unique on its issue or pull request; letters, digits and hyphens."""
    author: str
    body: str
    at: datetime
    _: KW_ONLY
    key: str | None = None
    """The key that DEILE posted it with. Nobody else's comment has one, whatever it says."""
    thread: str | None = None
    """What `Forge.comment` takes to answer in the same thread."""
    location: str = ""
    """`path:line`, for a comment on a line of code."""
    requests_changes: bool = False
    """A review that asks for changes, and has been neither dismissed nor followed by its author's approval."""
    by_bot: bool = False
    """Whether the forge marks its author as a bot."""


@dataclass(frozen=True)
class TimelineEvent:
    kind: Literal["labelled", "unlabelled", "assigned", "review_requested", "edited"]
    actor: str
    """Empty if unknown."""
    at: datetime
    what: str = ""
    """The label in lower case, or the login of whoever was assigned or asked."""
    _: KW_ONLY
    by_bot: bool = False
    """Whether the forge marks the actor as a bot."""


@dataclass(frozen=True)
class CiCheck:
    name: str
    state: Literal["pending", "passed", "failed"]
    _: KW_ONLY
    summary: str = ""
    url: str = ""
    ran: bool = True
    """False for one that passes only because it was skipped, or reached no verdict."""
    id: str = ""
    """Whatever `Forge.ci_log` needs to find its log."""


@dataclass(frozen=True)
class Label:
    name: str
    colour: str = "ededed"
    description: str = ""


@dataclass(frozen=True)
class Remote:
    url: str
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Environment that lets git use the URL, so that no token is in an argument."""


class MergeWaits(DeileError):
    """The merge cannot happen now but may later. Waiting costs nothing."""

    def __init__(self, message: str, *, until: Literal["person", "forge", "updated"] = "person") -> None:
        super().__init__(message)
        self.until = until
        """What it waits for: a person's action, the forge's own work, or an update of the branch from its base."""


class Forge(ABC):
    key: str
    """Names the repository in the ledger. It is the same from every checkout of that repository."""
    hosted: ClassVar[bool] = False
    """Whether other people and other pipelines can reach it."""
    templates: ClassVar[str | None] = None
    """The directory of a repository in which it looks for issue templates."""
    status_name: ClassVar[str] = "deile/proof"
    """The name of the commit status that `set_status` sets."""

    @classmethod
    @abstractmethod
    async def connect(cls, app: App, address: Address | None) -> Self:
        """The forge at `address`, or of `app.project` if it declares no hosts. A `UsageError` says what is missing."""

    @abstractmethod
    async def remote(self) -> Remote: ...

    @abstractmethod
    async def default_branch(self) -> str: ...

    @abstractmethod
    async def tip(self, branch: str) -> str | None:
        """The commit at the head of a branch, or None if there is no such branch."""

    @abstractmethod
    async def can_write(self, login: str) -> bool:
        """Whether this account may push. Only such an account's words may enter a brief or start work."""

    @abstractmethod
    async def changes(self, cursor: str | None) -> tuple[Sequence[Issue | PullRequest], str]:
        """What changed since the call that returned `cursor`, and the next cursor. With None, all that is open.

        A new comment, review, label, assignment or push is a change. Items may come again, and their fields may lag.
        The cursor outlives the process. When nothing changes, the work does not grow with the repository.
        """

    @abstractmethod
    async def issues(self, *, closed: bool = False) -> Sequence[Issue]:
        """The open issues, oldest first, and the closed ones too if asked."""

    @abstractmethod
    async def issue(self, number: int) -> Issue:
        """As it is now. Raises `NotFound` if there is none."""

    @abstractmethod
    async def open_issue(self, title: str, body: str, labels: Collection[str] = (), *, key: str | None = None) -> Issue:
        """With a key, return the issue that was lately opened with that key, if there is one."""

    @abstractmethod
    async def edit_issue(
        self, number: int, *, text: tuple[str, str] | None = None, assignee: str | None = None, close: bool = False
    ) -> None:
        """Replace title and body, keeping its key; add an assignee, if the forge allows that one; or close it."""

    async def reopen_issue(self, number: int) -> None:  # noqa: B027
        """Open a closed issue again. On a forge that leaves this out, a person reopens an issue after a revert."""

    @abstractmethod
    async def relabel(
        self, on: Issue | PullRequest, *, add: Collection[str] = (), remove: Collection[str] = ()
    ) -> None:
        """Add, and then remove. Labels that the repository lacks are made. Other labels are left alone."""

    async def define_labels(self, labels: Collection[Label]) -> Sequence[str]:
        """Make those that the repository lacks, and return their names."""
        return ()

    async def history(self, on: Issue | PullRequest) -> Sequence[TimelineEvent]:
        """Who labelled, assigned and edited it, oldest first, counting labels that it was opened with.

        Of an issue's edits only the last matters. Where the forge cannot rule one out, it is reported all the same.
        """
        return ()

    @abstractmethod
    async def comments(self, on: Issue | PullRequest) -> Sequence[Comment]:
        """Oldest first."""

    @abstractmethod
    async def comment(
        self, on: Issue | PullRequest, body: str, *, key: str | None = None, thread: str | None = None
    ) -> None:
        """Post a comment. One with a key is DEILE's own, and rewrites the one with that key if there is one."""

    @abstractmethod
    async def pull_request(self, which: int | str) -> PullRequest | None:
        """The one with this number, or the latest from this branch in any state. A fork's branch never counts."""

    @abstractmethod
    async def open_pull_request(
        self, branch: str, base: str, title: str, body: str, *, closes: int | None = None
    ) -> PullRequest:
        """Open one, or return the one that is already open for the branch. It closes no issue but `closes`."""

    async def ci(self, on: PullRequest | str) -> Sequence[CiCheck]:
        """The latest run of each check on a commit or a pull request's head. A required one yet to start is pending.

        DEILE's own status is not CI, so it is left out, whether it is set or only required.
        """
        return ()

    async def set_status(  # noqa: B027
        self, pull_request: PullRequest, state: Literal["pending", "passed", "failed"], description: str
    ) -> None:
        """Set DEILE's status on the pull request's head. `description` is one line of at most 140 characters."""

    async def ci_log(self, check: CiCheck) -> str:
        """The end of its log, or as much as the forge can tell of why it failed."""
        return check.summary

    @abstractmethod
    async def merge(self, pull_request: PullRequest, *, onto: str, message: str) -> None:
        """Merge exactly `pull_request.head`, or raise `MergeWaits`. If it is merged already, do nothing.

        `onto` is the base commit that the change was verified with. If the base has moved since, the merge waits.
        """

    async def has_merge_queue(self, branch: str) -> bool:
        """Whether changes reach this branch through the forge's own merge queue."""
        return False

    async def withdraw(self, pull_request: PullRequest) -> None:  # noqa: B027
        """Remove the pull request from the merge queue, if `merge` put it there."""

    def template(self, label: Label, body: str) -> str:
        """An issue template that gives its issues this label."""
        return (
            f"---\nname: {label.name.capitalize()}\nabout: {label.description}\nlabels: [{label.name}]\n---\n\n{body}"
        )

    def signed(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        """Whether a webhook delivery was sent by someone who knows the secret. Header names are in lower case."""
        return False
