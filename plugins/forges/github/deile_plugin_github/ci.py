"""CI reports in two ways, as check runs and as commit statuses. A commit is green only if both are."""

from contextlib import suppress
from typing import Literal
from urllib.parse import quote

from deile.api import CiCheck, HttpError, NotFound
from deile_plugin_github import wire
from deile_plugin_github.client import PAGE, Client

_LOG_BYTES = 20_000
_FAILURES = ("failure", "error", "cancelled", "timed_out", "startup_failure", "stale")


async def checks(client: Client, commit: str, base: str | None) -> list[CiCheck]:
    """With a base, the checks that it requires are included."""
    # Workflows are read first: one that has finished by now has made all of its jobs.
    workflows = await _workflows(client, commit)
    latest = _latest_runs(workflows)
    path, query = f"{client.repo}/commits/{quote(commit)}", {"per_page": PAGE}
    pages = client.pages(f"{path}/check-runs", query)
    runs = [run async for page in pages for run in page.parse(wire.CheckRuns).check_runs]
    # Two workflows may each have a job of the same name.
    runs = list({(run.suite, run.name): run for run in sorted(runs, key=lambda run: run.id)}.values())
    runs = [run for run in runs if not _is_replaced(run, runs, workflows)]
    found = [
        _check(run, run.title or run.summary[:500], f"{'job' if run.app == 'github-actions' else 'run'}-{run.id}")
        for run in runs
    ]
    # A job shows only once those that it needs are done, and none shows if the workflow is invalid or awaits approval.
    shown = {(run.suite, _state(run.conclusion)) for run in runs}
    for run in latest:
        if (state := _state(run.conclusion)) != "passed" and (run.check_suite_id, state) not in shown:
            found.append(_check(run))
    async for page in client.pages(f"{path}/status", query):
        found += [
            CiCheck(status.context, _state(status.state), summary=status.description, url=status.target_url)
            for status in page.parse(wire.Statuses).statuses
        ]
    missing = await _required(client, base) - {check.name for check in found} if base else set()
    return found + [CiCheck(name, "pending", summary="It is required, and has not begun.") for name in sorted(missing)]


async def log(client: Client, check: CiCheck) -> str:
    kind, _, number = check.id.partition("-")
    if kind == "job":
        path = f"{client.repo}/actions/jobs/{number}/logs"
        reply = await client.request("GET", path, tail=10 * _LOG_BYTES, expect=[401, 403, 404, 410])
        if reply.status == 200:
            # What follows the last error is the runner's cleaning up.
            error = reply.content.rfind(b"##[error]")
            end = reply.content.find(b"\n", error) if error >= 0 else -1
            return reply.content[: end + 1 or None][-_LOG_BYTES:].decode(errors="replace")
    if kind:
        with suppress(NotFound):
            run = await client.get(wire.CheckRun, f"check-runs/{number}")
            notes = await client.get(list[wire.Annotation], f"check-runs/{number}/annotations")
            parts = [run.title, run.summary, run.text, *(f"{at.path}:{at.start_line}: {at.message}" for at in notes)]
            return "\n".join(filter(None, parts))[-_LOG_BYTES:] or check.summary
    return check.summary


def _latest_runs(workflows: list[wire.WorkflowRun]) -> list[wire.WorkflowRun]:
    """The last run of each workflow and event. A skipped run, such as one that a label starts, replaces nothing."""
    skipped_first = sorted(workflows, key=lambda run: run.conclusion != "skipped")
    return list({(run.workflow_id, run.event): run for run in skipped_first}.values())


def _is_replaced(job: wire.CheckRun, jobs: list[wire.CheckRun], workflows: list[wire.WorkflowRun]) -> bool:
    """Whether a later run of the job's workflow takes its place. One that skips the job does not."""
    own = next((run for run in workflows if run.check_suite_id == job.suite), None)
    if own is None:
        return False
    for later in workflows:
        if later.id <= own.id or (later.workflow_id, later.event) != (own.workflow_id, own.event):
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


def _check(run: wire.Run, summary: str = "", id: str = "") -> CiCheck:
    if run.conclusion == "action_required":
        summary = f"It waits for a person to approve it or act on it. {summary}".strip()
    summary = summary or run.conclusion or run.status
    ran = run.conclusion not in ("neutral", "skipped")
    return CiCheck(run.name or "workflow", _state(run.conclusion), summary=summary, url=run.html_url, ran=ran, id=id)


async def _workflows(client: Client, commit: str) -> list[wire.WorkflowRun]:
    """Oldest first. There are none where Actions is off, or closed to the token."""
    with suppress(HttpError, NotFound):
        pages = client.pages(f"{client.repo}/actions/runs", {"head_sha": commit, "per_page": PAGE})
        runs = [run async for page in pages for run in page.parse(wire.WorkflowRuns).workflow_runs]
        return sorted(runs, key=lambda run: run.id)
    return []


async def _required(client: Client, base: str) -> set[str]:
    names = {check.context for rule in await client.rules(base) for check in rule.required}
    with suppress(HttpError, NotFound):
        names.update((await client.get(wire.Branch, f"branches/{quote(base)}")).required)
    return names
