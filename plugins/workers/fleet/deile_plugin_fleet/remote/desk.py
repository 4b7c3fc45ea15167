"""A server's tasks. Each is a file from the moment it is accepted, so a restart knows what it was doing."""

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
    Charge,
    DeileError,
    Event,
    GitError,
    LimitReached,
    Meter,
    Notice,
    ProviderError,
    Task,
    ToolStarted,
    UsageError,
    VerifyRequest,
    Worker,
    one_line,
    read_text,
    remove_folder,
    write_atomically,
)
from deile.hookspecs import Route, WorkerSpec
from deile_plugin_fleet import config
from deile_plugin_fleet.cli.worker import CliWorker
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.code import confined
from deile_plugin_fleet.remote.costs import CostFile
from deile_plugin_fleet.remote.shelf import Shelf, empty
from deile_plugin_fleet.remote.wire import Dispatch, Result

_LINES = 30
_CODES = {
    "auth": "WORKER_AUTH_EXPIRED",
    "credit": "INSUFFICIENT_CREDIT",
    "rate_limit": "RATE_LIMIT",
    "unreachable": "PROVIDER_CONN",
    "no_result": "NO_OUTPUT",
}


@dataclass
class Live:
    state: Result
    asked_at: float = field(default_factory=time.monotonic)
    stopped: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Desk:
    def __init__(self, app: App, spec: WorkerSpec, root: Path) -> None:
        self.app, self.spec, self.root = app, spec, root
        self.shelf = Shelf(app, root / "repos")
        self.live: dict[str, Live] = {}
        self.last_end = 0.0
        self._runs: set[asyncio.Task[None]] = set()
        self._costs = CostFile(root / ".cost-ledger.jsonl")

    @property
    def worker(self) -> Worker:
        """Never a remote one, or a server could send a task to itself."""
        made: Worker = (CliWorker if self.spec.program else self.app.catalog.load(self.spec.target))(
            self.app, self.spec
        )
        return made

    async def recover(self) -> None:
        """Close the tasks of a server that was killed. Its calls in flight are charged at their worst."""
        with suppress(LimitReached):
            await Meter(self.app, lambda _: None, "", None, None, ()).room()
        for state in self.stored():
            if state.ok is None:
                await self._close(_failed(state, wire.INTERRUPTED, "The worker's server was restarted."))

    def stored(self) -> list[Result]:
        states = (Result.model_validate_json(file.read_bytes()) for file in self.root.glob("tasks/*.json"))
        return sorted(states, key=lambda state: state.started_at)

    def find(self, task: str) -> Result | None:
        if task in self.live:
            return self.live[task].state
        if not (task.isascii() and task.isalnum() and len(task) <= 32):
            return None
        with suppress(FileNotFoundError):
            return Result.model_validate_json(self._file(task).read_bytes())
        kept = self._costs.find(task)
        return kept and _failed(kept, wire.INTERRUPTED, "It has been cleaned up, and only its costs are kept.")

    def folder(self, dispatch: Dispatch) -> Path:
        """A channel keeps its path, for CLIs find their sessions by it."""
        name = json.dumps([dispatch.code and dispatch.code.repo, dispatch.channel_id])
        return self.root / "work" / hashlib.sha256(name.encode()).hexdigest()[:16]

    def accept(self, task: str, dispatch: Dispatch, earlier: Result | None) -> Result:
        state = Result(
            task_id=task,
            channel_id=dispatch.channel_id,
            repo=dispatch.code.repo if dispatch.code else "",
            stage=None if dispatch.trial else dispatch.stage or "implement",
            branch=dispatch.code.branch if dispatch.code else None,
            model=dispatch.cli_model or dispatch.preferred_model,
            brief=self.app.redact(dispatch.brief[:2000]),
            workdir=str(self.folder(dispatch)),
            attempt=earlier.attempt + 1 if earlier else 1,
            prev_task_id=earlier.task_id if earlier else None,
            started_at=time.time(),
        )
        self._save(state)
        live = self.live[task] = Live(state)
        self._runs.add(run := asyncio.create_task(self._attend(live, dispatch)))
        run.add_done_callback(self._runs.discard)
        return state

    async def look(self, state: Result, wait_s: float = 0) -> Result:
        """How it stands, once it has ended or the wait is over. Asking keeps a task alive."""
        if live := self.live.get(state.task_id):
            live.asked_at = time.monotonic() + wait_s
            with suppress(TimeoutError):
                await asyncio.wait_for(live.ended.wait(), wait_s)
            state = live.state
        if state.ok is not None:
            return state
        now = state.model_copy(update={"charges": await self._charges(state)})
        if _edits(state):
            with suppress(GitError), confined(self.app, Path(state.workdir)) as clone:
                now.head = await clone.git.resolve("HEAD")
        return now

    async def bundle(self, state: Result) -> bytes | None:
        if state.ok is None and _edits(state):
            with confined(self.app, Path(state.workdir)) as clone:
                return (await clone.pack(await clone.state(busy=True), [state.start or ""]))[1]
        file = self._file(state.task_id).with_suffix(".bundle")
        return file.read_bytes() if file.exists() else None

    async def stop(self, *tasks: str) -> None:
        stopping = [self.live[task] for task in tasks if task in self.live]
        for live in stopping:
            live.stopped.set()
        for live in stopping:
            await live.ended.wait()

    async def clean(self, states: list[Result]) -> int:
        """Only a finished task goes, and its costs were written down before it counted as finished."""
        gone = [state for state in states if state.ok is not None]
        for state in gone:
            self._file(state.task_id).with_suffix(".bundle").unlink(missing_ok=True)
            self._file(state.task_id).unlink(missing_ok=True)
        used, trash = {state.workdir for state in self.stored()}, self.root / "trash"
        trash.mkdir(exist_ok=True)
        for folder in self.root.glob("work/*"):
            if str(folder) not in used:
                folder.rename(trash / os.urandom(8).hex())  # At once, for a new task may want the path.
        for folder in list(trash.iterdir()):
            with suppress(OSError):
                await remove_folder(folder)
        return len(gone)

    def expired(self) -> list[Result]:
        before = time.time() - self.app.settings[config.KEEP]
        return [state for state in self.stored() if state.finished_at and state.finished_at <= before]

    async def _attend(self, live: Live, dispatch: Dispatch) -> None:
        state, most = live.state, self.app.settings[config.TIMEOUT]
        work = asyncio.create_task(self._work(state, dispatch))
        watch = asyncio.create_task(self._watch(live, dispatch.heartbeat_s))
        try:
            await asyncio.wait(
                [work, watch], timeout=min(dispatch.timeout_s or most, most), return_when="FIRST_COMPLETED"
            )
            why = (wire.INTERRUPTED, watch.result()) if watch.done() else (wire.TIMEOUT, "It ran out of time.")
            watch.cancel()
            work.cancel()
            await asyncio.wait([work])
            state = _failed(state, *why) if work.cancelled() else _ended(state, work.exception())
            live.state = await self._close(state)
            self.last_end = time.monotonic()
        finally:
            del self.live[state.task_id]
            live.ended.set()

    async def _watch(self, live: Live, heartbeat_s: float | None) -> str:
        """Returns why the task is to stop."""
        while (left := live.asked_at + heartbeat_s - time.monotonic() if heartbeat_s else 3600) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(live.stopped.wait(), min(left, heartbeat_s or left))
                return "It was stopped."
        return "Its caller fell silent."

    async def _work(self, state: Result, dispatch: Dispatch) -> None:
        folder, worker = Path(state.workdir), self.worker
        if dispatch.code:
            state.start = await self.shelf.check_out(dispatch.code, folder)
            self._save(state)
        elif not folder.exists():
            await empty(self.app, folder)
        # Filed under the repository that this server has accepted, whichever the caller names.
        environment = dispatch.environment if dispatch.code else None
        environment = environment and replace(environment, repository=state.repo)

        def progress(line: str) -> None:
            state.progress_lines = [*state.progress_lines, one_line(self.app.redact(line), 300)][-_LINES:]
            state.progress_count += 1

        if dispatch.trial:
            if not environment:
                raise UsageError("A proof needs `code` and `environment`. Run the same version of DEILE on both sides.")
            request = VerifyRequest(folder, environment, progress=progress, **dispatch.trial.model_dump())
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

        budgets = {"": dispatch.budget, **dispatch.budget.providers} if dispatch.budget else {}
        caps = [
            Cap(wire.account(state.task_id, provider), one.micros, "the caller's budget", one.chosen, provider or None)
            for provider, one in budgets.items()
        ]
        history = dispatch.history if isinstance(dispatch.history, str) else json.dumps(dispatch.history or "")
        history = f"The conversation so far:\n\n{history}" if dispatch.history else ""
        standing = (
            read_text(Path(file).expanduser()).strip() if (file := self.app.settings[config.INSTRUCTIONS]) else ""
        )
        task = Task(
            dispatch.stage or "implement",
            "\n\n".join(filter(None, [dispatch.brief, standing, history])),
            folder,
            Route(self.spec.name, state.model, dispatch.preferred_reasoning),
            subject=wire.account(state.task_id),
            caps=tuple(caps),
            resume=dispatch.resume_session_id,
            fresh_above=dispatch.fresh_above,
            started=started,
            persona=dispatch.persona,
            environment=environment,
        )
        await worker.check(task.route)
        outcome = await worker.dispatch(task, listen, parent=dispatch.traceparent)
        state.result, state.session_id = outcome.text, outcome.session

    async def _close(self, state: Result) -> Result:
        if _edits(state):
            try:
                with confined(self.app, Path(state.workdir)) as clone:
                    state.head, tree = await clone.state()
                    _, bundle = await clone.pack((state.head, tree), [state.start or ""])
                    state.files = (await clone.git("diff", "--name-only", state.start or "", tree)).splitlines()[:200]
                write_atomically(self._file(state.task_id).with_suffix(".bundle"), bundle)
            except (DeileError, OSError) as error:
                state = _failed(state, "NO_OUTPUT", f"Its work cannot be read: {error}", failure="no_result", head=None)
        state.charges, state.finished_at = await self._charges(state), time.time()
        state = Result.model_validate(self.app.redact.within(state.model_dump()))
        self._costs.add(state)
        self._save(state)
        return state

    async def _charges(self, state: Result) -> list[Charge]:
        return [entry.record for entry in await self.app.ledger.read(Charge, subject=wire.account(state.task_id))]

    def _file(self, task: str) -> Path:
        return self.root / "tasks" / f"{task}.json"

    def _save(self, state: Result) -> None:
        write_atomically(self._file(state.task_id), state.model_dump_json().encode(), mode=0o600)


def _edits(state: Result) -> bool:
    return state.stage == "implement" and bool(state.start)


def _failed(state: Result, code: str, text: str, **more: object) -> Result:
    return state.model_copy(update={"ok": False, "error_code": code, "error": text, **more})


def _ended(state: Result, error: BaseException | None) -> Result:
    match error:
        case None:
            return state.model_copy(update={"ok": True})
        case ProviderError(failure=failure):
            code = _CODES.get(failure, "PROVIDER_ERROR")
            return _failed(state, code, str(error), failure=failure, retry_after=error.retry_after)
        case LimitReached():
            return _failed(state, wire.LIMIT, str(error), failure=error.account)
        case UsageError():
            return _failed(state, wire.WRONG, str(error))
        case GitError():
            return _failed(state, "REPO_SETUP_FAILED", str(error))
    return _failed(state, "CLI_REPORTED_ERROR", str(error) if isinstance(error, DeileError) else repr(error))
