"""Commit statuses, through which Gitea Actions and every other CI report."""

import itertools
import re
from fnmatch import fnmatchcase
from typing import Literal

from deile.api import CiCheck, HttpError
from deile_plugin_gitea import wire
from deile_plugin_gitea.client import PAGE, Client, segment

_LOG_BYTES = 20_000
# Gitea itself lets a warning pass.
_STATES: dict[str, Literal["passed", "failed"]] = {
    "success": "passed",
    "skipped": "passed",
    "warning": "passed",
    "failure": "failed",
    "error": "failed",
}


class _Status(wire.Reply):
    id: int = 0
    context: str = ""
    status: str = ""
    description: str = ""
    target_url: str = ""


class _Combined(wire.Reply):
    statuses: tuple[_Status, ...] = ()


class _Branch(wire.Reply):
    enable_status_check: bool = False
    status_check_contexts: tuple[str, ...] = ()


class _Work(wire.Reply):
    id: int
    html_url: str = ""


class _Listing(wire.Reply):
    workflow_runs: tuple[_Work, ...] = ()
    jobs: tuple[_Work, ...] = ()


async def checks(client: Client, commit: str, base: str | None) -> list[CiCheck]:
    found: dict[str, CiCheck] = {}
    for page in itertools.count(1):
        combined = await client.get(_Combined, f"commits/{segment(commit)}/status", limit=PAGE, page=page)
        if not (more := {one.context: _check(client, commit, one) for one in combined.statuses}).keys() - found:
            break
        found |= more
    if skipped := {name for name, check in found.items() if not check.ran}:
        found |= await _earlier_results(client, commit, skipped)
    rules = await client.find(_Branch, f"branches/{segment(base)}") if base else None
    required = (rules.status_check_contexts or ("*",)) if rules and rules.enable_status_check else ()
    absent = [pattern for pattern in required if not any(_matches(name, pattern) for name in found)]
    return [*found.values(), *(CiCheck(name, "pending", summary="Required, and yet to report.") for name in absent)]


async def _earlier_results(client: Client, commit: str, names: set[str]) -> dict[str, CiCheck]:
    """The last real result of each of these skipped checks. A skipped run replaces nothing."""
    history = await client.every(_Status, f"commits/{segment(commit)}/statuses")
    return {
        status.context: _check(client, commit, status)
        for status in sorted(history, key=lambda status: status.id)
        if status.context in names and status.status not in ("skipped", "pending")
    }


async def log(client: Client, check: CiCheck) -> str:
    if not check.id:
        return check.summary
    commit, _, job = check.id.partition(" ")
    try:
        found = await client.public(f"{job}/logs", "text/plain", _LOG_BYTES)
        if not found and (number := await _job_id(client, commit, job)):
            found = await client.request("GET", f"actions/jobs/{number}/logs", tail=_LOG_BYTES)
    except HttpError:  # Only the repository's owner may list runs, and logs expire.
        return check.summary
    return found.content.decode(errors="replace") if found else check.summary


async def _job_id(client: Client, commit: str, job: str) -> int | None:
    """A job's page is numbered within the repository and the run, while the API wants ids."""
    for run in (await client.get(_Listing, "actions/runs", head_sha=commit, limit=PAGE)).workflow_runs:
        if run.html_url.endswith(f"/{job.partition('/jobs/')[0]}"):
            jobs = (await client.get(_Listing, f"actions/runs/{run.id}/jobs")).jobs
            return next((found.id for found in jobs if found.html_url.endswith(f"/{job}")), None)
    return None


def _check(client: Client, commit: str, status: _Status) -> CiCheck:
    job = re.search(rf"/{re.escape(client.address.path)}/(actions/runs/\d+/jobs/\d+)$", status.target_url, re.I)
    return CiCheck(
        status.context,
        _STATES.get(status.status, "pending"),
        summary=status.description,
        ran=status.status != "skipped",
        url=f"{client.address.site}/{client.address.path}/{job[1]}" if job else status.target_url,
        id=f"{commit} {job[1]}" if job else "",
    )


def _matches(name: str, pattern: str) -> bool:
    """Gitea's patterns have `{a,b}` and backslashes too."""
    if choice := re.search(r"(?<!\\)\{([^{}]*)\}", pattern):
        before, after = pattern[: choice.start()], pattern[choice.end() :]
        return any(_matches(name, before + one + after) for one in choice[1].split(","))
    return fnmatchcase(name, re.sub(r"\\(.)", r"[\1]", pattern))
