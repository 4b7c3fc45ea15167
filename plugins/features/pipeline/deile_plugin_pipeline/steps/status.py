"""The commit status `deile/proof`, which a branch rule can require."""

from typing import Literal, NamedTuple

from deile.api import DeileError, PullRequest, RetryLater
from deile.internal import one_line
from deile_plugin_pipeline import evidence
from deile_plugin_pipeline.decision.phase import reasons_for_approval
from deile_plugin_pipeline.observing.observation import Observation
from deile_plugin_pipeline.policy import Policy, digest
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.steps.job import Job

State = Literal["pending", "passed", "failed"]

_MAX_DESCRIPTION = 140
_KEY = "status"
_REFUSED = "status_refused"


class Status(NamedTuple):
    state: State
    description: str


def status_of(observed: Observation, policy: Policy) -> Status:
    """For an item whose pull request's head has a proof."""
    found = evidence.of_proof(observed)
    verdict = found.verdict
    if verdict.outcome == "failed":
        return Status("failed", str(verdict))
    if verdict.outcome == "person":
        return Status("pending", str(verdict))
    reasons = reasons_for_approval(observed, policy)
    if reasons and not found.approved:
        return Status("pending", f"{verdict.headline} A person must decide: {reasons[0]}")
    return Status("passed", str(verdict))


async def post_status(job: Job, pull: PullRequest, status: Status, *, retry: bool = False) -> bool:
    """Returns True if the forge took a new status. With `retry`, one that the forge refused is tried again."""
    description = one_line(job.app.redact(status.description), _MAX_DESCRIPTION)
    posted = digest([pull.number, pull.head, status.state, description])
    refused = f"{posted} refused"
    last = job.progress.published.get(_KEY)
    if not job.forge.hosted or last == posted or (last == refused and not retry):
        return False
    try:
        await job.forge.set_status(pull, status.state, description)
    except RetryLater:
        raise
    except DeileError as error:
        await _report_refusal_once(job, error)
        if last != refused:
            await job.record(records.Published(key=_KEY, digest=refused))
        return False
    await job.record(records.Published(key=_KEY, digest=posted))
    return True


async def _report_refusal_once(job: Job, error: DeileError) -> None:
    ledger = job.app.ledger
    if any(entry.record.key == _REFUSED for entry in await ledger.read(records.Published, subject=job.forge.key)):
        return
    await ledger.append(records.Published(key=_REFUSED), subject=job.forge.key)
    text = f"The commit status {job.forge.status_name} cannot be set. Merges continue, unless a rule requires it."
    job.say("status", f"{text} {error}", "person")
