"""Reads a commit's CI results. GitHub has both check runs and commit statuses, and all of them must pass."""

from contextlib import suppress
from typing import Literal
from urllib.parse import quote

from deile.api import CiCheck, Forge, HttpError, NotFound
from deile_plugin_github import wire
from deile_plugin_github.client import PAGE_SIZE, Client

_LOG_BYTES = 20_000
_FAILURES = ("failure", "error", "cancelled", "timed_out", "startup_failure", "stale")


async def checks(client: Client, commit: str, base: str | None) -> list[CiCheck]:
    """The CI results of a commit.

    With a `base` branch, its required checks are included even if they have not started.
    """
    # Workflows are read before jobs, so that a workflow which shows as finished has all of its jobs listed.
    workflows = await _workflow_runs(client, commit)
    latest = _latest_runs(workflows)
    path = f"{client.repo}/commits/{quote(commit)}"
    query = {"per_page": PAGE_SIZE}
    pages = client.pages(f"{path}/check-runs", query)
    runs = [run async for page in pages for run in page.parse(wire.CheckRuns).check_runs]
    # Keep the latest run of each job. The suite is part of the key, because two workflows can have jobs of one name.
    runs = list({(run.suite, run.name): run for run in sorted(runs, key=lambda run: run.id)}.values())
    runs = [run for run in runs if not _is_replaced(run, runs, workflows)]
    results = []
    for job in runs:
        kind = "job" if job.app == "github-actions" else "run"  # Only a job of Actions has a log to download.
        results.append(_to_check(job, job.title or job.summary[:500], f"{kind}-{job.id}"))
    # A job is listed only once its dependencies finish, and never if the workflow is invalid or awaits approval.
    # So a workflow that has not passed is reported itself, unless one of its jobs already shows the same state.
    job_states = {(run.suite, _state(run.conclusion)) for run in runs}
    for workflow in latest:
        state = _state(workflow.conclusion)
        if state != "passed" and (workflow.check_suite_id, state) not in job_states:
            results.append(_to_check(workflow))
    async for page in client.pages(f"{path}/status", query):
        results += [
            CiCheck(status.context, _state(status.state), summary=status.description, url=status.target_url)
            for status in page.parse(wire.Statuses).statuses
        ]
    if base:
        missing = await _required_checks(client, base) - {check.name for check in results}
        summary = "This required check has not started."
        results += [CiCheck(name, "pending", summary=summary) for name in sorted(missing)]
    return [check for check in results if check.name.lower() != Forge.status_name]


async def log(client: Client, check: CiCheck) -> str:
    """The end of a check's log. Without a log, its output and annotations, or else its summary."""
    kind, _, number = check.id.partition("-")
    if kind == "job":
        path = f"{client.repo}/actions/jobs/{number}/logs"
        reply = await client.request("GET", path, tail=10 * _LOG_BYTES, expect=[401, 403, 404, 410])
        if reply.status == 200:
            return _up_to_last_error(reply.content)[-_LOG_BYTES:].decode(errors="replace")
    if kind:
        with suppress(NotFound):
            run = await client.get(wire.CheckRun, f"check-runs/{number}")
            annotations = await client.get(list[wire.Annotation], f"check-runs/{number}/annotations")
            parts = [
                run.title,
                run.summary,
                run.text,
                *(f"{note.path}:{note.start_line}: {note.message}" for note in annotations),
            ]
            return "\n".join(filter(None, parts))[-_LOG_BYTES:] or check.summary
    return check.summary


def _up_to_last_error(log: bytes) -> bytes:
    """The log up to its last error line. What follows that line is only the runner's cleanup."""
    error = log.rfind(b"##[error]")
    line_end = log.find(b"\n", error) if error >= 0 else -1
    return log[: line_end + 1] if line_end >= 0 else log


def _latest_runs(workflows: list[wire.WorkflowRun]) -> list[wire.WorkflowRun]:
    """The last run of each workflow and event. A skipped run, such as one that a label starts, replaces nothing."""
    skipped_first = sorted(workflows, key=lambda run: run.conclusion != "skipped")
    return list({(run.workflow_id, run.event): run for run in skipped_first}.values())


def _is_replaced(job: wire.CheckRun, jobs: list[wire.CheckRun], workflows: list[wire.WorkflowRun]) -> bool:
    """Whether a later run of the job's workflow takes its place. One that skips the job does not."""
    workflow = next((run for run in workflows if run.check_suite_id == job.suite), None)
    if workflow is None:
        return False
    for later in workflows:
        if later.id <= workflow.id or (later.workflow_id, later.event) != (workflow.workflow_id, workflow.event):
            continue
        later_jobs = [other for other in jobs if other.suite == later.check_suite_id]
        ran = {other.name for other in later_jobs if other.conclusion != "skipped"}
        # A skipped matrix job is listed under its bare name, so names cannot tell which jobs were skipped.
        skips_any = later.conclusion == "skipped" or len(ran) < len(later_jobs)
        if job.name in ran or not skips_any:
            return True
    return False


def _state(outcome: str) -> Literal["pending", "passed", "failed"]:
    if outcome in ("success", "neutral", "skipped"):
        return "passed"
    return "failed" if outcome in _FAILURES else "pending"


def _to_check(run: wire.Run, summary: str = "", id: str = "") -> CiCheck:
    if run.conclusion == "action_required":
        summary = f"This check waits for a person to approve it or act on it. {summary}".strip()
    summary = summary or run.conclusion or run.status
    ran = run.conclusion not in ("neutral", "skipped")
    return CiCheck(run.name or "workflow", _state(run.conclusion), summary=summary, url=run.html_url, ran=ran, id=id)


async def _workflow_runs(client: Client, commit: str) -> list[wire.WorkflowRun]:
    """The commit's workflow runs, oldest first. Empty if Actions is disabled, or the token may not read it."""
    with suppress(HttpError, NotFound):
        pages = client.pages(f"{client.repo}/actions/runs", {"head_sha": commit, "per_page": PAGE_SIZE})
        runs = [run async for page in pages for run in page.parse(wire.WorkflowRuns).workflow_runs]
        return sorted(runs, key=lambda run: run.id)
    return []


async def _required_checks(client: Client, base: str) -> set[str]:
    names = {check.context for rule in await client.rules(base) for check in rule.required}
    with suppress(HttpError, NotFound):
        names.update((await client.get(wire.Branch, f"branches/{quote(base)}")).required)
    return names
