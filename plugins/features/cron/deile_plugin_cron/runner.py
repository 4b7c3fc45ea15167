"""Running the schedules that are due."""

import asyncio
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from rich.text import Text

from deile.api import Agent, App, Assignment, Cap, DeileError, LimitReached, UserMessage, notify
from deile.internal import LeaseHeld, Paused, Question, core_settings, one_line, to_micros
from deile_plugin_cron import POLL_INTERVAL, TIMEOUT
from deile_plugin_cron.schedules import Job, RunStatus, Schedule, ScheduleStore, runner_lease
from deile_support.capabilities import PipelineRunner
from deile_support.shared_settings import NOTIFY_USER

_MIN_SLEEP_S = 0.5


async def run_schedules(app: App, *, once: bool) -> list[RunStatus]:
    """Run schedules until cancelled, or with `once` only those that are due now.

    A schedule never overlaps itself: if it falls due while it is running, it runs again afterwards.
    """
    store = ScheduleStore(app.active_project)
    running: dict[str, asyncio.Task[RunStatus | None]] = {}
    project_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
    if once:
        app.pause.check()
    with runner_lease(app.runtime):
        await app.telemetry.announce("other")
        async with asyncio.TaskGroup() as group:
            while True:
                now = datetime.now(UTC)
                sleep_s = app.settings[POLL_INTERVAL]
                running = {subject: task for subject, task in running.items() if not task.done()}
                for schedule in await store.find(all_projects=True):
                    if not schedule.enabled or schedule.due is None:
                        continue
                    if schedule.due <= now and schedule.subject not in running:
                        run = _claim_and_run(app, schedule, project_locks[schedule.project])
                        running[schedule.subject] = group.create_task(run)
                    seconds_until_due = (schedule.due - now).total_seconds()
                    sleep_s = min(sleep_s, max(seconds_until_due, _MIN_SLEEP_S))
                if once:
                    break
                await asyncio.sleep(sleep_s)
    results = [task.result() for task in running.values()]
    return [result for result in results if result]


async def _claim_and_run(app: App, schedule: Schedule, project_lock: asyncio.Lock) -> RunStatus | None:
    """Run a due schedule. Returns None if spending is paused, or if the schedule has changed since it was read.

    One project's runs go one at a time, because they share its files and its pipeline. The claim comes after the lock,
    so a run that is still waiting stays due if the runner stops.
    """
    async with project_lock:
        if app.pause.on or not await ScheduleStore(app.active_project).claim(schedule, datetime.now(UTC)):
            return None
        result = await _run_and_record(app, schedule)
        await _report(app, schedule, result)
        return result


async def _run_and_record(app: App, schedule: Schedule) -> RunStatus:
    result = RunStatus(status="failed", text="The run was interrupted.")
    try:
        directory = Path(schedule.job.folder)
        if not directory.is_dir():
            raise DeileError(f"The schedule's directory, {directory}, no longer exists.")
        app.out.progress(Text(f"{schedule.id}: {one_line(schedule.description)}", "bold"))
        async with asyncio.timeout(app.settings[TIMEOUT]):
            project_app = app.derive(folder=directory)
            if schedule.job.action:
                result = await _run_pipeline_stage(project_app, schedule.job)
            else:
                result = await _run_prompt(project_app, schedule)
    except Paused:
        await ScheduleStore(app.active_project).unclaim(schedule)
        result = RunStatus(status="limit", text="Spending was paused. The run starts again after `deile unpause`.")
    except TimeoutError:
        result = RunStatus(status="limit", text=f"The run exceeded its time limit ({TIMEOUT.key}).")
    except LimitReached as error:
        result = RunStatus(status="limit", text=str(error))
    except DeileError as error:
        result = RunStatus(status="failed", text=str(error))
    except Exception as error:  # noqa: BLE001  One failing schedule must not stop the others.
        result = RunStatus(status="failed", text=f"{type(error).__name__}: {error}")
    finally:
        await app.ledger.append(result, subject=schedule.subject)
    return result


async def _report(app: App, schedule: Schedule, result: RunStatus) -> None:
    if schedule.job.notify_user_id:
        recipient_app = app.derive(settings={NOTIFY_USER.key: schedule.job.notify_user_id})
        await notify(recipient_app, f"{schedule.id} {result.status}: {result.text[:3000]}")
    style = "" if result.status == "done" else "red"
    data = {"type": "ran", "id": schedule.id, **result.model_dump()}
    app.out.progress(Text(f"{schedule.id} {result.status}: {result.text}", style), data=data)


async def _run_prompt(app: App, schedule: Schedule) -> RunStatus:
    cap = Cap(f"scheduled run {uuid4().hex}", to_micros(schedule.job.cap_usd), f"of the schedule {schedule.id}")
    assignment = Assignment(subject=schedule.subject, caps=(cap,), ask=_leave_unanswered)
    async with Agent(app, app.out.listener("  ", schedule=schedule.id), terms=assignment) as agent:
        return RunStatus(status="done", text=await agent.turn(UserMessage(schedule.job.prompt)))


async def _leave_unanswered(question: Question) -> None:
    """Never prompt for permission, even on a terminal: nobody watches a scheduled run."""


async def _run_pipeline_stage(app: App, job: Job) -> RunStatus:
    runner = PipelineRunner.of(app.derive(settings={core_settings.RUN_CAP.key: job.cap_usd}))
    try:
        run = await runner.run_once(only=job.action, item=job.item, name=job.monitor_id)
    except LeaseHeld:
        return RunStatus(status="done", text="Skipped: the project's pipeline is running, and does every stage itself.")
    return RunStatus(status=run.status, text=run.text)
