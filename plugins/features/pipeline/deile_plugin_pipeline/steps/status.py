"""The commit status `deile/proof`, which a branch rule can require."""

from typing import Literal, NamedTuple

from deile.api import DeileError, PullRequest, RetryLater
from deile.internal import one_line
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
    progress = observed.progress
    state: State
    if observed.proof.failed_checks or progress.failure_on_new_base:
        state = "failed"
    elif reasons_for_approval(observed, policy) and progress.approved_commit != observed.head:
        state = "pending"
    else:
        state = "passed"
    return Status(state, describe(state, observed, policy))


def describe(state: State, observed: Observation, policy: Policy) -> str:
    if state == "failed":
        failure = observed.progress.failure_on_new_base or observed.proof.failed_checks[0]
        return f"Not proven. {failure.text}"
    if state == "pending":
        return reasons_for_approval(observed, policy)[0]
    return "A person approved this commit." if observed.progress.approved_commit == observed.head else "Proven."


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
