"""How far an item has come, folded from its records. The ledger only grows, so no count can go back by accident."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from deile.api import Entry, Record
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.records import Request, Wording

_COSMETIC = 0.02
_GROWTH = 1.1


def same(one: Wording, other: Wording) -> bool:
    """Whether they are one text, whatever a forge did to its spaces and `defuse` added."""
    first, second = (re.sub(r"[\s\\\u2060]", "", text.title + text.body) for text in (one, other))
    return first == second


def _words(wording: Wording) -> list[str]:
    return re.findall(r"\w+", f"{wording.title} {wording.body}".replace("\u2060", "").lower())


@dataclass
class Scope:
    """What the issue asks for, and whether that is clear yet."""

    wording: Wording | None = None
    own_words: Wording | None = None
    """The last that a person wrote."""
    posted: Wording | None = None
    """What the forge showed before the last rewrite."""
    kind: labels.Kind | None = None
    verdict: Literal["clear", "vague"] | None = None
    reason: str = ""
    passes: int = 0
    forgiven: int = 0
    """The passes before the last reset."""
    growing: bool = False
    question: records.Question | None = None
    answered: records.Question | None = None
    parts: tuple[records.Part, ...] = ()

    def refine(self, record: records.Refined) -> None:
        before, after = Counter(_words(self.wording or Wording())), Counter(_words(record.wording))
        changed = (before - after).total() + (after - before).total() > _COSMETIC * before.total()
        self.posted, self.growing = self.wording, after.total() > _GROWTH * before.total()
        if not self.wording or _words(self.wording) != _words(record.wording):  # New punctuation is not worth an edit.
            self.wording = record.wording
        self.passes, self.question, self.parts = self.passes + 1, record.question, record.parts
        # A refiner with nothing to add has overruled the critic. Asking the critic again would go round for ever.
        self.verdict = "vague" if record.question else None if changed and not record.parts else "clear"


@dataclass
class Progress:
    """The latest round, and what outlasts rounds."""

    shown: dict[str, str] = field(default_factory=dict)
    endorsed: records.Endorsed | None = None
    rounds: int = 0
    merges: int = 0

    round: records.Admitted | None = None
    settled: Entry[records.Settled] | None = None
    scope: Scope = field(default_factory=Scope)
    labels: set[str] = field(default_factory=set)
    """Those that the pipeline put there, or has obeyed."""
    asked: list[Request] = field(default_factory=list)
    owed: dict[Request, str] = field(default_factory=dict)
    opened: list[int] = field(default_factory=list)
    begun: bool = False
    """The implementer has been called."""
    session: records.Started | None = None
    stalls: list[Entry[records.Stalled]] = field(default_factory=list)
    """Those since a stage last ended."""
    work: records.Implemented | None = None
    undelivered: bool = False
    delivered: records.Delivered | None = None
    delivered_claims: tuple[records.Claim, ...] = ()
    delivered_commands: records.Commands | None = None
    head: tuple[str, datetime] | None = None
    """The latest commit, and when it was first seen."""
    proof: records.Proof | None = None
    reviews: dict[str, records.Reviewed] = field(default_factory=dict)
    setbacks: list[records.Setback] = field(default_factory=list)
    """Those since the last delivery: what the implementer has yet to answer."""
    failures: list[records.Setback] = field(default_factory=list)
    """Those since the last reset: what counts against the retries."""
    releases: int = 0
    approved: str | None = None
    approved_setup: records.Proof | None = None
    """The partial proof whose dependencies or commands a person has approved."""
    rejected: set[str | None] = field(default_factory=set)
    merging: records.Merging | None = None
    merging_since: datetime | None = None
    updated: records.Updated | None = None
    held: records.MergeHeld | None = None
    merged: records.Merged | None = None
    follow_ups: records.FollowedUp | None = None
    blocked: records.Blocked | None = None
    blocks: int = 0
    was_reset: bool = False
    """Since the last delivery. A closed pull request is then no longer in the way."""

    @classmethod
    def of(cls, history: Iterable[Entry[Record]]) -> Progress:
        progress = cls()
        for entry in history:
            if isinstance(entry.record, records.Admitted):
                progress = cls(progress.shown, None, progress.rounds + 1, progress.merges)
            progress._talk(entry.record)
            progress._work(entry)
        return progress

    @property
    def live(self) -> records.Admitted | None:
        return None if self.settled else self.round

    def key(self, what: str, count: int = 0) -> str:
        """Names a post that is made once in a round, or once for each of something in it."""
        return f"{what}:{self.rounds}:{count}"

    def _talk(self, record: Record) -> None:
        scope = self.scope
        match record:
            case records.Endorsed():
                self.endorsed = record
            case records.Admitted():
                self.round, self.asked, self.releases = record, list(record.requests), record.releases
                self.scope = Scope(record.wording, record.wording, kind=record.type, passes=record.passes)
            case records.Worded():
                scope.wording, scope.own_words, scope.posted = record.wording, record.wording, None
                scope.verdict = None if scope.verdict == "vague" else scope.verdict
            case records.Ordered():
                self.labels.add(record.label)
                scope.verdict = "vague" if record.label == labels.VAGUE else "clear"
            case records.Relabelled():
                self.labels = self.labels.union(record.added).difference(record.removed)
            case records.Shown():
                self.shown[record.key] = record.digest
                self.owed = {asked: text for asked, text in self.owed.items() if f"reply:{asked.id}" != record.key}
                scope.posted = None if record.key == self.key("wording", scope.passes) else scope.posted
            case records.Classified():
                scope.kind, scope.reason = record.type, record.reason
                scope.verdict = scope.verdict or ("clear" if record.clear else "vague")
            case records.Refined():
                scope.refine(record)
            case records.Answered():
                scope.question, scope.answered = None, scope.question or scope.answered
            case records.Requested():
                self.asked.append(record.request)
            case records.Replying():
                self.owed, self.asked = self.owed | dict.fromkeys(self.asked, record.text), []
                self.undelivered = False
            case records.Opened():
                self.opened.append(record.number)
            case records.FollowedUp():
                self.follow_ups = record
            case records.Blocked():
                self.blocked, self.blocks = record, self.blocks + 1
            case records.Reset():
                scope.verdict = None if scope.verdict == "vague" and not scope.question else scope.verdict
                scope.forgiven = scope.passes

    def _work(self, entry: Entry[Record]) -> None:
        record = entry.record
        if isinstance(record, records.Classified | records.Refined | records.Implemented | records.Reviewed):
            self.stalls = []
        match record:
            case records.Dispatched(stage="implement"):
                self.begun = True
            case records.Started():
                self.session = record
            case records.Stalled():
                self.stalls.append(Entry(entry.id, entry.at, entry.session, entry.subject, record))
            case records.Implemented():
                self.work, self.undelivered, self.session = record, True, None
            case records.Delivered():
                self.delivered, self.delivered_claims = record, self.work.claims if self.work else ()
                self.delivered_commands = self.work.commands if self.work else None
                self.undelivered = self.was_reset = False
                self.setbacks, self.proof, self.reviews, self.head = [], None, {}, (record.commit, entry.at)
            case records.Proof():
                asked = {check.text for check in self.proof.having("reviewer")} if self.proof else set()
                if any(check.text not in asked for check in record.having("reviewer")):
                    self.reviews = {}  # They were given without this question.
                if not self.head or self.head[0] != record.head:
                    self.head, self.setbacks = (record.head, entry.at), []
                    if self.updated and self.updated.head == record.head:
                        self._carry_over(self.updated)
                self.proof = record
            case records.Reviewed():
                self.reviews[record.gate] = record
            case records.Setback():
                self.undelivered = False
                self.setbacks.append(record)
                self.failures.append(record)
                if record.cause == "person":
                    self.approved = self.approved_setup = None
                    self.rejected.add(record.head)
            case records.Worded():
                self.reviews = {}  # They judged the change against another text.
            case records.Approved() if self.proof and self.proof.is_partial and self.proof.head == record.head:
                self.approved_setup, self.proof = self.proof, None  # The person has not seen the rest of it yet.
            case records.Approved():
                self.approved = record.head
            case records.Merging():
                if not self.merging or self.merging.head != record.head:
                    self.merging_since = entry.at
                self.merging = record
            case records.Withdrawn():
                self.merging = self.held = None
            case records.Updated():
                self.updated = record
            case records.MergeHeld():
                self.held = record
            case records.Merged():
                self.merged, self.merges = record, self.merges + 1
            case records.Settled():
                self.settled = Entry(entry.id, entry.at, entry.session, entry.subject, record)
            case records.Reset():
                self.blocked, self.failures, self.was_reset = None, [], True
                self.stalls, self.session, self.releases = [], None, 0
                if self.approved_setup and self.approved_setup.unapproved_commands:
                    self.approved_setup = None  # They may be what blocked it, so the person is asked again.
                # The person may have mended the commands or the machine, or run CI again.
                if self.proof and (self.proof.having("failed") or any(s.cause == "ci" for s in self.setbacks)):
                    self.proof = None
                    self.setbacks = [setback for setback in self.setbacks if setback.cause == "person"]

    def _carry_over(self, update: records.Updated) -> None:
        self.approved = update.head if self.approved == update.was else self.approved
        for gate, review in self.reviews.items():
            if review.head == update.was:
                self.reviews[gate] = review.model_copy(update={"head": update.head})
