"""The evidence for a change, and the one line of verdict that sums it up."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

from deile._contracts.text import one_line
from deile_support.verification import CheckOutcome, CheckResult

FAIL_BEFORE = ("reproduces", "new_tests", "fixed")
"""The checks which, when they pass, name tests that fail on the old code and pass on the new."""
MAX_NAMES = 100
"""A check that has this many `names` may be about more."""
REASON_WIDTH = 200


class Mark(NamedTuple):
    symbol: str
    style: str


OUTCOME_MARKS = {
    "passed": Mark("✓ ", "green"),
    "failed": Mark("✗ ", "red"),
    "person": Mark("? ", "yellow"),
    "reviewer": Mark("! ", "yellow"),
}


@dataclass(frozen=True)
class Verdict:
    outcome: CheckOutcome
    headline: str
    detail: str = ""
    """DEILE's own words. They hold no text from the project."""
    cause: CheckResult | None = None
    """The first check that did not hold."""

    def __str__(self) -> str:
        reason = one_line(self.cause.text, REASON_WIDTH) if self.cause else ""
        return " ".join(filter(None, [self.headline, self.detail, reason]))


@dataclass(frozen=True)
class Evidence:
    head: str
    base: str
    checks: Sequence[CheckResult]
    _: KW_ONLY
    tests: Mapping[str, int] = field(default_factory=dict, hash=False)
    """How many tests had each outcome."""
    approved: bool = False
    """Whether a person has approved this commit, which waives the checks that ask for a person."""
    diffstat: str = ""
    cost: str = ""

    def with_outcome(self, outcome: CheckOutcome) -> list[CheckResult]:
        return [check for check in self.checks if check.outcome == outcome]

    def named(self, *names: str) -> list[CheckResult]:
        return [check for check in self.checks if check.name in names]

    @property
    def verdict(self) -> Verdict:
        if failed := self.with_outcome("failed"):
            return Verdict("failed", "Not proven.", cause=failed[0])
        if for_person := self.with_outcome("person"):
            if self.approved:
                return Verdict("passed", "Approved by a person.", "Waived:", for_person[0])
            return Verdict("person", "Not proven.", "A person must decide:", for_person[0])
        if self.head == self.base:
            return Verdict("passed", "Nothing differs from the base.")
        if not self.named("verify"):
            return Verdict("reviewer", "Not tested.", "No check failed, but no test command was found.")
        headline = "Proven in part." if self.named("unchecked") else "Proven."
        return Verdict("passed", headline, self._what_was_shown())

    def _what_was_shown(self) -> str:
        passed = self.tests.get("passed", 0)
        if not passed:
            shown = "The test command passes"
        else:
            shown = "1 test passes" if passed == 1 else f"{passed:,} tests pass"
        fixed = {name for check in self.named(*FAIL_BEFORE) if check.outcome == "passed" for name in check.names}
        if fixed:
            at_least = "at least " if len(fixed) >= MAX_NAMES else ""
            shown += f", including {at_least}{len(fixed)} that failed on the old code"
        sentences = [f"{shown}."]
        if self.named("unchecked"):
            sentences.append("Some changed code was not checked.")
        if notes := [check for check in self.with_outcome("reviewer") if check.name != "unchecked"]:
            sentences.append(f"{len(notes)} {'note' if len(notes) == 1 else 'notes'} for the reviewer.")
        return " ".join(sentences)
