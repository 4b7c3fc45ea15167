"""The next step for an item, as a pure function of what was just observed. A repeat or a restart is always safe."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from deile.api import Record
from deile.hookspecs import GateSpec, Stage
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.observing.intake import Refusal
from deile_plugin_pipeline.observing.observe import ORDERS, Observation
from deile_plugin_pipeline.policy import Policy
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.place import is_open
from deile_plugin_pipeline.state.progress import Progress

NEEDS_YES = "needs your yes."
_RELEASES = 3
_LAG_S = 600
_PASSES_TO_SETTLE = 3


class Act(Enum):
    ADMIT = "admit"
    REFUSE = "refuse"
    CLASSIFY = "classify"
    REFINE = "refine"
    REWORD = "reword"
    ASK = "ask"
    RESUME = "resume"
    SPLIT = "split"
    IMPLEMENT = "implement"
    DELIVER = "deliver"
    REPLY = "reply"
    OBEY = "obey"
    VERIFY = "verify"
    READ_CI = "read_ci"
    REVIEW = "pr_review"
    SUM_UP = "sum_up"
    UPDATE = "update"
    MERGE = "merge"
    FINISH = "finish"
    FOLLOW_UP = "follow_ups"
    SHOW_BLOCK = "block"
    SETTLE = "settle"


HEAVY = frozenset(
    {Act.ADMIT, Act.CLASSIFY, Act.REFINE, Act.IMPLEMENT, Act.VERIFY, Act.REVIEW, Act.FINISH, Act.FOLLOW_UP}
)
"""The acts that count against `pipeline.max_parallel`."""


@dataclass(frozen=True)
class Wait:
    on: Literal["person", "forge", "issue", "pipeline", "missing", "slot", "nothing"]
    reason: str
    again_s: float | None = None
    """When to look again, if the forge would not tell of the change."""


Step = Act | Wait | Record
"""A record is a step too: it is simply written down."""


def decide(seen: Observation, policy: Policy) -> Step:
    progress = seen.progress
    if not progress.live:
        return _at_rest(seen)
    if progress.owed:
        return Act.REPLY
    return _issue(seen, policy) if progress.live.role == "issue" else _request(seen, policy)


def _at_rest(seen: Observation) -> Step:
    call, settled = seen.call, seen.progress.settled
    if isinstance(call, records.Endorsed):
        return call
    if call and labels.BLOCKED in seen.labels:
        return _blocked(seen, "A person added the label.")
    if isinstance(call, Refusal):
        return Act.REFUSE if call.key and call.key not in seen.progress.shown else Wait("person", call.text)
    if call:
        return Act.ADMIT
    if settled or not is_open(seen.item):
        return Wait("nothing", settled.record.text if settled else "It is closed.")
    return Wait(
        "nothing", "Not queued." if seen.place.pull else f"Not queued: `deile solve {seen.place.slug}` takes it up."
    )


def _issue(seen: Observation, policy: Policy) -> Step:
    progress, pull = seen.progress, seen.pull
    if progress.merged or (pull and pull.state == "merged"):  # A crash or a person can merge under any label.
        return _after_merge(progress, policy)
    if not is_open(seen.item):
        return Act.SETTLE
    if not progress.begun and (orders := sorted((seen.labels & ORDERS) - progress.labels)):
        return records.Ordered(label=orders[0])
    if labels.BLOCKED in seen.labels and not progress.blocked:  # Recorded, so that it takes a writer to lift it.
        return records.Blocked(reason="A person added the label.", by_label=True)
    if (
        progress.blocked
        and not progress.blocked.by_label
        and progress.key("blocked", progress.blocks) not in progress.shown
    ):
        return Act.SHOW_BLOCK
    if seen.order:
        return Act.OBEY
    if labels.BLOCKED in seen.labels or (pull and seen.head and labels.BLOCKED in pull.labels):
        return _blocked(seen, progress.blocked.reason if progress.blocked else "A person added the label.")
    if progress.blocked:
        return records.Reset()
    if progress.releases >= _RELEASES:
        return records.Blocked(reason=f"It was taken from a silent pipeline {progress.releases} times.")
    if seen.edit:
        return records.Worded(wording=seen.edit)
    if progress.scope.posted:
        return Act.REWORD
    if step := _stakeholder(seen):
        return step
    if progress.undelivered:
        return Act.DELIVER
    if seen.requests:
        return records.Requested(request=seen.requests[0])
    if seen.after:
        return Wait("issue", f"It waits for {', '.join(f'#{number}' for number in seen.after)}.")
    return _troubled(seen) or _scope(seen, policy) or _change(seen, policy) or _merge(seen, policy)


def _request(seen: Observation, policy: Policy) -> Step:
    """An errand, or work on someone's pull request. Nothing here merges, and trouble ends it instead of blocking."""
    progress, round = seen.progress, seen.progress.live
    assert round
    if progress.blocked:
        return Act.SETTLE if progress.key("blocked", progress.blocks) in progress.shown else Act.SHOW_BLOCK
    if seen.pull and not seen.head:
        return Act.SUM_UP if progress.asked else Act.SETTLE
    if labels.BLOCKED in seen.labels:
        return _blocked(seen, "A person added the label.")
    if progress.undelivered:
        return Act.DELIVER
    if step := _troubled(seen):
        return step
    if round.role == "review":
        # Following the pushes would let a fork's author spend the cap.
        overtaken = any(review.head != seen.head for review in progress.reviews.values())
        step = None if overtaken else _proof(seen, policy) or _review(seen, policy)
    elif progress.delivered or any(request.wish != "work" for request in round.requests) or progress.asked:
        step = _change(seen, policy)
    return step or (Act.SUM_UP if progress.asked else Act.SETTLE)


