"""What the pipeline writes to the ledger. An item's state is nothing but these, read in order."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from deile.api import Record
from deile_plugin_pipeline.labels import Kind

Cause = Literal["no_change", "delivery", "timeout", "conflict", "verify", "claim", "ci", "review", "person"]


class Wording(BaseModel, frozen=True):
    title: str = ""
    body: str = ""


class Part(Wording, frozen=True):
    after: tuple[int, ...] = ()
    """The places, in the same list, of the earlier parts that it builds on."""


class Question(BaseModel, frozen=True):
    text: str
    options: tuple[str, ...] = ()
    recommended: str = ""


class Request(BaseModel, frozen=True):
    """A writer's mention, objection, assignment or request for a review."""

    id: str
    author: str
    text: str = ""
    pull: int | None = None
    """The pull request that it was made on, if it was not made on the issue."""
    thread: str | None = None
    wish: Literal["work", "review", "both"] = "work"


class Order(BaseModel, frozen=True):
    """A writer's answer, in a comment, to a merge that waits or to a block."""

    request: Request
    verb: str
    commit: str = ""
    reason: str = ""


class Claim(BaseModel, frozen=True):
    text: str = ""
    command: str = ""


class Commands(BaseModel, frozen=True):
    """How to run the tests of a project that no toolchain recognises."""

    setup: tuple[str, ...] = ()
    verify: tuple[str, ...] = ()


class Finding(BaseModel, frozen=True):
    path: str | None = None
    line: int | str | None = None
    text: str = ""

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.path, self.line) if part)
        return f"{place}: {self.text}" if place else self.text


class Check(BaseModel, frozen=True):
    """One part of a proof."""

    name: str
    outcome: Literal["passed", "failed", "person", "reviewer"]
    """`person` needs a person's yes; `reviewer` is put to the reviewer on its own."""
    text: str
    output: str = ""


class Endorsed(Record):
    """A stranger's text, as it was when a writer labelled or assigned the issue."""

    kind = "pipeline.endorsed"

    at: datetime
    wording: Wording


class Admitted(Record):
    """Starts a round of work on an item, which `Settled` ends."""

    kind = "pipeline.admitted"

    base: str
    """The branch to merge into, fixed here so that a later `git switch` does not move it."""
    branch: str
    role: Literal["issue", "errand", "fix", "review"] = "issue"
    """An `errand` is a one-off request, on a new branch. `fix` and `review` work on someone's open pull request.

    Only an `issue` ever merges, and a `review` never pushes.
    """
    wording: Wording | None = None
    """None where no writer has vouched for the item's text."""
    by_writer: bool = True
    """Whether only writers can edit that text."""
    type: Kind | None = None
    requests: tuple[Request, ...] = ()
    bred: bool = False
    """The pipeline opened this issue, so it makes no more of them."""
    passes: int = 0
    releases: int = 0
    """These two are the counts that its labels showed, from a pipeline whose ledger is not here."""
    directory: str = ""
    """The subdirectory in which the user ran `solve`."""


class Worded(Record):
    """A writer edited the issue."""

    kind = "pipeline.worded"

    wording: Wording


class Ordered(Record):
    """A person's label settles whether the scope is clear."""

    kind = "pipeline.ordered"

    label: str


class Relabelled(Record):
    kind = "pipeline.relabelled"

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


class Shown(Record):
    """Something was posted, and need not be again."""

    kind = "pipeline.shown"

    key: str
    digest: str = ""


class Dispatched(Record):
    kind = "pipeline.dispatched"

    stage: str
    worker: str
    model: str | None
    brief_sha256: str
    instructions_sha256: str | None = None


class Started(Record):
    """The implementer's session, in which unfinished work can go on."""

    kind = "pipeline.started"

    worker: str
    session: str


class Stalled(Record):
    """A stage ran out of time or steps."""

    kind = "pipeline.stalled"

    stage: str
    text: str
    limit: bool = False
    """It was the steps."""
    seconds: float = 0
    tree: str = ""
    """What the implementer's folder held by then."""


class Classified(Record):
    kind = "pipeline.classified"

    type: Kind
    reason: str
    clear: bool = True


