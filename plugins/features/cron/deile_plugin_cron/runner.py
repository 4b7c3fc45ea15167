"""Running what is due."""

import asyncio
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from rich.text import Text

from deile.api import (
    Agent,
    App,
    Assignment,
    Cap,
    DeileError,
    LeaseHeld,
    LimitReached,
    Paused,
    Question,
    UserMessage,
    command_result,
    notify,
    one_line,
    to_micros,
)
from deile_plugin_cron import POLL, TIMEOUT
from deile_plugin_cron.book import Book, Ran, Schedule


async def serve(app: App, *, once: bool) -> list[Ran]:
    """A schedule never overlaps itself: a run that falls due meanwhile is made up afterwards."""
    book, running = Book(app), dict[str, asyncio.Task[Ran | None]]()
    turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
    if once:
        app.pause.check()
    with book.running():
        await app.telemetry.announce("other")
        async with asyncio.TaskGroup() as group:
            while True:
                now, pause = datetime.now(UTC), app.settings[POLL]
                running = {subject: task for subject, task in running.items() if not task.done()}
                for one in await book.listed(everywhere=True):
                    if not (one.enabled and one.due):
                        continue
                    if one.due <= now and one.subject not in running:
                        running[one.subject] = group.create_task(_in_turn(app, one, turns[one.project]))
                    pause = min(pause, max((one.due - now).total_seconds(), 0.5))
                if once:
                    break
                await asyncio.sleep(pause)
    return [ran for task in running.values() if (ran := task.result())]


async def _in_turn(app: App, schedule: Schedule, turn: asyncio.Lock) -> Ran | None:
    """The runs of one project take turns, for they share its files and its pipeline. One that waits is still due."""
    async with turn:
        if app.pause.on or not await Book(app).claim(schedule, datetime.now(UTC)):
            return None
        return await _run(app, schedule)


async def _run(app: App, schedule: Schedule) -> Ran:
    ran = Ran(status="failed", text="It was interrupted.")
    try:
        if not (folder := Path(schedule.job.folder)).is_dir():
            raise DeileError(f"Its folder, {folder}, is gone.")
        app.out.progress(Text(f"{schedule.id}: {one_line(schedule.what)}", "bold"))
        async with asyncio.timeout(app.settings[TIMEOUT]):
            ran = await (_stage if schedule.job.action else _prompt)(app.derive(folder=folder), schedule)
    except Paused:
        await Book(app).put_back(schedule)
        ran = Ran(status="limit", text="It was paused, and starts again after `deile unpause`.")
    except TimeoutError:
        ran = Ran(status="limit", text=f"It ran out of time ({TIMEOUT.key}).")
    except Exception as error:  # noqa: BLE001  One schedule's trouble must not stop the others.
        text = str(error) if isinstance(error, DeileError) else f"{type(error).__name__}: {error}"
        ran = Ran(status="limit" if isinstance(error, LimitReached) else "failed", text=text)
    finally:
        await app.ledger.append(ran, subject=schedule.subject)
    if user := schedule.job.notify_user_id:
        told = app.derive(settings={"pipeline.notify_user_id": user})
        await notify(told, f"{schedule.id} {ran.status}: {ran.text[:3000]}")
    data = {"type": "ran", "id": schedule.id, **ran.model_dump()}
    app.out.progress(Text(f"{schedule.id} {ran.status}: {ran.text}", "" if ran.status == "done" else "red"), data=data)
    return ran


async def _prompt(app: App, schedule: Schedule) -> Ran:
    cap = Cap(f"scheduled run {uuid4().hex}", to_micros(schedule.job.cap_usd), f"of the schedule {schedule.id}")
    terms = Assignment(subject=schedule.subject, caps=(cap,), ask=_nobody)
    async with Agent(app, app.out.listener("  ", schedule=schedule.id), terms=terms) as agent:
        return Ran(status="done", text=await agent.turn(UserMessage(schedule.job.prompt)))


async def _nobody(question: Question) -> None:
    """Even on a terminal, for nobody is watching it."""


async def _stage(app: App, schedule: Schedule) -> Ran:
    job = schedule.job
    given = {"--only": job.action, "--item": job.item, "--identity": job.monitor_id, "--max-cost": job.cap_usd}
    options = [f"{flag}={value}" for flag, value in given.items() if value is not None]
    try:
        result = await command_result(app, "pipeline", "run", "--once", *options)
    except LeaseHeld:
        return Ran(status="done", text="A pipeline is running there, and takes every stage by itself.")
    return Ran(status=result["status"], text="\n".join([result["text"], *result["errors"].values()]))
