"""Sends one task to a worker's server and polls it to its end.

Commits and costs are fetched while the task runs, so they are not lost if the server goes down.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from deile.api import (
    App,
    DeileError,
    Listener,
    Notice,
    ProviderError,
    RetryLater,
    Task,
    ToolFinished,
    ToolStarted,
    UsageError,
)
from deile_plugin_fleet import config
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.budget import TaskBudget
from deile_plugin_fleet.remote.bundles import open_clone
from deile_plugin_fleet.remote.connection import Connection, error_message
from deile_plugin_fleet.remote.sent_tasks import SentTask, collect_costs, load_sent_tasks
from deile_plugin_fleet.remote.wire import Code, Dispatch, TaskState

_OFFERED_COMMITS = 500
_POLL_S = 2
_KILL_TIMEOUT_S = 10


class RemoteCall:
    """One task on a worker's server, as the caller sees it. `run` carries it out."""

    def __init__(self, app: App, connection: Connection, task: Task | None, listener: Listener) -> None:
        self._app = app
        self._connection = connection
        self._task = task
        self._listener = listener
        self._server = f"{connection.worker} at {connection.endpoint}"
        self._heartbeat_s = app.settings[config.HEARTBEAT]
        self._session: str | None = None
        self._lines_shown = 0
        self.budget = TaskBudget(app)

    async def run(self, sent: SentTask, dispatch: Dispatch, repo: str, generated: Sequence[str] = ()) -> TaskState:
        """Run the task, unless an identical one from before a crash has succeeded."""
        for earlier in await load_sent_tasks(self._app.store):
            if sent.directory and earlier.directory == sent.directory and earlier.was_sent_over(self._connection):
                state = await self._recover(earlier, same_request=earlier.digest == sent.digest)
                if state and state.ok:
                    return state
                if self._session and dispatch.fresh_above is not None:
                    dispatch = dispatch.model_copy(update={"resume_session_id": self._session})
        try:
            await collect_costs(self._app, self._connection, skip_directory=sent.directory or None)
            code = await self._upload_code(sent, repo, generated) if repo else None
        except RetryLater as error:
            raise ProviderError("unreachable", f"{self._server} cannot be reached. {error}", retry_after=0) from error
        with self._app.lease(wire.task_lease(sent.task), held=""):
            budget = None
            if dispatch.trial:
                await sent.save(self._app.store)
            else:  # The budget is worked out last, when the costs of all earlier tasks are in the ledger.
                budget = await self.budget.open(sent, dispatch)
            # The server is never asked to wait: the result is polled, which is safe to repeat.
            fields = {"task_id": sent.task, "code": code, "budget": budget, "wait_for_result": False}
            request = dispatch.model_copy(update=fields)
            if dispatch.wait_for_result:
                request.heartbeat_s = self._heartbeat_s
                return await self._poll_until_finished(sent, request)
            await self._submit(sent, request)
            sent.may_have_spent = True
            await sent.save(self._app.store)
            return TaskState(task_id=sent.task)

    async def _recover(self, sent: SentTask, *, same_request: bool) -> TaskState | None:
        """Deal with a task from before a crash: wait for its result if that is still usable, and otherwise kill it."""
        usable = same_request
        with self._app.lease(wire.task_lease(sent.task), held=f"Another process is working in {sent.directory}."):
            if sent.clone_state:
                with open_clone(self._app, Path(sent.directory)) as clone:
                    local_clone_changed = await clone.state() != sent.clone_state
                if local_clone_changed:
                    # The task ran on other code. Clearing these keeps its result from ever being applied or reused.
                    sent.clone_state = None
                    sent.digest = ""
                    usable = False
            with suppress(RetryLater):
                state = await (self._connection.poll(sent.task) if usable else self._connection.kill(sent.task))
                if not state or state.ok is not None:
                    await self._apply_update(sent, state)
                    return state if usable else None
            if sent.lost:
                return None
            state = await self._poll_until_finished(sent, None, kill=not usable)
            return state if usable else None

    async def _upload_code(self, sent: SentTask, repo: str, generated: Sequence[str]) -> Code:
        """Ask the server which commits it has, and send the rest as a bundle."""
        identity = await self._app.git().identity()
        with open_clone(self._app, Path(sent.directory)) as clone:
            clone_state = await clone.state()
            branch = await clone.git("branch", "--show-current")
            commits = (await clone.git("rev-list", f"--max-count={_OFFERED_COMMITS}", "HEAD")).split()
            offer = {"repo": repo, "commits": commits}
            response = await self._connection.request("POST", "code/offer", json=offer, repeatable=True)
            known = set(response.parse(dict[str, list[str]]).get("known", ()))
            snapshot, bundle = await clone.pack(clone_state, [commit for commit in commits if commit in known])
        await self._connection.request("PUT", f"code/{snapshot}", query={"repo": repo}, content=bundle)
        sent.clone_state = clone_state
        return Code(
            repo=repo,
            snapshot=snapshot,
            branch=branch or "work",
            litter=tuple(generated),
            name=identity["GIT_AUTHOR_NAME"],
            email=identity["GIT_AUTHOR_EMAIL"],
        )

    async def _poll_until_finished(self, sent: SentTask, unsent: Dispatch | None, *, kill: bool = False) -> TaskState:
        """Submit `unsent`, if given, then poll. With `kill`, each poll also asks the server to stop the task."""
        last_answer_at = time.monotonic()
        try:
            while time.monotonic() < last_answer_at + self._heartbeat_s:
                try:
                    async with asyncio.timeout(_POLL_S + self._heartbeat_s / 2):
                        if unsent:
                            await self._submit(sent, unsent)
                            unsent = None
                        if kill:
                            state = await self._connection.kill(sent.task)
                        else:
                            state = await self._connection.poll(sent.task, _POLL_S)
                    await self._apply_update(sent, state)
                except (RetryLater, TimeoutError):
                    await asyncio.sleep(1)
                    continue
                if not state:
                    raise RetryLater(f"{self._server} has lost the task. The commits and costs so far are kept.")
                if state.ok is not None:
                    return state
                last_answer_at = time.monotonic()
        except asyncio.CancelledError:
            with suppress(DeileError, TimeoutError):
                async with asyncio.timeout(_KILL_TIMEOUT_S):
                    await self._apply_update(sent, await self._connection.kill(sent.task))
            raise
        # The polls may have arrived even though no answer did. A heartbeat without polls is sure to stop the task.
        self._listener(Notice(f"{self._server} is not answering. Waiting for its task to time out."))
        await asyncio.sleep(self._heartbeat_s + 2 * _POLL_S)
        sent.lost = True
        await sent.save(self._app.store)
        raise ProviderError("unreachable", f"{self._server} stopped answering. The commits and costs so far are kept.")

    async def _submit(self, sent: SentTask, dispatch: Dispatch) -> None:
        body = dispatch.model_dump(mode="json", exclude_none=True)
        try:
            response = await self._connection.request("POST", "dispatch", json=body, repeatable=True, expect=[409, 503])
            if response.status == 409 or b"SHUTTING_DOWN" in response.content:
                raise ProviderError("unavailable", f"{self._server} is busy. {error_message(response)}", retry_after=0)
        except (ProviderError, UsageError):
            await sent.delete(self._app)  # The server rejected the task, so there are no costs to collect.
            raise
        if response.status == 503:
            raise RetryLater(response.message)

    async def _apply_update(self, sent: SentTask, state: TaskState | None) -> None:
        """Record the task's costs, session and commits, and grant it money. Forget it once it is over or unknown."""
        if state is None:
            await sent.delete(self._app)
            return
        finished = state.ok is not None
        await sent.record_charges(self._app, state)
        if state.grant_request and (grant := await self.budget.grant(sent, state, state.grant_request)):
            await self._connection.grant(sent.task, grant)
        self._show_progress(state)
        if state.session_id and state.session_id != self._session and self._task and self._task.started:
            await self._task.started(state.session_id)
        self._session = state.session_id
        if sent.clone_state and state.head:
            local_head, _ = sent.clone_state
            if finished or state.head != local_head:
                await self._download_code(sent, finished=finished)
        if finished:
            await sent.delete(self._app)

    async def _download_code(self, sent: SentTask, *, finished: bool) -> None:
        # While the task runs, packing can fail because its files change. The next poll tries again.
        tolerated = [] if finished else [400, 404]
        response = await self._connection.request("GET", f"dispatches/{sent.task}/bundle", expect=tolerated)
        if response.status == 200:
            with open_clone(self._app, Path(sent.directory)) as clone:
                await clone.unpack(response.content)
                sent.clone_state = await clone.state()
            await sent.save(self._app.store)

    def _show_progress(self, state: TaskState) -> None:
        new_lines = state.progress_count - self._lines_shown
        first_new = max(0, len(state.progress_lines) - new_lines)
        for line in state.progress_lines[first_new:]:
            name, _, caption = line.partition(" ")
            self._listener(ToolStarted("", name, caption))
            self._listener(ToolFinished("", name, True, ""))
        self._lines_shown = state.progress_count
