"""The two stages in which a worker only gives a verdict: classify and pr_review."""

from typing import TypeVar

from deile.hookspecs import Stage
from deile_plugin_pipeline import config, labels, records
from deile_plugin_pipeline.answers import Answer, Classification, Review, Unreadable
from deile_plugin_pipeline.change import Change
from deile_plugin_pipeline.dispatch import dispatch
from deile_plugin_pipeline.job import Halt, Job
from deile_plugin_pipeline.markdown import block

_A = TypeVar("_A", bound=Answer)
_DIFF_CHARACTERS = 80_000


async def classify(job: Job) -> None:
    job.say("classify", "Reading the issue")
    answer = await _verdict(job, "classify", job.base, Classification)
    if answer.verdict == "vague":
        how = f"Add the detail with `deile issue comment {job.number}`."
        raise Halt(f"The issue is too vague to implement: {answer.reason.rstrip('.') or 'no reason was given'}. {how}")
    kind = labels.stated_kind(job.seen.issue) or answer.type
    await job.record(records.Classified(type=kind, reason=answer.reason))
    job.say("classify", f"A clear {kind}. {answer.reason}", "passed")


async def review(job: Job) -> None:
    progress, change = job.seen.progress, await Change.between(job.mirror.git, job.base, job.head)
    assert progress.proof
    job.say("pr_review", f"Reviewing {job.head[:8]} in a new session")
    tests = ""
    for check in progress.proof.having("reviewer"):
        tests = "\n\n".join(
            [
                "## Changes to existing tests: judge these on their own",
                f"{check.text} Approve only if the issue calls for each of these changes.",
                *([block(check.output)] if check.output else []),
                _capped(await change.diff(*change.altered_tests), change),
            ]
        )
    answer = await _verdict(
        job,
        "pr_review",
        job.head,
        Review,
        summary=block(progress.work.summary if progress.work else ""),
        checks=block("\n".join(f"{check.outcome}: {check.text}" for check in progress.proof.checks)),
        tests=tests,
        diff=_capped(await change.diff(), change),
    )
    approved = answer.verdict == "approve"
    await job.record(records.Reviewed(head=job.head, approved=approved, findings=answer.findings))
    job.say("pr_review", "Approved." if approved else "Changes requested.", "passed" if approved else "failed")
    job.narrator.excerpt("\n".join(map(str, answer.findings)))


async def _verdict(job: Job, stage: Stage, commit: str, kind: type[_A], **fields: str) -> _A:
    async with job.mirror.checkout(job.folder / stage, commit, job.branch) as git:
        try:
            return await dispatch(job, stage, git.folder, kind, **fields)
        except Unreadable as fault:
            raise Halt(f"The answer of {stage} could not be read, twice: {fault}.") from None
        except TimeoutError:
            raise Halt(f"The stage {stage} ran out of time ({config.TIMEOUTS[stage].key}).") from None


def _capped(diff: str, change: Change) -> str:
    if len(diff) <= _DIFF_CHARACTERS:
        return block(diff)
    return f"{block(diff[:_DIFF_CHARACTERS])}\n\nThat is only the start. Read the rest with `git diff {change.fork}`."
