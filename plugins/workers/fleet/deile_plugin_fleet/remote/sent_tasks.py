"""The caller's record of each task that it sent to a server. It is kept until all of the task's costs are recorded."""

import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from deile.api import App, Cap, Models, UsageError
from deile.hookspecs import Stage
from deile.internal import LeaseHeld, Meter, Store
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.connection import Connection
from deile_plugin_fleet.remote.wire import TaskState

ANY_PROVIDER = ""
_ABANDONED_AFTER_S = 86_400


class SentTask(BaseModel):
    """Stored as JSON in the table `fleet_tickets`. The keys, which are the aliases where given, must not change."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    task: str
    """The task's id on the server."""
    worker: str
    endpoint: str
    directory: str = Field(validation_alias="folder", serialization_alias="folder")
    """The local clone, or an empty string for a task without code."""
    digest: str
    """A hash of the request, by which a restarted caller recognises the same task."""
    session: str | None = None
    """The session that is charged, if it is not the worker's own."""
    subject: str = ""
    stage: Stage | None = None
    caps: tuple[Cap, ...] = ()
    clone_state: tuple[str, str] | None = Field(default=None, validation_alias="state", serialization_alias="state")
    """The local clone's HEAD and tree when it was last synchronised. If they differ now, someone else changed it."""
    charges_recorded: int = Field(default=0, validation_alias="booked", serialization_alias="booked")
    """How many of the task's charges are in the local ledger."""
    granted: dict[str, int] = {}
    """By provider, all the micro-dollars that the task has been granted. What it may still spend of them is held."""
    last_answered: int = 0
    """The number of the last `GrantRequest` that `granted` includes."""
    may_have_spent: bool = False
    """Whether the server is known to have had the task, and money for it."""
    lost: bool = False
    """The server stopped answering. The task has certainly stopped, but its final state is unknown."""
    at: float = Field(default_factory=time.time)

    def was_sent_over(self, connection: Connection) -> bool:
        """Whether this task went to the connection's server. A named server (`URL#NAME`) can change its address."""
        same_server = self.endpoint.rpartition("#")[2] == connection.endpoint.rpartition("#")[2]
        return same_server and self.worker == connection.worker

    async def save(self, store: Store) -> None:
        await store.query("INSERT OR REPLACE INTO fleet_tickets VALUES (?, ?)", self.task, self.model_dump_json())

    async def delete(self, app: App) -> None:
        """Forget the task. If its server lost it before reporting all costs, what is still held counts as spent."""
        accounts = app.runtime.accounts
        async with app.store.transaction():
            for hold in await accounts.holds():
                if not hold.id.startswith(wire.account(self.task)):
                    continue
                if self.may_have_spent:
                    await accounts.settle(hold, hold.worst)
                else:
                    await accounts.release(hold.id)
            await app.store.query("DELETE FROM fleet_tickets WHERE task = ?", self.task)

    async def update_holds(self, app: App, state: TaskState) -> None:
        """Hold what the task may still spend of its grants. The charges in `state` must be in the ledger."""
        meter = self.meter(app, state.session_id)
        for provider, granted in self.granted.items():
            charged = sum(charge.micros or 0 for charge in state.charges if provider in (ANY_PROVIDER, charge.provider))
            unspent = granted - state.returned.get(provider, 0) - charged if state.ok is None else 0
            providers = list(Models(app).providers) if provider == ANY_PROVIDER else [provider]
            await meter.set_aside(wire.account(self.task, provider), wire.task_lease(self.task), providers, unspent)

    def meter(self, app: App, worker_session: str | None) -> Meter:
        session = self.session or worker_session or self.task
        return Meter(app, lambda _: None, session, self.subject or self.stage, self.stage, self.caps)

    async def record_charges(self, app: App, state: TaskState) -> None:
        """Add the task's new charges to the ledger, and hold that much less.

        The count is saved in the same transaction, so each charge is recorded once, however many processes poll.
        """
        has_news = len(state.charges) > self.charges_recorded or state.ok is not None
        if not has_news:
            return
        async with app.store.transaction():
            stored = next((sent for sent in await load_sent_tasks(app.store) if sent.task == self.task), None)
            if stored is None:  # Another process has recorded everything and deleted the row.
                self.charges_recorded = len(state.charges)
                return
            for charge in state.charges[stored.charges_recorded :]:
                await self.meter(app, state.session_id).record(charge)
            self.charges_recorded = max(len(state.charges), stored.charges_recorded)
            await self.update_holds(app, state)
            await self.save(app.store)


async def load_sent_tasks(store: Store) -> list[SentTask]:
    return [SentTask.model_validate_json(data) for (data,) in await store.query("SELECT data FROM fleet_tickets")]


async def collect_costs(app: App, connection: Connection, *, skip_directory: str | None = None) -> bool:
    """Record the costs of this server's tasks that no process is polling. Return False if the server withheld some."""
    complete = True
    for sent in await load_sent_tasks(app.store):
        if not sent.was_sent_over(connection) or sent.directory == skip_directory:
            continue
        with suppress(LeaseHeld), app.lease(wire.task_lease(sent.task), held=""):
            try:
                state = await connection.poll(sent.task)
            except UsageError as error:  # One refusal must not block the other tasks.
                app.out.warn(f"The costs of the task {sent.task} cannot be fetched. {error}")
                complete = False
                continue
            if state:
                await sent.record_charges(app, state)
            still_running = state is not None and state.ok is None
            if _is_abandoned(sent) and not still_running:
                await sent.delete(app)
    return complete


def _is_abandoned(sent: SentTask) -> bool:
    """Whether no caller will come back for the task's changes."""
    clone_exists = bool(sent.directory) and Path(sent.directory).is_dir()
    return not clone_exists or sent.at < time.time() - _ABANDONED_AFTER_S
