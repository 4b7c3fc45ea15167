"""Pipelines, jobs and outside statuses, as checks of one commit."""

from typing import Literal

from deile.api import CiCheck, HttpError, NotFound, PullRequest
from deile_plugin_gitlab import wire
from deile_plugin_gitlab.client import Client

_LOG_BYTES = 20_000
_STATES: dict[str, Literal["passed", "failed"]] = {"success": "passed", "failed": "failed", "canceled": "failed"}
_STUCK = {"manual": "It waits for someone to start a manual job.", "skipped": "It was skipped. Run it on GitLab."}


async def checks(client: Client, on: PullRequest | str) -> list[CiCheck]:
    project, commit = client.project, on if isinstance(on, str) else on.head
    if project.builds_access_level == "disabled":
        return []
    pipelines, awaited = await client.every(wire.Pipeline, client.at("pipelines"), sha=commit), False
    if isinstance(on, PullRequest):
        shown = (await client.one(wire.MergeRequest, client.of(on))).head_pipeline
        if shown and await _tests(client, shown, on):
            pipelines.append(shown)
        else:
            # GitLab shows an older head's pipeline until the new head has one.
            awaited = bool(shown or (project.only_allow_merge_if_pipeline_succeeds and not pipelines))
    pipelines.sort(key=lambda run: (run.status != "skipped", run.id))  # A skipped pipeline replaces nothing.
    latest = {(run.project_id, run.ref, run.source == "external"): run for run in pipelines}
    found = [check for run in latest.values() for check in await _of_pipeline(client, run)]
    return found + [CiCheck("pipeline", "pending", summary="It has not started for this commit.")] * awaited


async def log(client: Client, check: CiCheck) -> str:
    if not check.id:
        return check.summary
    # Only a job has a trace, and nothing in a status tells whether it is one.
    reply = await client.request("GET", f"{check.id}/trace", tail=_LOG_BYTES, expect=[403, 404])
    return (reply.content.decode(errors="replace") if reply.status == 200 else "") or check.summary


async def _tests(client: Client, pipeline: wire.Pipeline, pull: PullRequest) -> bool:
    """Whether it ran on the head, or on the commit in which GitLab merged the head into the base."""
    if pipeline.sha == pull.head:
        return True
    if pipeline.ref not in [f"refs/merge-requests/{pull.number}/{name}" for name in ("merge", "train")]:
        return False
    commit = await client.maybe(wire.Commit, client.at(f"repository/commits/{pipeline.sha}"))
    return commit is not None and (commit.parent_ids or [])[1:] == [pull.head]


async def _of_pipeline(client: Client, pipeline: wire.Pipeline) -> list[CiCheck]:
    if pipeline.status == "skipped" and client.project.allow_merge_on_skipped_pipeline:
        return []
    home = f"projects/{pipeline.project_id or client.project.id}"
    try:
        statuses = await client.every(wire.Status, f"{home}/repository/commits/{pipeline.sha}/statuses")
    except (HttpError, NotFound):
        if pipeline.project_id in (None, client.project.id):
            raise
        statuses = []  # A fork may keep its jobs to itself.
    latest = {job.name: job for job in sorted(statuses, key=lambda job: job.id) if job.within(pipeline)}
    found = [check for job in latest.values() if (check := _of_job(job, home, pipeline))]
    # A pipeline can fail with no job at all, as on a mistake in its file, and wait with every job so far green.
    state: Literal["pending", "passed", "failed"] = _STATES.get(pipeline.status, "pending")
    if all(check.state != state for check in found):
        summary = _STUCK.get(pipeline.status, f"Its status is {pipeline.status}.")
        found.append(CiCheck("pipeline", state, summary=summary, url=pipeline.web_url))
    return found


def _of_job(job: wire.Status, home: str, pipeline: wire.Pipeline) -> CiCheck | None:
    if job.status == "skipped" or (job.status == "manual" and job.allow_failure):
        return None
    state: Literal["pending", "passed", "failed"] = _STATES.get(job.status, "pending")
    summary = job.description or _STUCK.get(job.status, job.status)
    if state == "failed" and job.allow_failure:
        state, summary = "passed", "It failed, which it is allowed to."
    return CiCheck(job.name, state, summary=summary, url=job.target_url or pipeline.web_url, id=f"{home}/jobs/{job.id}")
