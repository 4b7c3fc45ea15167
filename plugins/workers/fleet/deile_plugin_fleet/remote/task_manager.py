"""The tasks of a worker's server. Each is saved to a file when it is accepted, so that it survives a restart."""

import asyncio
import hashlib
import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from deile.api import (
    App,
    Cap,
    DeileError,
    Event,
    LimitReached,
    Notice,
    ProviderError,
    Task,
    ToolStarted,
    UsageError,
    Worker,
)
from deile.hookspecs import Route, WorkerSpec
from deile.internal import Charge, GitError, Meter, RemoteCap, one_line, read_text, remove_directory, write_atomically
from deile_plugin_fleet import config
from deile_plugin_fleet.cli.worker import CliWorker
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.allowance import TaskAllowance
from deile_plugin_fleet.remote.bundles import open_clone
from deile_plugin_fleet.remote.costs import CostFile
from deile_plugin_fleet.remote.repo_cache import RepoCache, init_empty_repository
from deile_plugin_fleet.remote.wire import Dispatch, TaskState
from deile_support.verification import VerifyRequest

_PROGRESS_LINES = 30
_IDLE_WAIT_S = 3600
_PROVIDER_ERROR_CODES = {
    "auth": "WORKER_AUTH_EXPIRED",
    "credit": "INSUFFICIENT_CREDIT",
    "rate_limit": "RATE_LIMIT",
    "unreachable": "PROVIDER_CONN",
    "no_result": "NO_OUTPUT",
}


