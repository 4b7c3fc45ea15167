"""The inbox in the daemon: its routes, and the digests."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import BaseModel

from deile.api import Companion, NotFound, Refusal, json_route
from deile_plugin_inbox import digest, queue

if TYPE_CHECKING:
    from starlette.routing import BaseRoute

_RETRY_S = 300


class _Answer(BaseModel):
    text: str


class Clerk(Companion):
    _next = 0.0

    def routes(self) -> Sequence["BaseRoute"]:
        return [
            json_route("/v1/inbox", self._list, self.app.redact),
            json_route("/v1/inbox/{name}/answer", self._answer, self.app.redact, body=_Answer, acts=True),
        ]

    async def tick(self) -> None:
        if time.monotonic() >= self._next and digest.has_notifier(self.app):
            self._next = time.monotonic() + _RETRY_S
            await digest.send_if_due(self.app)
            self._next = 0

    async def _list(self) -> object:
        return {"asks": [*map(queue.as_data, await queue.waiting(self.app))]}

    async def _answer(self, given: _Answer, name: str) -> object:
        try:
            return {"text": await queue.answer(self.app, name, given.text)}
        except NotFound as error:
            raise Refusal(404, "NOT_FOUND", str(error)) from None