def _blocked(seen: Observation, reason: str) -> Wait:
    return Wait("person", f"Blocked. {reason} `deile pipeline reset {seen.place.slug}` lets it go on.")


def _stakeholder(seen: Observation) -> Step | None:
    progress, question = seen.progress, seen.progress.scope.question
    if question and progress.key("question", progress.scope.passes) not in progress.shown:
        return Act.ASK
    if labels.WAITING not in seen.labels:
        return Act.RESUME if question else None
    if seen.replied_to:
        return Act.RESUME
    return Wait("person", f"It waits for an answer: {question.text}" if question else "It waits for a stakeholder.")


def _troubled(seen: Observation) -> Step | None:
    """What people can do to the branches under it."""
    progress, pull, round = seen.progress, seen.pull, seen.progress.live
    assert round
    if seen.base is None:
        return Wait("person", f"The base branch {round.base} is gone. Restore it, or close the issue.", 600)
    if pull and seen.head:
        if pull.base != round.base:
            return records.Blocked(reason=f"Its pull request now aims at {pull.base}. Aim it at {round.base} again.")
        if seen.tip is None:
            return records.Blocked(
                reason=f"Its branch {pull.branch} was deleted. Close the pull request to start again."
            )
        if seen.tip != seen.head:
            # The pull request's own time is a last resort: telling of this wait there would start it afresh.
            age = (seen.now - (progress.head[1] if progress.head else pull.updated)).total_seconds()
            text = "The pull request has not caught up with the last push."
            if age > _LAG_S:
                return Wait("person", f"{text} If that lasts, push again, or close and reopen it.", _LAG_S / 2)
            return Wait("forge", text, max(1, age / 4))
    elif pull and progress.delivered and not progress.was_reset:
        return records.Blocked(reason="Its pull request was closed, or its branch deleted, without a merge.")
    return None