@dataclass
class RunningTask:
    state: TaskState
    polled_at: float = field(default_factory=time.monotonic)
    stop_requested: asyncio.Event = field(default_factory=asyncio.Event)
    finished: asyncio.Event = field(default_factory=asyncio.Event)
    needs_caller: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when the task finishes or asks for money. It ends a poll early."""

    def __post_init__(self) -> None:
        self.allowance = TaskAllowance(self.state.task_id, self.needs_caller.set)


class TaskManager:
    """Runs, stops, finds and removes the tasks of one server. Its files are under `root`."""

    def __init__(self, app: App, spec: WorkerSpec, root: Path) -> None:
        self.app = app
        self.spec = spec
        self.root = root
        self.repos = RepoCache(app.git, root / "repos")
        self.running: dict[str, RunningTask] = {}
        self.last_finished_at = 0.0
        self._supervisors: set[asyncio.Task[None]] = set()
        self._costs = CostFile(root / ".cost-ledger.jsonl")

    @property
    def worker(self) -> Worker:
        """The worker that runs on this machine. Endpoints are ignored, or a server could send a task to itself."""
        worker_class = CliWorker if self.spec.program else self.app.catalog.load(self.spec.target)
        worker: Worker = worker_class(self.app, self.spec)
        return worker

    async def recover(self) -> None:
        """Mark the tasks that a killed server left running as interrupted."""
        with suppress(LimitReached):
            # Reading the caps also charges the model calls that were in flight, at their highest possible cost.
            await Meter(self.app, lambda _: None, "", None, None, ()).remaining()
        for state in self.stored():
            if state.ok is None:
                await self._finish(_failed(state, wire.INTERRUPTED, "The worker's server was restarted."))

    def stored(self) -> list[TaskState]:
        states = (TaskState.model_validate_json(file.read_bytes()) for file in self.root.glob("tasks/*.json"))
        return sorted(states, key=lambda state: state.started_at)

    def find(self, task: str) -> TaskState | None:
        """The task with this id, or None. For a task that was cleaned up, only its costs are left."""
        if task in self.running:
            return self.running[task].state
        if not (task.isascii() and task.isalnum() and len(task) <= 32):  # The id becomes a file name.
            return None
        with suppress(FileNotFoundError):
            return TaskState.model_validate_json(self._state_file(task).read_bytes())
        costs = self._costs.find(task)
        if costs is None:
            return None
        return _failed(costs, wire.INTERRUPTED, "The task has been cleaned up. Only its costs are kept.")

    def work_directory(self, dispatch: Dispatch) -> Path:
        """The same path for every task of a channel, because coding CLIs look up their sessions by directory."""
        repo = dispatch.code.repo if dispatch.code else None
        name = json.dumps([repo, dispatch.channel_id])
        return self.root / "work" / hashlib.sha256(name.encode()).hexdigest()[:16]

    def accept(self, task: str, dispatch: Dispatch, earlier: TaskState | None) -> TaskState:
        """Save a new task and start it. `earlier` is the task that it resumes, if any."""
        stage = dispatch.stage or "implement"
        state = TaskState(
            task_id=task,
            channel_id=dispatch.channel_id,
            repo=dispatch.code.repo if dispatch.code else "",
            stage=None if dispatch.trial else stage,
            branch=dispatch.code.branch if dispatch.code else None,
            model=dispatch.cli_model or dispatch.preferred_model,
            brief=self.app.redact(dispatch.brief[:2000]),
            workdir=str(self.work_directory(dispatch)),
            attempt=earlier.attempt + 1 if earlier else 1,
            prev_task_id=earlier.task_id if earlier else None,
            started_at=time.time(),
        )
        self._save(state)
        self.running[task] = RunningTask(state)
        supervisor = asyncio.create_task(self._supervise(self.running[task], dispatch))
        self._supervisors.add(supervisor)
        supervisor.add_done_callback(self._supervisors.discard)
        return state

    async def poll(self, state: TaskState, wait_s: float = 0) -> TaskState:
        """Wait up to `wait_s` for the task to need its caller, and return its state. A poll counts as a heartbeat."""
        if running := self.running.get(state.task_id):
            running.polled_at = time.monotonic() + wait_s
            with suppress(TimeoutError):
                await asyncio.wait_for(running.needs_caller.wait(), wait_s)
                if wait_s:
                    running.needs_caller.clear()
            state = running.state
        if state.ok is not None:
            return state
        current = state.model_copy(update={"charges": await self._charges(state)})
        if running:
            current.grant_request = running.allowance.request
            current.returned = dict(running.allowance.returned)
        if _changes_code(state):
            with suppress(GitError), open_clone(self.app, Path(state.workdir)) as clone:
                current.head = await clone.git.resolve("HEAD")
        return current

    async def bundle(self, state: TaskState) -> bytes | None:
        """The task's work so far as a git bundle, or None if the task changes no code."""
        if state.ok is None and _changes_code(state):
            with open_clone(self.app, Path(state.workdir)) as clone:
                _, bundle = await clone.pack(await clone.state(in_use=True), [state.start or ""])
                return bundle
        file = self._state_file(state.task_id).with_suffix(".bundle")
        return file.read_bytes() if file.exists() else None

    async def stop(self, *tasks: str) -> None:
        stopping = [self.running[task] for task in tasks if task in self.running]
        for running in stopping:
            running.stop_requested.set()
        for running in stopping:
            await running.finished.wait()

    async def clean(self, states: list[TaskState]) -> int:
        """Remove those of `states` that have finished, and unused work directories. Costs stay in the cost file."""
        finished = [state for state in states if state.ok is not None]
        for state in finished:
            self._state_file(state.task_id).with_suffix(".bundle").unlink(missing_ok=True)
            self._state_file(state.task_id).unlink(missing_ok=True)
        used = {state.workdir for state in self.stored()}
        trash = self.root / "trash"
        trash.mkdir(exist_ok=True)
        for directory in self.root.glob("work/*"):
            if str(directory) not in used:
                # Moved first, because deleting is slow and a new task may need the path.
                directory.rename(trash / os.urandom(8).hex())
        for directory in list(trash.iterdir()):
            with suppress(OSError):
                await remove_directory(directory)
        return len(finished)

    def expired(self) -> list[TaskState]:
        before = time.time() - self.app.settings[config.KEEP]
        return [state for state in self.stored() if state.finished_at and state.finished_at <= before]

    async def _supervise(self, running: RunningTask, dispatch: Dispatch) -> None:
        """Run a task until it ends, times out or is told to stop, and save the outcome."""
        state = running.state
        server_timeout = self.app.settings[config.TIMEOUT]
        timeout = min(dispatch.timeout_s or server_timeout, server_timeout)
        work = asyncio.create_task(self._work(state, dispatch, running.allowance))
        stop = asyncio.create_task(_wait_for_stop(running, dispatch.heartbeat_s))
        try:
            await asyncio.wait([work, stop], timeout=timeout, return_when="FIRST_COMPLETED")
            if stop.done():
                code, reason = wire.INTERRUPTED, stop.result()
            else:
                code, reason = wire.TIMEOUT, "The task timed out."
            stop.cancel()
            work.cancel()
            await asyncio.wait([work])
            state = _failed(state, code, reason) if work.cancelled() else _with_outcome(state, work.exception())
            running.state = await self._finish(state)
            self.last_finished_at = time.monotonic()
        finally:
            del self.running[state.task_id]
            running.finished.set()
            running.needs_caller.set()

    async def _work(self, state: TaskState, dispatch: Dispatch, allowance: TaskAllowance) -> None:
        directory = Path(state.workdir)
        worker = self.worker
        if dispatch.code:
            state.start = await self.repos.check_out(dispatch.code, directory)
            self._save(state)
        elif not directory.exists():
            await init_empty_repository(self.app.git(directory))
        environment = None
        if dispatch.code and dispatch.environment:
            # Cache the environment under the repository that passed the allowlist, whichever one the caller names.
            environment = replace(dispatch.environment, repository=state.repo)

        def progress(line: str) -> None:
            state.progress_lines = [*state.progress_lines, one_line(self.app.redact(line), 300)][-_PROGRESS_LINES:]
            state.progress_count += 1

        if dispatch.trial:
            if not environment:
                raise UsageError(
                    "A verification task needs `code` and `environment`. Run the same version of DEILE on both sides."
                )
            request = VerifyRequest(directory, environment, progress=progress, **dict(dispatch.trial))
            state.trials = list(await worker.prove(request))
            return

        async def started(session: str) -> None:
            state.session_id = session
            self._save(state)

        def listen(event: Event) -> None:
            if isinstance(event, ToolStarted):
                progress(f"{event.name} {event.caption}")
            elif isinstance(event, Notice) and event.text:
                progress(event.text)

        task = Task(
            dispatch.stage or "implement",
            _full_brief(dispatch, self.app.settings[config.INSTRUCTIONS]),
            directory,
            Route(self.spec.name, state.model, dispatch.preferred_reasoning),
            subject=wire.account(state.task_id),
            caps=_caps(state.task_id, dispatch.budget, allowance),
            resume=dispatch.resume_session_id,
            fresh_above=dispatch.fresh_above,
            deny=dispatch.deny,
            started=started,
            persona=dispatch.persona,
            environment=environment,
        )
        await worker.check(task.route)
        outcome = await worker.dispatch(task, listen, parent=dispatch.traceparent)
        state.result = outcome.text
        state.session_id = outcome.session

    async def _finish(self, state: TaskState) -> TaskState:
        """Bundle the task's work, record its costs, and only then save it as finished."""
        if _changes_code(state):
            try:
                with open_clone(self.app, Path(state.workdir)) as clone:
                    state.head, tree = await clone.state()
                    _, bundle = await clone.pack((state.head, tree), [state.start or ""])
                    state.files = (await clone.git("diff", "--name-only", state.start or "", tree)).splitlines()[:200]
                write_atomically(self._state_file(state.task_id).with_suffix(".bundle"), bundle)
            except (DeileError, OSError) as error:
                message = f"The task's changes cannot be read: {error}"
                state = _failed(state, "NO_OUTPUT", message, failure="no_result", head=None)
        state.charges = await self._charges(state)
        state.finished_at = time.time()
        state = TaskState.model_validate(self.app.redact.within(state.model_dump()))
        self._costs.add(state)
        self._save(state)
        return state

    async def _charges(self, state: TaskState) -> list[Charge]:
        return [entry.record for entry in await self.app.ledger.read(Charge, subject=wire.account(state.task_id))]

    def _state_file(self, task: str) -> Path:
        return self.root / "tasks" / f"{task}.json"

    def _save(self, state: TaskState) -> None:
        write_atomically(self._state_file(state.task_id), state.model_dump_json().encode(), mode=0o600)


