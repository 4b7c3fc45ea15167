"""The judges of a proven commit: the forge's CI, and reviewers in sessions of their own."""

import re

from deile.api import Change
from deile_plugin_pipeline.decide import next_review
from deile_plugin_pipeline.markdown import block, ends
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.steps import briefing
from deile_plugin_pipeline.steps.answers import Review
from deile_plugin_pipeline.steps.dispatch import verdict
from deile_plugin_pipeline.steps.job import Job

_DIFF_CHARACTERS = 80_000
_LOG_CHARACTERS = 6_000
_LOG_NOISE = re.compile(r"\x1b\[[0-9;]*+[A-Za-z]|^\d{4}-\d\d-\d\dT[\d:.]++Z |\r", re.MULTILINE)


async def read_ci(job: Job) -> None:
    failed = job.seen.ci.checks
    on_base = {check.name for check in await job.forge.ci(job.base) if check.state == "failed"}
    logs = []
    for check in failed[:3]:
        log = job.app.redact(_LOG_NOISE.sub("", await job.forge.ci_log(check)))
        logs.append(f"{check.name} {check.url}\n{ends(log, _LOG_CHARACTERS)}")
    also = ", and it fails on the base too" if all(check.name in on_base for check in failed) else ""
    text = f"The forge's CI failed ({job.seen.ci.names}){also}."
    await job.record(records.Setback(cause="ci", head=job.head, text=text, output="\n\n".join(logs)))
    job.say("ci", text, "failed")
    job.narrator.excerpt(logs[0])


async def review(job: Job) -> None:
    with job.span("forge.pr_review") as span:
        span["deile.verdict"] = await _review(job)


async def _review(job: Job) -> str:
    progress, gate = job.progress, next_review(job.seen, job.policy)
    assert progress.proof and gate
    change = await Change.between(job.mirror.git, job.base, job.head)
    job.say("pr_review", f"Reviewing {job.head[:8]} in a new session" + (f": {gate.name}" if gate.name else ""))
    altered, tests = progress.proof.altered_tests, []
    if altered:
        found = [check for check in progress.proof.checks if check.name == "old_tests"]
        tests = [
            "## Changes to existing tests: judge these on their own",
            " ".join([*(check.text for check in found), "Approve only if the issue calls for each of these changes."]),
            *(block(check.output) for check in found if check.output),
            _capped(await change.diff(*altered), change),
        ]
    commit = job.head
    if change.tree:
        commit = await job.mirror.combined(job.base, job.head, change.tree, job.place.slug, signed=False)
    answer = await verdict(
        job,
        "pr_review",
        commit,
        Review,
        role=briefing.role(job, "reviewer"),
        focus=gate.review and f"Others review the rest. Judge only this:\n\n{gate.review}",
        requests=briefing.requests(job),
        summary=block(progress.work.summary if progress.work else "(none)"),
        checks=block("\n".join(f"{check.outcome}: {check.text}" for check in progress.proof.checks)),
        tests="\n\n".join(tests),
        diff=_capped(await change.diff(excluding=altered), change),
    )
    if not answer:
        return "none"
    approved, findings = answer.verdict == "approve", answer.findings[:50]
    await job.record(
        records.Reviewed(head=job.head, approved=approved, findings=findings, gate=gate.name, summary=answer.summary)
    )
    job.say("pr_review", "Approved." if approved else "Changes requested.", "passed" if approved else "failed")
    job.narrator.excerpt("\n".join(map(str, findings)))
    return answer.verdict


def _capped(diff: str, change: Change) -> str:
    if len(diff) <= _DIFF_CHARACTERS:
        return block(diff)
    start = change.base if change.tree else change.fork
    return f"{block(diff[:_DIFF_CHARACTERS])}\n\nThat is only the start. Read the rest with `git diff {start}`."
