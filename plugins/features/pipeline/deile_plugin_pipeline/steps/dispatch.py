"""Handing a brief to a worker, and reading what comes back."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from deile.api import (
    Answer,
    Cap,
    EnvironmentSpec,
    LimitReached,
    Paused,
    ProviderError,
    RetryLater,
    Task,
    Unreadable,
    to_micros,
)
from deile.hookspecs import Route, Stage
from deile_plugin_pipeline import config
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.steps import environment
from deile_plugin_pipeline.steps.briefing import ask_again, instructions, write_brief
from deile_plugin_pipeline.steps.delivery_check import check_delivery
from deile_plugin_pipeline.steps.job import Halt, Job

_A = TypeVar("_A", bound=Answer)
_ANOTHER_MAY = ("rate_limit", "credit", "auth", "unavailable", "unreachable", "no_result")


class Unfinished(Exception):
    """The worker ran out of time or of steps, or ended with no answer."""

    def record(self, stage: Stage, *, seconds: float = 0, tree: str = "") -> records.Stalled:
        limit = isinstance(self.__cause__, LimitReached)
        return records.Stalled(stage=stage, text=str(self), limit=limit, seconds=seconds, tree=tree)


async def dispatch(
    job: Job, stage: Stage, folder: Path, kind: type[_A], needed: EnvironmentSpec | None, /, **fields: str
) -> _A:
    """Raises `Unfinished`, or `Unreadable` if a second try at the answer fails too."""
    await check_delivery(job)
    first, brief = job.policy.routes[stage], await write_brief(job, stage, kind, **fields)
    task = Task(
        stage,
        brief,
        folder,
        first,
        litter=job.policy.litter,
        caps=_caps(job, stage),
        subject=job.subject,
        repository=job.forge.key,
        environment=needed,
    )
    # Whoever was at it goes on with it: its session is there, and a remote one may still be running.
    busy = job.progress.session.worker if job.progress.session and stage == "implement" else None
    ladder, failures = sorted((first, *first.fallbacks), key=lambda rung: rung.worker != busy), list[ProviderError]()
    for route in ladder:
        if failures:
            job.say(stage, f"{route.worker} takes over. {failures[-1]}", "reviewer")
        try:
            async with _accounted(job, stage, route):
                return await _answer(job, replace(task, route=route), kind)
        except ProviderError as error:
            if error.failure not in _ANOTHER_MAY:
                raise
            failures.append(error)
    raise _exhausted(job, failures)


@asynccontextmanager
async def _accounted(job: Job, stage: Stage, route: Route) -> AsyncIterator[None]:
    """One that was stopped or paused says nothing of its worker."""
    worker, began = job.app.catalog.worker(route.worker).name, time.monotonic()

    async def returned(failure: str) -> None:
        seconds = round(time.monotonic() - began, 1)
        await job.record(records.Returned(stage=stage, worker=worker, seconds=seconds, failure=failure))

    with job.span("pipeline.dispatch_request", {"deile.stage": stage, "deile.worker": worker}):
        try:
            yield
        except Paused:
            raise
        except Exception as error:
            await returned(error.failure if isinstance(error, ProviderError) else type(error).__name__.lower())
            raise
        await returned("")


def _exhausted(job: Job, failures: list[ProviderError]) -> Exception:
    """A worker that is dry costs no attempt: the item waits for the first that is not. Silence from all does."""
    text, dry = (
        " ".join(dict.fromkeys(map(str, failures))),
        [error for error in failures if error.failure != "no_result"],
    )
    if not dry:
        return Unfinished(text)
    if job.app.settings[config.WHEN_DRY] == "ask":
        return Halt(text)
    if 0 in (waits := [error.retry_after for error in dry]):
        return RetryLater(text)
    return ProviderError(
        dry[0].failure, text, retry_after=None if None in waits else min(filter(None, waits), default=None)
    )


async def _answer(job: Job, task: Task, kind: type[_A]) -> _A:
    stage, caps = task.stage, task.caps
    try:
        async with asyncio.timeout(task.route.timeout_s):
            own = await instructions(job, job.app.catalog.worker(task.route.worker).name)
            text, session = await _work(job, _resumable(job, task) if stage == "implement" else task, own)
            try:
                return kind.read(text)
            except Unreadable as fault:
                job.say(stage, f"The answer could not be read ({fault}). Asking once more.")
                text, _ = await _work(job, replace(task, brief=ask_again(stage, kind, fault), resume=session))
                return kind.read(text)
    except TimeoutError:
        raise Unfinished(f"The stage {stage} ran out of time ({config.TIMEOUTS[stage].key}).") from None
    except LimitReached as error:
        if error.account is None:
            raise Unfinished(str(error)) from error
        if error.account.startswith("session ") or error.account in (cap.account for cap in caps):
            raise Halt(str(error), limit=True) from error
        raise  # A cap on the run or on the day says nothing about this issue.
    except ProviderError as error:
        if error.failure not in ("overflow", "refusal"):
            raise
        raise Halt(str(error)) from error


async def verdict(job: Job, stage: Stage, commit: str, kind: type[_A], **fields: str) -> _A | None:
    """For a stage that only answers, in a checkout that is thrown away. None if it has to be tried again."""
    needed = await environment.for_worker(job, commit) if stage == "pr_review" else None
    async with job.mirror.checkout(job.folder / stage, commit, job.round.branch) as git:
        try:
            return await dispatch(job, stage, git.folder, kind, needed, **fields)
        except Unreadable as fault:
            raise Halt(f"The answer of {stage} could not be read, twice: {fault}.") from None
        except Unfinished as unfinished:
            await job.record(unfinished.record(stage))
            job.say(stage, str(unfinished), "failed")
            return None


def _caps(job: Job, stage: Stage) -> tuple[Cap, ...]:
    settings, key, usd = job.app.settings, config.ISSUE_CAP.key, job.policy.routes[stage].cost_cap_usd
    whole = Cap(f"issue {job.subject}", to_micros(settings[config.ISSUE_CAP]), key, chosen=bool(settings.source(key)))
    name = config.CAPS[stage].key if settings[config.CAPS[stage]] is not None else config.CAP.key
    # An account without a limit is still kept, so that a cap that is set later counts what was spent.
    return whole, Cap(f"{stage} {job.subject}", None if usd is None else to_micros(usd), name)


def _resumable(job: Job, task: Task) -> Task:
    async def started(session: str) -> None:
        await job.record(records.Started(worker=task.route.worker, session=session))

    earlier, settings = job.progress.session, job.app.settings
    resume = earlier.session if earlier and earlier.worker == task.route.worker and settings[config.RESUME] else None
    return replace(task, resume=resume, fresh_above=settings[config.RESUME_SHARE], started=started)


async def _work(job: Job, task: Task, own: str = "") -> tuple[str, str]:
    """The brief is the same for every worker. Its `own` instructions follow it."""
    worker, model = task.route.worker, task.route.model
    brief, more = (hashlib.sha256(text.encode(errors="replace")).hexdigest() for text in (task.brief, own))
    await job.record(
        records.Dispatched(
            stage=task.stage, worker=worker, model=model, brief_sha256=brief, instructions_sha256=more if own else None
        )
    )
    task = replace(task, brief=f"{task.brief}\n\n{own}") if own else task
    outcome = await job.app.worker(worker).dispatch(task, job.narrator.listener(job.place, task.stage))
    return outcome.text, outcome.session