def _scope(seen: Observation, policy: Policy) -> Step | None:
    progress, scope = seen.progress, seen.progress.scope
    if progress.begun:
        return None
    if scope.kind is None or (scope.verdict is None and policy.refinement):
        return _stalled(progress, policy, "classify") or Act.CLASSIFY
    if scope.parts:
        return Act.SETTLE if progress.key("parts") in progress.shown else Act.SPLIT
    if scope.verdict == "vague" and (policy.refinement or scope.answered):
        passes, why = scope.passes - scope.forgiven, f"{scope.reason.rstrip('.') or 'No reason was given'}."
        if passes >= policy.passes:
            return records.Blocked(reason=f"It is still vague after {passes} rewrites. {why}", for_author=True)
        if passes > _PASSES_TO_SETTLE and scope.growing:
            return records.Blocked(reason=f"Each rewrite makes it longer and no clearer. {why}", for_author=True)
    elif not splits(progress):
        return None
    return _stalled(progress, policy, "refine") or Act.REFINE


def splits(progress: Progress) -> bool:
    return progress.scope.kind == "intent" and not (progress.round and progress.round.bred)


def _stalled(progress: Progress, policy: Policy, stage: Stage) -> records.Blocked | None:
    stalls = [entry.record for entry in progress.stalls if entry.record.stage == stage]
    return (
        records.Blocked(reason=f"{stalls[-1].text} No retry is left.", limit=stalls[-1].limit)
        if len(stalls) > policy.retries(stage)
        else None
    )


def _change(seen: Observation, policy: Policy) -> Step | None:
    """The way to a commit that is proven, green and reviewed. None once there is one."""
    progress, head = seen.progress, seen.head
    in_round = progress.round and progress.round.role == "issue"
    asked = any(in_round or request.wish == "work" for request in progress.asked)
    if head is None or asked or (progress.setbacks and progress.setbacks[-1].head == head):
        return _another_attempt(seen, policy)
    if seen.ci.state == "pending" and progress.proof and not progress.proof.having("failed"):
        return _ci(seen, policy)  # Before a proof on a base that moved, for it may move again meanwhile.
    if step := _proof(seen, policy):
        return step
    assert progress.proof
    if failed := progress.proof.having("failed"):
        check = failed[0]
        cause: records.Cause = "conflict" if not progress.proof.tree else "claim" if check.name == "claim" else "verify"
        return records.Setback(cause=cause, head=head, text=check.text, output=check.output)
    if progress.proof.is_partial and in_round:
        return _wait_for_approval(seen, [check.text for check in progress.proof.having("person")])
    for review in progress.reviews.values():
        if review.head == head and not review.approved:
            findings = "\n".join(f"- {finding}" for finding in review.findings)
            who = f"The review '{review.gate}'" if review.gate else "The reviewer"
            return records.Setback(cause="review", head=head, text=f"{who} asked for changes.", output=findings)
    return _ci(seen, policy) or _review(seen, policy)


def _another_attempt(seen: Observation, policy: Policy) -> Step:
    progress, failures = seen.progress, seen.progress.failures
    if [setback.cause for setback in failures[-2:]] == ["no_change"] * 2:
        standing = next((s.text for s in progress.setbacks if s.cause != "no_change"), "")
        return records.Blocked(reason=f"The implementer changed nothing, twice running. {standing}".strip())
    if len(failures) > policy.retries("implement"):
        return records.Blocked(reason=f"Attempt {len(failures)} failed, and no retry is left. {failures[-1].text}")
    if stalls := [entry for entry in progress.stalls if entry.record.stage == "implement"]:
        last, spent = stalls[-1], sum(entry.record.seconds for entry in stalls)
        if len(stalls) > 1 and stalls[-2].record.tree == last.record.tree:
            return records.Blocked(
                reason=f"{last.record.text} It got no further than the time before.", limit=last.record.limit
            )
        if len(stalls) > min(policy.resume_times, policy.retries("implement")) or 0 < policy.resume_budget_s <= spent:
            return records.Blocked(
                reason=f"{last.record.text} It is unfinished after {len(stalls)} tries.", limit=last.record.limit
            )
        if (pause := policy.resume_pause_s - (seen.now - last.at).total_seconds()) > 0:
            return Wait("forge", "It pauses before it is resumed (pipeline.resume_interval).", pause)
    return Act.IMPLEMENT


