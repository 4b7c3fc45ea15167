"""Choosing among the changes of several implementers: `pipeline.candidates`. The proof decides, and no model."""

from dataclasses import replace
from typing import NamedTuple

from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.values import BlockReason
from deile_plugin_pipeline.steps.commit import commit_work
from deile_plugin_pipeline.steps.errors import Halt
from deile_plugin_pipeline.steps.job import Job
from deile_plugin_pipeline.steps.proof import prove
from deile_plugin_pipeline.steps.working_clone import WorkingClone
from deile_support.change import Change
from deile_support.verification import ASKS_FOR_TESTS


class _Score(NamedTuple):
    """The lowest wins. Each field matters only if those before it are equal."""

    has_no_commit: bool = False
    is_wrong: bool = False
    needs_more_tests: bool = False
    needs_person: bool = False
    changed_lines: int = 0


async def choose(job: Job) -> None:
    candidates = job.progress.candidates
    finished = {index: each.implementation for index, each in enumerate(candidates) if each.implementation}
    if not finished:
        raise Halt(BlockReason.WORKER_GAVE_UP, f"No candidate made a change. {candidates[0].problem}")
    scores = {index: await _score(job, index, implementation) for index, implementation in finished.items()}
    best = min(scores, key=lambda index: scores[index])
    await job.record(records.CandidateChosen(index=best, of=len(candidates)), finished[best])
    job.say("verify", f"Continuing with candidate {best + 1} of {len(candidates)}")


async def _score(job: Job, index: int, implementation: records.Implemented) -> _Score:
    progress = replace(
        job.progress, chosen_candidate=index, implementation=implementation, delivered_claims=implementation.claims
    )
    job = replace(job, observed=replace(job.observed, progress=progress))
    name = f"Candidate {index + 1}"
    clone = WorkingClone(job)
    commit = await commit_work(job, clone)
    if isinstance(commit, records.AttemptFailed):
        job.say("verify", f"{name}: {commit.text}", "failed")
        return _Score(has_no_commit=True)

    checks = (await prove(job, commit, lambda check: None)).checks
    failed = [check for check in checks if check.outcome == "failed"]
    held = [check for check in checks if check.outcome == "person"]
    lines = await (await Change.between(job.mirror.git, job.base, commit)).changed_lines()
    if problems := failed + held:
        job.say("verify", f"{name}: {problems[0].text}", problems[0].outcome)
    else:
        job.say("verify", f"{name} passes every check. Changed lines: {lines}.", "passed")
    return _Score(
        is_wrong=any(check.name not in ASKS_FOR_TESTS for check in failed),
        needs_more_tests=any(check.name in ASKS_FOR_TESTS for check in failed + held),
        needs_person=bool(held),
        changed_lines=lines,
    )
