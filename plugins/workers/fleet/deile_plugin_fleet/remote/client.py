"""The client of a remote worker: it presents a worker's server as an ordinary `Worker`."""

import hashlib
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

from deile.api import (
    Cap,
    DeileError,
    Event,
    LimitReached,
    Listener,
    Outcome,
    ProviderError,
    RetryLater,
    Task,
    ToolStarted,
    UsageError,
    Worker,
)
from deile.hookspecs import Route
from deile.internal import Paused, core_settings, format_usd
from deile_plugin_fleet import config
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.connection import Connection
from deile_plugin_fleet.remote.remote_call import RemoteCall
from deile_plugin_fleet.remote.sent_tasks import SentTask
from deile_plugin_fleet.remote.wire import Dispatch, TaskState, VerifyCommands
from deile_support.verification import CommandResult, VerifyRequest

_ERROR_TYPES = {wire.TIMEOUT: TimeoutError, wire.INTERRUPTED: RetryLater, wire.BAD_REQUEST: UsageError}


class RemoteWorker(Worker):
    remote = True

    @property
    def endpoint(self) -> str:
        return config.endpoint(self.app.settings, self.spec) or ""

    async def check(self, route: Route) -> None:
        """Validate the endpoint and the token, without contacting the server."""
        await self._connect().close()

    async def work(self, task: Task, listener: Listener) -> Outcome:
        settings = self.app.settings
        route = task.route
        sent = self._new_sent_task(
            task.folder, task.brief, subject=task.subject, stage=task.stage, caps=task.caps, session=task.payer
        )
        # The server has its own preferred model. Only --model overrides it.
        model_is_from_flag = settings.source(core_settings.MODEL.key) == "flag"
        flag_model = settings[core_settings.MODEL] if model_is_from_flag else None
        dispatch = Dispatch(
            brief=task.brief.encode(errors="replace").decode(),
            channel_id=_channel_id(task.subject, task.folder),
            stage=task.stage,
            persona=task.persona,
            preferred_model=route.model or flag_model,
            preferred_reasoning=route.effort or settings[core_settings.EFFORT],
            resume_session_id=task.resume,
            fresh_above=task.fresh_above,
            deny=task.deny,
            timeout_s=route.timeout_s,
            environment=task.environment,
        )
        async with self._open_call(task, listener) as call:
            state = await call.run(sent, dispatch, task.repository, task.generated_files)
        self._raise_if_failed(state, call.budget.limits)
        return Outcome(state.result, state.session_id or "")

    async def prove(self, request: VerifyRequest) -> Sequence[CommandResult]:
        def show_progress(event: Event) -> None:
            if request.progress and isinstance(event, ToolStarted):
                request.progress(f"{event.name} {event.caption}")

        commands = VerifyCommands(
            tests=request.tests,
            only=request.only,
            reruns=request.reruns,
            commands=request.commands,
            variables=dict(request.variables),
            baseline=request.baseline,
        )
        channel = _channel_id("proof", request.folder)
        dispatch = Dispatch(brief="A proof", channel_id=channel, environment=request.environment, trial=commands)
        sent = self._new_sent_task(request.folder, dispatch.model_dump_json())
        async with self._open_call(None, show_progress) as call:
            state = await call.run(sent, dispatch, request.environment.repository)
        if state.error_code == wire.TIMEOUT:
            raise DeileError(f"Verification timed out on {self.endpoint}. Raise {config.TIMEOUT.key} on that server.")
        self._raise_if_failed(state, {})
        if state.stage is not None:
            raise DeileError(
                f"{self.endpoint} did not run the verification commands. Check that it serves {self.spec.name}."
            )
        return state.trials

    async def run_without_code(self, dispatch: Dispatch, session: str) -> TaskState:
        """Run a task that has no repository, and charge it to `session`.

        If `dispatch.wait_for_result` is off, the state that is returned has only the task's id.
        """
        sent = self._new_sent_task("", dispatch.brief, session=session)
        async with self.app.pause.interrupting(), self._open_call(None, lambda _: None) as call:
            return await call.run(sent, dispatch, "")

    def _new_sent_task(self, directory: Path | str, request_text: str, **fields: Any) -> SentTask:
        return SentTask(
            task=secrets.token_hex(8),
            worker=self.spec.name,
            endpoint=self.endpoint,
            directory=str(directory),
            digest=hashlib.sha256(request_text.encode(errors="replace")).hexdigest(),
            **fields,
        )

    def _connect(self) -> Connection:
        return Connection(self.app.settings, self.app.telemetry, self.spec.name, self.endpoint)

    @asynccontextmanager
    async def _open_call(self, task: Task | None, listener: Listener) -> AsyncIterator[RemoteCall]:
        connection = self._connect()
        try:
            yield RemoteCall(self.app, connection, task, listener)
        finally:
            await connection.close()

    def _raise_if_failed(self, state: TaskState, remaining_caps: Mapping[str, Cap]) -> None:
        """Turn a failure on the server into the exception that a local worker would have raised."""
        if state.ok:
            return
        server = f"{self.spec.name} at {self.endpoint}"
        message = f"{server}: {state.error}"
        if state.error_code == wire.LIMIT:
            caps = {wire.account(state.task_id, provider): cap for provider, cap in remaining_caps.items()}
            if cap := caps.get(state.failure or ""):
                remaining = format_usd(cap.micros or 0)
                raise LimitReached(
                    f"Stopped at the cap {cap.name}, of which {remaining} was left. Raise the cap to continue.",
                    account=cap.account,
                )
            if state.failure == Paused().account:
                raise ProviderError("unavailable", f"{server} is paused. Run `deile unpause` on that machine.")
            raise LimitReached(message, account=state.failure)
        if state.failure:
            raise ProviderError(cast(Any, state.failure), message, retry_after=state.retry_after)
        raise _ERROR_TYPES.get(state.error_code or "", DeileError)(message)


def _channel_id(subject: str, directory: Path) -> str:
    """One channel for each subject and directory, so that the server reuses its work directory and session."""
    digest = hashlib.sha256(bytes(directory)).hexdigest()[:12]
    return f"{subject[-200:]} {digest}".encode(errors="replace").decode()