async def _wait_for_stop(running: RunningTask, heartbeat_s: float | None) -> str:
    """Wait until the task is killed or its caller stops polling. Return the reason."""
    while True:
        wait_s: float = _IDLE_WAIT_S
        if heartbeat_s:
            wait_s = min(running.polled_at + heartbeat_s - time.monotonic(), heartbeat_s)
        if wait_s <= 0:
            return "The task was stopped because its caller stopped polling."
        with suppress(TimeoutError):
            await asyncio.wait_for(running.stop_requested.wait(), wait_s)
            return "The task was stopped."


def _full_brief(dispatch: Dispatch, instructions_file: str) -> str:
    """The caller's brief, then the server's own instructions, then any conversation history."""
    parts = [dispatch.brief]
    if instructions_file:
        parts.append(read_text(Path(instructions_file).expanduser(), errors="replace").strip())
    if dispatch.history:
        history = dispatch.history if isinstance(dispatch.history, str) else json.dumps(dispatch.history)
        parts.append(f"The conversation so far:\n\n{history}")
    return "\n\n".join(filter(None, parts))


def _caps(task: str, budget: wire.Budget | None, allowance: TaskAllowance) -> tuple[Cap, ...]:
    """The caller's budget as caps on this server: one overall, and one for each provider that has a lower limit."""
    if budget is None:
        return ()
    overall = Cap(wire.account(task), budget.micros, wire.BUDGET_NAME)
    if budget.on_request:
        overall = RemoteCap(overall.account, overall.micros, overall.name, allowance=allowance)
    by_provider = [
        Cap(wire.account(task, provider), limit.micros, wire.BUDGET_NAME, provider=provider)
        for provider, limit in budget.providers.items()
    ]
    return overall, *by_provider


def _changes_code(state: TaskState) -> bool:
    return state.stage in ("acceptance", "implement") and bool(state.start)


def _failed(state: TaskState, code: str, text: str, **more: object) -> TaskState:
    return state.model_copy(update={"ok": False, "error_code": code, "error": text, **more})


def _with_outcome(state: TaskState, error: BaseException | None) -> TaskState:
    match error:
        case None:
            return state.model_copy(update={"ok": True})
        case ProviderError(failure=failure):
            code = _PROVIDER_ERROR_CODES.get(failure, "PROVIDER_ERROR")
            return _failed(state, code, str(error), failure=failure, retry_after=error.retry_after)
        case LimitReached():
            return _failed(state, wire.LIMIT, str(error), failure=error.account)
        case UsageError():
            return _failed(state, wire.BAD_REQUEST, str(error))
        case GitError():
            return _failed(state, "REPO_SETUP_FAILED", str(error))
    return _failed(state, "CLI_REPORTED_ERROR", str(error) if isinstance(error, DeileError) else repr(error))