class Refined(Record):
    kind = "pipeline.refined"

    wording: Wording
    question: Question | None = None
    parts: tuple[Part, ...] = ()


class Answered(Record):
    """A person let the issue go on after a question."""

    kind = "pipeline.answered"


class Requested(Record):
    kind = "pipeline.requested"

    request: Request


class Replying(Record):
    """The requests so far have been dealt with, and are owed this reply."""

    kind = "pipeline.replying"

    text: str


class Opened(Record):
    """A part of an intent, or a follow-up."""

    kind = "pipeline.opened"

    number: int


class Implemented(Record):
    """What the implementer says. None of it is believed."""

    kind = "pipeline.implemented"

    summary: str
    claims: tuple[Claim, ...] = ()
    commit_message: str = ""
    commands: Commands | None = None


class Delivered(Record):
    kind = "pipeline.delivered"

    commit: str
    pull_request: int


class Proof(Record):
    """What code found out about one commit, combined with one commit of the base."""

    kind = "pipeline.proof"

    head: str
    base: str
    tree: str | None
    checks: tuple[Check, ...]
    diffstat: str = ""
    terms: str = ""
    """A digest of the settings that it was made under."""
    behind: bool = False
    """The commit lacks some of the base."""
    ci_files: str = ""
    """A digest of the base's CI configuration, if it has any."""
    tests: dict[str, int] = Field(default_factory=dict)
    """How many tests had each outcome."""
    altered_tests: tuple[str, ...] = ()
    unapproved_dependencies: tuple[str, ...] = ()
    unapproved_commands: Commands | None = None

    @property
    def is_partial(self) -> bool:
        """The tests run only after a person has approved what would be installed or run."""
        return bool(self.unapproved_dependencies or self.unapproved_commands)

    def having(self, outcome: str) -> list[Check]:
        return [check for check in self.checks if check.outcome == outcome]


class Reviewed(Record):
    kind = "pipeline.reviewed"

    head: str
    approved: bool
    findings: tuple[Finding, ...] = ()
    gate: str = ""
    summary: str = ""


class Setback(Record):
    """An attempt failed, and the change goes back to the implementer."""

    kind = "pipeline.setback"

    cause: Cause
    head: str | None
    """The pull request's head at the time. A newer one is judged afresh."""
    text: str
    output: str = ""


class Approved(Record):
    """A person's yes, for one commit."""

    kind = "pipeline.approved"

    head: str


class Merging(Record):
    kind = "pipeline.merging"

    head: str
    base: str
    ci_passed: bool = False


class Withdrawn(Record):
    """The merge that was asked for is called off."""

    kind = "pipeline.withdrawn"


class Updated(Record):
    """`head` is `was` with the base merged in by the pipeline. What was judged of the one holds for the other."""

    kind = "pipeline.updated"

    was: str
    head: str


class MergeHeld(Record):
    kind = "pipeline.merge_held"

    head: str
    reason: str


class Merged(Record):
    kind = "pipeline.merged"

    commit: str
    broken: str | None = None
    """Why the merged tree fails, if it is not the one that was verified."""


class FollowedUp(Record):
    kind = "pipeline.followed_up"

    issues: tuple[Wording, ...] = ()


class Blocked(Record):
    kind = "pipeline.blocked"

    reason: str
    limit: bool = False
    for_author: bool = False
    by_label: bool = False
    """A person stopped it, and needs no telling."""


class Reset(Record):
    """A person let a blocked issue go on, with fresh attempts."""

    kind = "pipeline.reset"


class Settled(Record):
    kind = "pipeline.settled"

    text: str


KINDS = tuple(kind for kind in Record.__subclasses__() if kind.__module__ == __name__)


class Returned(Record):
    """How a dispatch ended. It is for reports and alarms, and no decision rests on it."""

    kind = "pipeline.returned"

    stage: str
    worker: str
    seconds: float
    failure: str = ""


class CiHabit(Record):
    """Whether CI ran on the last change that merged. It is filed under the repository."""

    kind = "pipeline.ci_habit"

    runs: bool
    signs: str
    """What suggested CI at the time. If that changes, so may the habit."""
