"""A scripted model behind a real HTTP server on loopback."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from deile._contracts.messages import Usage
from deile.testing._script import Fail, Say
from deile.testing._wires import WIRES
from deile.testing._wires.base import Asked, Json, Rejected


@dataclass(frozen=True)
class Received(Asked):
    """A request: as it was sent, and as `model`, `prompt`, `results`, `max_output`, `images` and `effort`."""

    path: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Json = field(default_factory=dict)
    billed: Usage | None = None
    """What the server counted for it. None if it was refused."""


Rule = Callable[[Received], Say | Fail | None]


class ModelServer:
    """`with ModelServer() as server: server.script(Say("hello"))`. A request gets the first unused step that fits."""

    def __init__(self) -> None:
        self.requests: list[Received] = []
        self.rejected: list[str] = []
        """Why requests were refused as malformed."""
        self._steps: list[Say | Fail | Rule] = []
        self._wires = [wire() for wire in WIRES]
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._http = _Http(self)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def script(self, *steps: Say | Fail | Rule) -> None:
        """A function is asked about every request that no earlier step takes, and passes with None."""
        with self._lock:
            self._steps += steps

    def __enter__(self) -> Self:
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def _serve(self, handler: _Handler, raw: bytes) -> None:
        path = handler.path.partition("?")[0]
        wire = next((wire for wire in self._wires if wire.serves(path)), None)
        if wire is None:
            handler.refuse(Fail(404), {"error": {"message": f"no route {path}"}})
            return
        with self._lock:
            try:
                body = json.loads(raw)
                asked = wire.read(path, body)
            except (Rejected, LookupError, TypeError, ValueError) as error:
                self.rejected.append(f"{type(error).__name__}: {error}")
                fail = Fail(400, str(error), "invalid_request_error")
                handler.refuse(fail, wire.error(fail))
                return
            headers = {name.lower(): value for name, value in handler.headers.items()}
            received = Received(**vars(asked), path=path, headers=headers, body=body)
            step, usage = self._take(received), Usage()
            if isinstance(step, Say):
                step, usage = _metered(step, asked, len(raw))
                first, rest = wire.stream(step, body, usage, len(self.requests))
            self.requests.append(replace(received, billed=usage if isinstance(step, Say) else None))
        if step.before:
            step.before()
        if isinstance(step, Fail):
            handler.refuse(step, wire.error(step))
            return
        ending = {"cut": [], "reset": [], "hang": [], "error": [wire.error_event()]}.get(step.fault or "", rest)
        handler.stream(wire.content_type, [*first, *ending], whole=step.fault not in ("reset", "hang"))
        if step.fault == "hang":
            self._closing.wait()

    def _take(self, asked: Received) -> Say | Fail:
        for index, step in enumerate(self._steps):
            if not isinstance(step, Say | Fail):
                if chosen := step(asked):
                    return chosen
            elif step.when in asked.prompt and step.model in ("", asked.model):
                if not step.repeat:
                    del self._steps[index]
                return step
        return Fail(400, f"The script has no step left for {asked.prompt[:60]!r}")


def _metered(say: Say, asked: Asked, size: int) -> tuple[Say, Usage]:
    written = len(say.text) + len(say.reasoning) + sum(len(call.arguments) for call in say.calls)
    usage = say.usage or Usage(size // 4, written // 4 + 1)
    if asked.max_output and usage.output_tokens > asked.max_output:
        return replace(say, fault="length"), replace(usage, output_tokens=asked.max_output)
    return say, usage


class _Http(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, owner: ModelServer) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.owner = owner


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Http

    def handle(self) -> None:
        with suppress(ConnectionError):  # Tests kill their clients.
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        if len(raw := self.rfile.read(length)) == length:
            self.server.owner._serve(self, raw)

    def refuse(self, fail: Fail, body: Json) -> None:
        data = json.dumps(body).encode()
        self._begin(fail.status, {"Content-Type": "application/json", "Content-Length": str(len(data)), **fail.headers})
        self.wfile.write(data)

    def stream(self, content_type: str, events: list[bytes], *, whole: bool) -> None:
        self._begin(200, {"Content-Type": content_type, "Transfer-Encoding": "chunked"})
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(event), event) for event in [*events, *[b""] * whole]))
        self.close_connection = not whole

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
