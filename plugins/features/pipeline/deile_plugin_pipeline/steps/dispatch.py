"""Handing a brief to a worker, and reading what comes back."""

import asyncio
import hashlib
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from deile.api import Cap, LimitReached, ProviderError, Task, to_micros
from deile.hookspecs import Stage
from deile_plugin_pipeline import config
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.steps.answers import Answer, Unreadable, read_answer
from deile_plugin_pipeline.steps.briefing import ask_again, write_brief
from deile_plugin_pipeline.steps.job import Halt, Job

_A = TypeVar("_A", bound=Answer)


class Unfinished(Exception):
    """The worker ran out of time or of steps."""

    def record(self, stage: Stage, *, seconds: float = 0, tree: str = "") -> records.Stalled:
        limit = isinstance(self.__cause__, LimitReached)
        return records.Stalled(stage=stage, text=str(self), limit=limit, seconds=seconds, tree=tree)


async def dispatch(job: Job, stage: Stage, folder: Path, kind: type[_A], **fields: str) -> _A:
    """Raises `Unfinished`, or `Unreadable` if a second try at the answer fails too."""
    route, caps = job.policy.routes[stage], _caps(job, stage)
    task = Task(stage, await write_brief(job, stage, kind, **fields), folder, route, subject=job.subject, caps=caps)
    try:
        async with asyncio.timeout(route.timeout_s):
            text, session = await _work(job, _resumable(job, task) if stage == "implement" else task)
            try:
                return read_answer(text, kind)
            except Unreadable as fault:
                job.say(stage, f"The answer could not be read ({fault}). Asking once more.")
                text, _ = await _work(job, replace(task, brief=ask_again(stage, kind, str(fault)), resume=session))
                return read_answer(text, kind)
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
    async with job.mirror.checkout(job.folder / stage, commit, job.round.branch) as git:
        try:
            return await dispatch(job, stage, git.folder, kind, **fields)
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


async def _work(job: Job, task: Task) -> tuple[str, str]:
    worker, digest = task.route.worker, hashlib.sha256(task.brief.encode(errors="replace")).hexdigest()
    await job.record(records.Dispatched(stage=task.stage, worker=worker, model=task.route.model, brief_sha256=digest))
    outcome = await job.app.worker(worker).work(task, job.narrator.listener(job.place, task.stage))
    return outcome.text, outcome.session
