"""How far an issue has come, folded from its records."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from deile.api import Record
from deile_plugin_pipeline import labels, records


@dataclass
class Progress:
    base: str | None = None
    kind: labels.Kind | None = None
    work: records.Implemented | None = None
    undelivered: bool = False
    delivered: records.Delivered | None = None
    delivered_claims: tuple[records.Claim, ...] = ()
    proof: records.Proof | None = None
    review: records.Reviewed | None = None
    setbacks: list[records.Setback] = field(default_factory=list)
    """Those since the last delivery: what the implementer has yet to answer."""
    failures: list[records.Setback] = field(default_factory=list)
    """Those since the last reset: what counts against the retries."""
    approved: str | None = None
    rejected: set[str | None] = field(default_factory=set)
    held: records.MergeHeld | None = None
    merged: records.Merged | None = None
    blocked: records.Blocked | None = None
    block_shown: bool = False
    was_reset: bool = False
    """Since the last delivery. A closed pull request is then no longer in the way."""

    @classmethod
    def of(cls, history: Iterable[Record]) -> Progress:
        progress = cls()
        for record in history:
            progress._apply(record)
        return progress

    def _apply(self, record: Record) -> None:
        match record:
            case records.Admitted():
                self.base = record.base
            case records.Classified():
                self.kind = record.type
            case records.Implemented():
                self.work, self.undelivered = record, True
            case records.Delivered():
                self.delivered, self.delivered_claims = record, self.work.claims if self.work else ()
                self.undelivered = self.was_reset = False
                self.setbacks, self.proof, self.review = [], None, None
            case records.Proof():
                asked = {check.text for check in self.proof.having("reviewer")} if self.proof else set()
                if any(check.text not in asked for check in record.having("reviewer")):
                    self.review = None  # It was given without this question.
                self.proof = record
            case records.Reviewed():
                self.review = record
            case records.Setback():
                self.undelivered = False
                self.setbacks.append(record)
                self.failures.append(record)
                if record.cause == "person":
                    self.approved = None
                    self.rejected.add(record.head)
            case records.Approved():
                self.approved = record.head
            case records.MergeHeld():
                self.held = record
            case records.Merged():
                self.merged = record
            case records.Blocked():
                self.blocked, self.block_shown = record, False
            case records.Relabelled() if labels.BLOCKED in record.added:
                self.block_shown = True
            case records.Reset():
                self.blocked, self.failures, self.was_reset = None, [], True
                # The person may have mended the commands or the machine.
                if self.proof and self.proof.having("failed"):
                    self.proof = None
                    self.setbacks = [setback for setback in self.setbacks if setback.cause == "person"]
