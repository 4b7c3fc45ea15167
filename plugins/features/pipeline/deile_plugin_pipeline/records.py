"""What the pipeline writes to the ledger. An issue's state is nothing but these, read in order."""

from typing import Literal

from pydantic import BaseModel

from deile.api import Record
from deile_plugin_pipeline.labels import Kind

Cause = Literal["no_change", "delivery", "timeout", "conflict", "verify", "claim", "ci", "review", "person"]


class Claim(BaseModel, frozen=True):
    text: str = ""
    command: str = ""


class Finding(BaseModel, frozen=True):
    path: str | None = None
    line: int | str | None = None
    text: str = ""

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.path, self.line) if part)
        return f"{place}: {self.text}" if place else self.text


class Check(BaseModel, frozen=True):
    """One part of a proof."""

    name: Literal["diff", "protected", "setup", "verify", "claim", "harness", "reproduces", "old_tests"]
    outcome: Literal["passed", "failed", "person", "reviewer"]
    """`person` needs a person's yes; `reviewer` is put to the reviewer on its own."""
    text: str
    output: str = ""


class Admitted(Record):
    kind = "pipeline.admitted"

    base: str
    """The branch to merge into, fixed here so that a later `git switch` does not move it."""


class Relabelled(Record):
    kind = "pipeline.relabelled"

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


class Dispatched(Record):
    kind = "pipeline.dispatched"

    stage: str
    worker: str
    model: str | None
    brief_sha256: str


class Classified(Record):
    kind = "pipeline.classified"

    type: Kind
    reason: str


class Implemented(Record):
    """What the implementer says. None of it is believed."""

    kind = "pipeline.implemented"

    summary: str
    claims: tuple[Claim, ...] = ()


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

    def having(self, outcome: str) -> list[Check]:
        return [check for check in self.checks if check.outcome == outcome]


class Reviewed(Record):
    kind = "pipeline.reviewed"

    head: str
    approved: bool
    findings: tuple[Finding, ...] = ()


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


class MergeHeld(Record):
    kind = "pipeline.merge_held"

    head: str
    reason: str


class Merged(Record):
    kind = "pipeline.merged"

    commit: str
    broken: str | None = None
    """Why the merged tree fails, if it is not the one that was verified."""


class Blocked(Record):
    kind = "pipeline.blocked"

    reason: str
    limit: bool = False


class Reset(Record):
    """A person let a blocked issue go on, with fresh attempts."""

    kind = "pipeline.reset"


KINDS = (
    *(Admitted, Relabelled, Dispatched, Classified, Implemented, Delivered, Proof, Reviewed),
    *(Setback, Approved, Merging, MergeHeld, Merged, Blocked, Reset),
)