def _proof(seen: Observation, policy: Policy) -> Step | None:
    proof = seen.progress.proof
    return (
        None if proof and (proof.head, proof.base, proof.terms) == (seen.head, seen.base, policy.terms) else Act.VERIFY
    )


def _ci(seen: Observation, policy: Policy) -> Step | None:
    ci = seen.ci
    if ci.state == "failed":
        return Act.READ_CI
    if ci.state == "pending":
        text = f"CI has not finished: {ci.names}." if ci.checks else "CI has not started."
        return Wait("forge", text, min(policy.poll_s, max(2, ci.age_s / 4)))
    if ci.state == "stuck":
        return Wait("person", f"CI has run for longer than pipeline.ci_timeout_s: {ci.names}.", 900)
    if ci.state == "silent" and policy.ci == "required":
        return Wait(
            "person", "pipeline.ci is `required`, but this forge runs no CI on the commit. Set it to `auto`.", 900
        )
    return None


def next_review(seen: Observation, policy: Policy) -> GateSpec | None:
    given = {gate for gate, review in seen.progress.reviews.items() if review.head == seen.head}
    return next((gate for gate in policy.reviews if gate.name not in given), None)


def _review(seen: Observation, policy: Policy) -> Step | None:
    return (_stalled(seen.progress, policy, "pr_review") or Act.REVIEW) if next_review(seen, policy) else None


def _merge(seen: Observation, policy: Policy) -> Step:
    head, proof = seen.head, seen.progress.proof
    assert head and proof and seen.pull
    if policy.merge == "never":
        return Wait("person", "Proven and approved. pipeline.merge is `never`, so the merge is yours to make.")
    if seen.pull.draft:
        return Wait("person", "Proven and approved, but its pull request is a draft. Mark it as ready.")
    if seen.objectors:
        return Wait("person", f"It waits for the approval of {', '.join(seen.objectors)}, who asked for changes.")
    if seen.ci.settles_in_s:
        return Wait("forge", "More checks may yet start (pipeline.ci_settle_s).", seen.ci.settles_in_s)
    if (reasons := open_questions(seen, policy)) and seen.progress.approved != head:
        return _wait_for_approval(seen, reasons)
    if proof.behind and seen.ci.state == "passed" and not _tested(proof):
        return Act.UPDATE  # CI is the only proof, and it has not seen the change on this base.
    return Act.MERGE


def _wait_for_approval(seen: Observation, reasons: list[str]) -> Wait:
    assert seen.head
    answers = f"`deile pipeline approve {seen.place.slug}` or `deile pipeline reject {seen.place.slug}`"
    text = f"Commit {seen.head[:8]} {NEEDS_YES} {' '.join(reasons)} Answer with {answers}."
    return Wait("person", text, 900 if seen.ci.state == "silent" else None)


def _tested(proof: records.Proof) -> bool:
    return any(check.name == "verify" for check in proof.checks)


def open_questions(seen: Observation, policy: Policy) -> list[str]:
    """Why a proven and reviewed change still may not merge unasked."""
    proof = seen.progress.proof
    assert proof
    reasons = [check.text for check in proof.having("person")]
    if seen.ci.state == "silent":
        reasons.append("The repository seems to have CI, but none started on this commit.")
    if not _tested(proof) and seen.ci.state != "passed":
        reasons.append("Nothing is proven, for there is no CI and no test command was found: set pipeline.verify.")
    if seen.head in seen.progress.rejected:
        reasons.append("A person rejected it before.")
    return [*reasons, "pipeline.merge is `ask`."] if policy.merge == "ask" else reasons


def _after_merge(progress: Progress, policy: Policy) -> Step:
    if progress.key("finished") not in progress.shown:
        return Act.FINISH
    barren = not (progress.work and policy.follow_ups) or (progress.round and progress.round.bred)
    return Act.SETTLE if barren or progress.key("follow_ups") in progress.shown else Act.FOLLOW_UP
