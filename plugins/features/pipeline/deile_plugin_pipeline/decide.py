"""The next step for an issue, as a pure function of what was just observed. A repeat or a restart is always safe."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from deile.api import Issue, PullRequest
from deile_plugin_pipeline import labels, records
from deile_plugin_pipeline.progress import Progress


@dataclass(frozen=True)
class Policy:
    retries: int
    ci: str
    merge: str
    terms: str
    """A proof that was made under other terms is made again."""


@dataclass(frozen=True)
class Observation:
    issue: Issue
    progress: Progress
    pull: PullRequest | None = None
    base: str | None = None
    """The commit at the tip of the base branch."""
    ci: Literal["absent", "pending", "passed", "failed"] = "absent"

    @property
    def head(self) -> str | None:
        return self.pull.head if self.pull and self.pull.state == "open" else None


class Act(Enum):
    ADMIT = "admit"
    CLASSIFY = "classify"
    IMPLEMENT = "implement"
    DELIVER = "deliver"
    VERIFY = "verify"
    REVIEW = "pr_review"
    MERGE = "merge"
    FINISH = "finish"
    SHOW_BLOCK = "block"


@dataclass(frozen=True)
class Wait:
    on: Literal["person", "forge", "nothing"]
    reason: str


Step = Act | Wait | records.Blocked | records.Setback | records.Reset
"""A record is a step too: it is simply written down."""


def decide(seen: Observation, policy: Policy) -> Step:
    issue, progress, pull = seen.issue, seen.progress, seen.pull
    if progress.merged:
        return Act.FINISH if issue.open else Wait("nothing", f"Merged as {progress.merged.commit[:8]}.")
    if pull and pull.state == "merged":  # Checked early: a crash or a person can merge under any label.
        return Act.FINISH
    if not issue.open:
        return Wait("nothing", "The issue is closed.")
    if progress.blocked and not progress.block_shown:
        return Act.SHOW_BLOCK
    if labels.BLOCKED in issue.labels:
        reason = progress.blocked.reason if progress.blocked else "A person added the label."
        return Wait("person", f"Blocked. {reason} `deile pipeline reset {issue.number}` lets it go on.")
    if progress.blocked:
        return records.Reset()
    if progress.base is None:
        return Act.ADMIT
    if seen.base is None:
        return Wait("person", f"The base branch {progress.base} is gone. Restore it, or close the issue.")
    if progress.kind is None:
        return Act.CLASSIFY
    if pull and pull.state == "closed" and progress.delivered and not progress.was_reset:
        return records.Blocked(reason="Its pull request was closed, or its branch deleted, without a merge.")
    if progress.undelivered:
        return Act.DELIVER
    if seen.head is None or (progress.setbacks and progress.setbacks[-1].head == seen.head):
        return _another_attempt(progress, policy)
    return _toward_merge(seen, seen.head, policy)


def _another_attempt(progress: Progress, policy: Policy) -> Step:
    failures = progress.failures
    if [setback.cause for setback in failures[-2:]] == ["no_change"] * 2:
        standing = next((s.text for s in progress.setbacks if s.cause != "no_change"), "")
        return records.Blocked(reason=f"The implementer changed nothing, twice running. {standing}".strip())
    if len(failures) > policy.retries:
        return records.Blocked(reason=f"Attempt {len(failures)} failed, and no retry is left. {failures[-1].text}")
    return Act.IMPLEMENT


def _toward_merge(seen: Observation, head: str, policy: Policy) -> Step:
    proof, review, number = seen.progress.proof, seen.progress.review, seen.issue.number
    if not proof or (proof.head, proof.base, proof.terms) != (head, seen.base, policy.terms):
        return Act.VERIFY
    if failed := proof.having("failed"):
        cause: records.Cause = "conflict" if proof.tree is None else "claim" if failed[0].name == "claim" else "verify"
        return records.Setback(cause=cause, head=head, text=failed[0].text, output=failed[0].output)
    ci = "absent" if policy.ci == "none" else seen.ci
    if ci == "failed":
        return records.Setback(cause="ci", head=head, text="The forge's CI failed.")
    if ci == "pending":
        return Wait("forge", "CI has not finished.")
    if ci == "absent" and policy.ci == "required":
        return Wait("person", "pipeline.ci is `required`, but this forge runs no CI. Set it to `auto`.")
    if not review or review.head != head:
        return Act.REVIEW
    if not review.approved:
        findings = "\n".join(f"- {finding}" for finding in review.findings)
        return records.Setback(cause="review", head=head, text="The reviewer asked for changes.", output=findings)
    if policy.merge == "never":
        return Wait("person", "Proven and approved. pipeline.merge is `never`, so the merge is yours to make.")
    if (reasons := open_questions(seen, policy)) and seen.progress.approved != head:
        answers = f"`deile pipeline approve {number}` or `deile pipeline reject {number}`"
        return Wait("person", f"Commit {head[:8]} needs your yes. {' '.join(reasons)} Answer with {answers}.")
    return Act.MERGE


def open_questions(seen: Observation, policy: Policy) -> list[str]:
    """Why a proven and reviewed change still may not merge unasked."""
    checks = seen.progress.proof.checks if seen.progress.proof else ()
    reasons = [check.text for check in checks if check.outcome == "person"]
    if not any(check.name == "verify" for check in checks) and (seen.ci != "passed" or policy.ci == "none"):
        reasons.append("Nothing is proven, for there is no CI and no test command was found: set pipeline.verify.")
    if seen.head in seen.progress.rejected:
        reasons.append("A person rejected it before.")
    return [*reasons, "pipeline.merge is `ask`."] if policy.merge == "ask" else reasons
