"""The caller's note of each task that it has sent, kept until the task's last cost is in the ledger."""

import re
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from deile.api import App, Cap, DeileError, Http, HttpResponse, LeaseHeld, Meter, RetryLater, UsageError
from deile.hookspecs import Stage
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.wire import Result

_TIMEOUT_S, _RETRY_S = 300, 0.25
_UNCLAIMED_S = 86_400


class Line(Http):
    """To one server."""

    body_bytes = wire.BUNDLE_BYTES

    def __init__(self, app: App, kind: str, endpoint: str) -> None:
        if not endpoint.startswith(("http://", "https://")):
            raise UsageError(f"A worker's endpoint starts with http:// or https://, and '{endpoint}' does not.")
        self.kind, self._token, self._telemetry = kind, wire.token(app.settings, kind), app.telemetry
        url, _, self._name = endpoint.partition("#")
        super().__init__(f"{url.rstrip('/')}/v1", timeout_s=_TIMEOUT_S, retry_delay_s=_RETRY_S)

    async def headers(self) -> dict[str, str]:
        more = {"traceparent": self._telemetry.traceparent(), wire.SERVER: self._name}
        return {"Authorization": f"Bearer {self._token}"} | {name: value for name, value in more.items() if value}

    def error(self, method: str, response: HttpResponse) -> DeileError:
        if response.status == 401:
            return UsageError(f"{self.base} rejected DEILE_WORKER_BEARER_TOKEN. Give both sides the same one.")
        return UsageError(f"{self.base} refused: {said(response)} (HTTP {response.status})")

    async def result(self, task: str, wait_s: int = 0) -> Result | None:
        reply = await self.request("GET", f"result/{task}", query={"wait": wait_s}, expect=[404])
        return self._known(reply)

    async def kill(self, task: str) -> Result | None:
        reply = await self.request("POST", f"sessions/{task}/kill", expect=[404], repeatable=True)
        return self._known(reply)

    def _known(self, reply: HttpResponse) -> Result | None:
        """Only the server's own word that a task is gone lets its costs go. A gateway says 404 while it is away."""
        if reply.status == 404 and not re.search(rb'"error_code":\s*"NOT_FOUND"', reply.content):
            raise RetryLater(f"{self.base} answers 404, and not as a worker's server does.")
        return reply.parse(Result) if reply.status == 200 else None


def said(response: HttpResponse) -> str:
    with suppress(DeileError):
        error = response.parse(dict[str, object]).get("error")
        return str(error.get("message") if isinstance(error, dict) else error)[:400]
    return response.message


class Ticket(BaseModel):
    task: str
    worker: str
    endpoint: str
    folder: str
    digest: str
    """Of what was asked, so that a caller that has crashed knows its task again."""
    session: str | None = None
    """The one that pays, if that is not the worker's own."""
    subject: str = ""
    stage: Stage | None = None
    caps: tuple[Cap, ...] = ()
    state: tuple[str, str] | None = None
    """HEAD and work tree, as the folder was left. If they differ, someone else has worked there since."""
    booked: int = 0
    lost: bool = False
    """It is known to run no more, but what it did is not."""
    at: float = Field(default_factory=time.time)

    def held_by(self, worker: str, endpoint: str) -> bool:
        """A server with a name is the same one at any address."""
        return (self.worker, self.endpoint.rpartition("#")[2]) == (worker, endpoint.rpartition("#")[2])

    async def save(self, app: App) -> None:
        await app.store.query("INSERT OR REPLACE INTO fleet_tickets VALUES (?, ?)", self.task, self.model_dump_json())

    async def close(self, app: App) -> None:
        await app.store.query("DELETE FROM fleet_tickets WHERE task = ?", self.task)

    def meter(self, app: App, session: str | None) -> Meter:
        return Meter(
            app, lambda _: None, self.session or session or self.task, self.subject or self.stage, self.stage, self.caps
        )

    async def book(self, app: App, result: Result) -> None:
        """The count moves with the charges, so each lands once, whoever reads the result and however often."""
        if len(result.charges) > self.booked:
            async with app.store.transaction():
                stored = next((one for one in await tickets(app) if one.task == self.task), None)
                for charge in result.charges[stored.booked :] if stored else ():
                    await self.meter(app, result.session_id).book(charge)
                self.booked = max(len(result.charges), stored.booked if stored else 0)
                if stored:
                    await self.save(app)


async def tickets(app: App) -> list[Ticket]:
    return [Ticket.model_validate_json(data) for (data,) in await app.store.query("SELECT data FROM fleet_tickets")]


async def harvest(app: App, line: Line, endpoint: str, *, but: str | None = None) -> bool:
    """Book the tasks that nobody is following. One stays open while its caller may come back for its work.

    False if the server refused to tell of some.
    """
    whole = True
    for ticket in await tickets(app):
        if ticket.held_by(line.kind, endpoint) and ticket.folder != but:
            with suppress(LeaseHeld), app.lease(f"ticket {ticket.task}", held=""):
                try:
                    result = await line.result(ticket.task)
                except UsageError as error:  # One that the server will not speak of must not hold up the others.
                    app.out.warn(f"The costs of the task {ticket.task} cannot be fetched. {error}")
                    whole = False
                    continue
                if result:
                    await ticket.book(app, result)
                unclaimed = (
                    not (ticket.folder and Path(ticket.folder).is_dir()) or ticket.at < time.time() - _UNCLAIMED_S
                )
                if unclaimed and not (result and result.ok is None):
                    await ticket.close(app)
    return whole
