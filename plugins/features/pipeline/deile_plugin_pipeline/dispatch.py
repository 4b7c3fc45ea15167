"""Handing a brief to a worker, and reading what comes back."""

import asyncio
import hashlib
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from deile.api import App, Cap, LimitReached, ProviderError, Task, UsageError, to_micros
from deile.hookspecs import Route, Stage
from deile_plugin_pipeline import config, records
from deile_plugin_pipeline.answers import Answer, Unreadable, read_answer
from deile_plugin_pipeline.briefing import ask_again, write_brief
from deile_plugin_pipeline.job import Halt, Job

_A = TypeVar("_A", bound=Answer)


def route_of(app: App, stage: Stage) -> Route:
    if (route := app.catalog.route(stage, app.settings)) is None:
        raise UsageError(f"No plugin chose a worker for the stage {stage}.")
    return route


async def dispatch(job: Job, stage: Stage, folder: Path, kind: type[_A], **fields: str) -> _A:
    """Raises `Unreadable` if a second try at the answer fails too, and `TimeoutError` when the stage's time is up."""
    settings, key = job.app.settings, config.ISSUE_CAP.key
    cap = Cap(f"issue {job.subject}", to_micros(settings[config.ISSUE_CAP]), key, chosen=bool(settings.source(key)))
    brief = await write_brief(job, stage, kind, **fields)
    task = Task(stage, brief, folder, route_of(job.app, stage), subject=job.subject, caps=(cap,))
    try:
        async with asyncio.timeout(settings[config.TIMEOUTS[stage]]):
            text, session = await _work(job, task)
            try:
                return read_answer(text, kind)
            except Unreadable as fault:
                job.say(stage, f"The answer could not be read ({fault}). Asking once more.")
                text, _ = await _work(job, replace(task, brief=ask_again(stage, kind, str(fault)), resume=session))
                return read_answer(text, kind)
    except LimitReached as error:
        if error.account not in (None, cap.account):
            raise  # A cap on the run or on the day says nothing about this issue.
        raise Halt(str(error), limit=True) from error
    except ProviderError as error:
        if error.failure not in ("overflow", "refusal"):
            raise
        raise Halt(str(error)) from error


async def _work(job: Job, task: Task) -> tuple[str, str]:
    worker, digest = task.route.worker, hashlib.sha256(task.brief.encode(errors="replace")).hexdigest()
    await job.record(records.Dispatched(stage=task.stage, worker=worker, model=task.route.model, brief_sha256=digest))
    outcome = await job.app.worker(worker).work(task, job.narrator.listener(job.number, task.stage))
    return outcome.text, outcome.session
