"""A worker's server, as a worker. Commits and costs come back while it works, so losing it loses neither."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, cast

from deile.api import (
    Cap,
    CommandResult,
    DeileError,
    Event,
    LimitReached,
    Listener,
    Models,
    Notice,
    Outcome,
    Paused,
    ProviderError,
    RetryLater,
    Task,
    ToolFinished,
    ToolStarted,
    UsageError,
    VerifyRequest,
    Worker,
    format_usd,
)
from deile.hookspecs import Route
from deile_plugin_fleet import config
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.code import confined
from deile_plugin_fleet.remote.tickets import Line, Ticket, harvest, said, tickets
from deile_plugin_fleet.remote.wire import Budget, Code, Commands, Dispatch, Result

_OFFERED, _POLL_S, _FAREWELL_S = 500, 2, 10


class RemoteWorker(Worker):
    remote = True

    @property
    def endpoint(self) -> str:
        return config.endpoint(self.app.settings, self.spec) or ""

    async def check(self, route: Route) -> None:
        await Line(self.app, self.spec.name, self.endpoint).close()

    async def work(self, task: Task, listener: Listener) -> Outcome:
        settings, known, route = self.app.settings, self.app.catalog.settings, task.route
        ticket = self._ticket(
            task.folder, task.brief, subject=task.subject, stage=task.stage, caps=task.caps, session=task.payer
        )
        flagged = settings[known["model.preferred"]] if settings.source("model.preferred") == "flag" else None
        dispatch = Dispatch(
            brief=task.brief.encode(errors="replace").decode(),
            channel_id=_channel(task.subject, task.folder),
            stage=task.stage,
            persona=task.persona,
            preferred_model=route.model or cast(str | None, flagged),
            preferred_reasoning=route.effort or str(settings[known["model.reasoning_effort"]]),
            resume_session_id=task.resume,
            fresh_above=task.fresh_above,
            timeout_s=route.timeout_s,
            environment=task.environment,
        )
        async with self._call(task, listener) as call:
            result = await call.make(ticket, dispatch, task.repository, task.litter)
        self._raise_for(result, call.rooms)
        return Outcome(result.result, result.session_id or "")

    async def prove(self, request: VerifyRequest) -> Sequence[CommandResult]:
        def show(event: Event) -> None:
            if request.progress and isinstance(event, ToolStarted):
                request.progress(f"{event.name} {event.caption}")

        commands = Commands(
            tests=request.tests,
            only=request.only,
            commands=request.commands,
            variables=dict(request.variables),
            baseline=request.baseline,
        )
        channel, environment = _channel("proof", request.folder), request.environment
        dispatch = Dispatch(brief="A proof", channel_id=channel, environment=environment, trial=commands)
        ticket = self._ticket(request.folder, dispatch.model_dump_json())
        async with self._call(None, show) as call:
            result = await call.make(ticket, dispatch, environment.repository)
        if result.error_code == wire.TIMEOUT:
            raise DeileError(f"The proof took longer than the {config.TIMEOUT.key} of {self.endpoint}.")
        self._raise_for(result, {})
        if result.stage is not None:
            raise DeileError(f"{self.endpoint} did not run the proof's commands. Is it a server for {self.spec.name}?")
        return result.trials

    async def errand(self, dispatch: Dispatch, session: str) -> Result:
        """A task with no code, which `session` pays for. Unless it is waited for, its result is not known yet."""
        ticket = self._ticket("", dispatch.brief, session=session)
        async with self.app.pause.interrupting(), self._call(None, lambda _: None) as call:
            return await call.make(ticket, dispatch, "")

    def _ticket(self, folder: Path | str, asked: str, **fields: Any) -> Ticket:
        digest = hashlib.sha256(asked.encode(errors="replace")).hexdigest()
        return Ticket(
            task=secrets.token_hex(8),
            worker=self.spec.name,
            endpoint=self.endpoint,
            folder=str(folder),
            digest=digest,
            **fields,
        )

    @asynccontextmanager
    async def _call(self, task: Task | None, listener: Listener) -> AsyncIterator["_Call"]:
        line = Line(self.app, self.spec.name, self.endpoint)
        try:
            yield _Call(self, line, task, listener)
        finally:
            await line.close()

    def _raise_for(self, result: Result, rooms: Mapping[str, Cap]) -> None:
        text = f"{self.spec.name} at {self.endpoint}: {result.error}"
        if result.ok:
            return
        accounts = {wire.account(result.task_id, provider): room for provider, room in rooms.items()}
        if result.error_code == wire.LIMIT and (room := accounts.get(result.failure or "")):
            left = f"the {format_usd(room.micros or 0)} that was left of it"
            raise LimitReached(
                f"Stopped at the cap {room.name}, on {left}. Raise the cap to go on.", account=room.account
            )
        if result.error_code == wire.LIMIT and result.failure == Paused().account:
            raise ProviderError(
                "unavailable", f"{self.spec.name} at {self.endpoint} is paused. Run `deile unpause` there."
            )
        if result.error_code == wire.LIMIT:
            raise LimitReached(text, account=result.failure)
        if result.failure:
            raise ProviderError(cast(Any, result.failure), text, retry_after=result.retry_after)
        kinds = {wire.TIMEOUT: TimeoutError, wire.INTERRUPTED: RetryLater, wire.WRONG: UsageError}
        raise kinds.get(result.error_code or "", DeileError)(text)


class _Call:
    def __init__(self, worker: RemoteWorker, line: Line, task: Task | None, listener: Listener) -> None:
        self._app, self._line, self._task, self._listener = worker.app, line, task, listener
        self._where, self._heartbeat_s = (
            f"{worker.spec.name} at {worker.endpoint}",
            worker.app.settings[config.HEARTBEAT],
        )
        self._session: str | None = None
        self._shown = 0
        self.rooms: dict[str, Cap] = {}
        """What the caps had left: under "" for any call, and under a provider's name where its own cap is tighter."""

    async def make(self, ticket: Ticket, dispatch: Dispatch, repo: str, litter: Sequence[str] = ()) -> Result:
        for earlier in await tickets(self._app):
            if ticket.folder and earlier.folder == ticket.folder and earlier.held_by(ticket.worker, ticket.endpoint):
                result = await self._take_up(earlier, wanted=earlier.digest == ticket.digest)
                if result and result.ok:
                    return result
                if self._session and dispatch.fresh_above is not None:
                    dispatch = dispatch.model_copy(update={"resume_session_id": self._session})
        try:
            await harvest(self._app, self._line, ticket.endpoint, but=ticket.folder or None)
            code = await self._send_code(ticket, repo, litter) if repo else None
        except RetryLater as error:
            raise ProviderError("unreachable", f"{self._where} cannot be reached. {error}", retry_after=0) from error
        budget = None if dispatch.trial else await self._budget(ticket, dispatch)  # Only now is all booked.
        fields = {"task_id": ticket.task, "code": code, "budget": budget, "wait_for_result": False}
        with self._app.lease(f"ticket {ticket.task}", held=""):
            await ticket.save(self._app)
            if dispatch.wait_for_result:
                return await self._follow(
                    ticket, dispatch.model_copy(update=fields | {"heartbeat_s": self._heartbeat_s})
                )
            await self._submit(ticket, dispatch.model_copy(update=fields))
            return Result(task_id=ticket.task)

    async def _budget(self, ticket: Ticket, dispatch: Dispatch) -> Budget | None:
        """The server may choose the provider, so each one's room goes along."""
        meter = ticket.meter(self._app, dispatch.resume_session_id)
        if not (general := await meter.room()):
            return None
        self.rooms = {"": general}
        for provider in Models(self._app).providers:
            try:
                room = await meter.room(provider)
            except LimitReached as spent:
                if provider == (dispatch.preferred_model or "").partition(":")[0]:
                    raise
                room = Cap(spent.account or "", 0, f"on {provider}", provider=provider)
            if room and room.provider:
                self.rooms[provider] = room
        budgets = {name: Budget(micros=room.micros or 0, chosen=room.chosen) for name, room in self.rooms.items()}
        return budgets.pop("").model_copy(update={"providers": budgets})

    async def _take_up(self, ticket: Ticket, *, wanted: bool) -> Result | None:
        """A task from before a crash. It is followed if it is still the one wanted, and otherwise ended first."""
        with self._app.lease(f"ticket {ticket.task}", held=f"Another process is at work in {ticket.folder}."):
            if ticket.state:
                with confined(self._app, Path(ticket.folder)) as clone:
                    if await clone.state() != ticket.state:
                        ticket.state, ticket.digest, wanted = (
                            None,
                            "",
                            False,
                        )  # Its result must never be taken for this work.
            with suppress(RetryLater):
                found = await (self._line.result(ticket.task) if wanted else self._line.kill(ticket.task))
                if not found or found.ok is not None:
                    await self._absorb(ticket, found)
                    return found if wanted else None
            if ticket.lost:
                return None
            result = await self._follow(ticket, None, kill=not wanted)
            return result if wanted else None

    async def _send_code(self, ticket: Ticket, repo: str, litter: Sequence[str]) -> Code:
        who = await self._app.git().identity()
        with confined(self._app, Path(ticket.folder)) as clone:
            state, branch = await clone.state(), await clone.git("branch", "--show-current")
            offer = {"repo": repo, "commits": (await clone.git("rev-list", f"--max-count={_OFFERED}", "HEAD")).split()}
            reply = await self._line.request("POST", "code/offer", json=offer, repeatable=True)
            known = set(reply.parse(dict[str, list[str]]).get("known", ()))
            snapshot, bundle = await clone.pack(state, [commit for commit in offer["commits"] if commit in known])
        await self._line.request("PUT", f"code/{snapshot}", query={"repo": repo}, content=bundle)
        ticket.state, name, email = state, who["GIT_AUTHOR_NAME"], who["GIT_AUTHOR_EMAIL"]
        return Code(repo=repo, snapshot=snapshot, branch=branch or "work", litter=tuple(litter), name=name, email=email)

    async def _follow(self, ticket: Ticket, dispatch: Dispatch | None, *, kill: bool = False) -> Result:
        heard = time.monotonic()
        try:
            while time.monotonic() < heard + self._heartbeat_s:
                try:
                    async with asyncio.timeout(_POLL_S + self._heartbeat_s / 2):
                        if dispatch:
                            await self._submit(ticket, dispatch)
                            dispatch = None
                        result = await (
                            self._line.kill(ticket.task) if kill else self._line.result(ticket.task, _POLL_S)
                        )
                    await self._absorb(ticket, result)
                except (RetryLater, TimeoutError):
                    await asyncio.sleep(1)
                    continue
                if not result:
                    raise RetryLater(f"{self._where} has lost the task. What it had reported is kept.")
                if result.ok is not None:
                    return result
                heard = time.monotonic()
        except asyncio.CancelledError:
            with suppress(DeileError, TimeoutError):
                async with asyncio.timeout(_FAREWELL_S):
                    await self._absorb(ticket, await self._line.kill(ticket.task))
            raise
        # The requests may have arrived and only the replies not. After this much silence, it has stopped for sure.
        self._listener(Notice(f"{self._where} does not answer. Waiting until its task must have stopped."))
        await asyncio.sleep(self._heartbeat_s + 2 * _POLL_S)
        ticket.lost = True
        await ticket.save(self._app)
        raise ProviderError("unreachable", f"{self._where} stopped answering. What it had reported is kept.")

    async def _submit(self, ticket: Ticket, dispatch: Dispatch) -> None:
        fields = dispatch.model_dump(mode="json", exclude_none=True)
        try:
            reply = await self._line.request("POST", "dispatch", json=fields, repeatable=True, expect=[409, 503])
            if reply.status == 409 or b"SHUTTING_DOWN" in reply.content:
                raise ProviderError("unavailable", f"{self._where} is busy. {said(reply)}", retry_after=0)
        except (ProviderError, UsageError):
            await ticket.close(self._app)
            raise
        if reply.status == 503:
            raise RetryLater(reply.message)

    async def _absorb(self, ticket: Ticket, result: Result | None) -> None:
        """Take in its costs, its session and its commits. Once it has ended, that is the last of the ticket."""
        if result:
            await ticket.book(self._app, result)
            self._show(result)
            if result.session_id != self._session and result.session_id and self._task and self._task.started:
                await self._task.started(result.session_id)
            self._session = result.session_id
            if ticket.state and result.head and (result.head != ticket.state[0] or result.ok is not None):
                await self._fetch(ticket, ended=result.ok is not None)
        if not result or result.ok is not None:
            await ticket.close(self._app)

    async def _fetch(self, ticket: Ticket, *, ended: bool) -> None:
        # While it works, its files can change under the packing. The next look tries again.
        reply = await self._line.request("GET", f"dispatches/{ticket.task}/bundle", expect=[] if ended else [400, 404])
        if reply.status == 200:
            with confined(self._app, Path(ticket.folder)) as clone:
                await clone.unpack(reply.content)
                ticket.state = await clone.state()
            await ticket.save(self._app)

    def _show(self, result: Result) -> None:
        for line in result.progress_lines[max(0, len(result.progress_lines) - result.progress_count + self._shown) :]:
            name, _, caption = line.partition(" ")
            self._listener(ToolStarted("", name, caption))
            self._listener(ToolFinished("", name, True, ""))
        self._shown = result.progress_count


def _channel(subject: str, folder: Path) -> str:
    return f"{subject[-200:]} {hashlib.sha256(bytes(folder)).hexdigest()[:12]}".encode(errors="replace").decode()
