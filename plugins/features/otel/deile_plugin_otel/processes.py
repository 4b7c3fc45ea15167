"""What `deile ps` lists. Each process publishes its state in a `ProcessFile`, and answers on a socket."""

import asyncio
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from deile.internal import Attributes, LeaseHeld, Project, Role, Runtime
from deile_plugin_otel import RUNTIME_DIR
from deile_plugin_otel.metrics import MetricTotals
from deile_support.process_file import ProcessFile, replace_json

_HEARTBEAT_S = 2
_STATE_FILE_PATTERN = "*-" + "[0-9a-f]" * 8 + ".json"
_REGISTRY_FIELDS = ("instance_id", "pid", "role", "started_at", "endpoint", "state_file")


def running_processes(project: Project) -> list[dict[str, Any]]:
    """The state of each running process, oldest first. The files of dead processes are removed."""
    states = []
    for path in _runtime_directory(project).glob(_STATE_FILE_PATTERN):
        state_file = _state_file(project.runtime, path)
        with suppress(OSError, ValueError):
            if state := state_file.read():
                states.append(state)
            else:
                state_file.remove_if_ended(_socket_path(state_file))
    return sorted(states, key=lambda state: state["started_at"])


class ThisProcess:
    """Tracks what this process is doing and, after `start`, publishes it."""

    def __init__(self, project: Project, totals: MetricTotals) -> None:
        self.role: Role = "other"
        self._project = project
        self._totals = totals
        self._cleanup = AsyncExitStack()
        self._state_file = _state_file(project.runtime, Path())  # A placeholder until `start`.
        self._started = False
        self._endpoint: str | None = None
        self._started_at = _now()
        self._phase = "starting"
        self._actions: dict[int, dict[str, object]] = {}
        self._session_id: object = None

    async def start(self, role: Role) -> None:
        if self._started:
            return
        self._started = True
        self.role = role
        path = _runtime_directory(self._project) / f"{role}-{secrets.token_hex(4)}.json"
        self._state_file = _state_file(self._project.runtime, path)
        socket_path = _socket_path(self._state_file)
        self._cleanup.push_async_callback(self._rewrite_registry)
        await self._cleanup.enter_async_context(self._state_file.register(self._state()))
        self._cleanup.callback(self._state_file.remove, socket_path)
        with suppress(OSError):  # The path of a socket is limited to about 100 bytes.
            server = await asyncio.start_unix_server(self._serve_request, socket_path, limit=100)
            self._cleanup.callback(server.close)
            socket_path.chmod(0o600)
            self._endpoint = f"unix://{socket_path}"
        self._write_state()
        await self._rewrite_registry()
        self._phase = "idle"
        heartbeat = asyncio.create_task(self._heartbeat())
        self._cleanup.callback(heartbeat.cancel)

    async def stop(self) -> None:
        self._phase = "shutting_down"
        with suppress(OSError):
            await self._cleanup.aclose()

    @contextmanager
    def track_action(self, span_name: str, span: Attributes) -> Iterator[None]:
        """Show a model call, a tool call or a dispatch as the current action while the block lasts."""
        self._session_id = span.get("gen_ai.conversation.id", self._session_id)
        tool = span.get("gen_ai.tool.name")
        model = span.get("gen_ai.request.model")
        if tool or model or span_name == "deile.dispatch":
            self._actions[id(span)] = {
                "kind": "llm_call" if model else "tool_execution",
                "started_at": _now(),
                "detail": tool or model or "dispatch",
                "session_id": self._session_id,
                "model": model,
            }
        try:
            yield
        finally:
            self._actions.pop(id(span), None)

    def _current_action(self) -> dict[str, object] | None:
        if self._actions:
            return list(self._actions.values())[-1]
        if self._phase == "idle":
            return None
        return {"kind": self._phase, "started_at": self._started_at, "detail": "", "session_id": None, "model": None}

    def _state(self) -> dict[str, object]:
        totals = self._totals
        stats = {
            "tokens_in": totals.total("deile.tokens.total", direction="in"),
            "tokens_out": totals.total("deile.tokens.total", direction="out"),
            "cost_usd": round(totals.total("deile.cost.usd.total"), 6),
            "turns": totals.count("deile.turn.duration_ms"),
            "tool_calls": totals.count("deile.tool.duration_ms"),
            "errors": totals.total("deile.errors.total"),
        }
        state = {
            "schema_version": 1,
            "instance_id": self._state_file.path.stem,
            "pid": os.getpid(),
            "role": self.role,
            "started_at": self._started_at,
            "last_heartbeat_at": _now(),
            "current_action": self._current_action(),
            "stats": stats,
            "endpoint": self._endpoint,
            "state_file": str(self._state_file.path),
            "project": str(self._project.root),
        }
        redacted: dict[str, object] = self._project.runtime.redact.within(state)
        return redacted

    def _write_state(self) -> None:
        self._state_file.write(self._state())

    async def _heartbeat(self) -> None:
        """Rewrite the state file regularly. This runs on the event loop, so it stops if the loop is blocked."""
        while True:
            with suppress(OSError):
                self._write_state()
            await asyncio.sleep(_HEARTBEAT_S)

    async def _rewrite_registry(self) -> None:
        """Rewrite `registry.json`, which lists the running processes."""
        project = self._project
        # Give up after a second: a suspended process that holds the lease must not block all the others.
        for _ in range(200):
            with suppress(LeaseHeld), project.runtime.lease("registry", held=""):
                entries = [{field: state[field] for field in _REGISTRY_FIELDS} for state in running_processes(project)]
                replace_json(_runtime_directory(project) / "registry.json", {"schema_version": 1, "instances": entries})
                return
            await asyncio.sleep(0.005)

    async def _serve_request(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError):
            request = await asyncio.wait_for(reader.readline(), 10)
            match request.strip().upper():
                case b"STATUS":
                    reply = json.dumps(self._state())
                case b"METRICS":
                    reply = self._totals.prometheus_text(self.role, {}).rstrip("\n")
                case b"FLUSH":
                    self._write_state()
                    reply = "OK"
                case _:
                    reply = "ERROR Send STATUS, METRICS or FLUSH."
            writer.write(f"{reply}\n".encode())
            await writer.drain()
        writer.close()


def _runtime_directory(project: Project) -> Path:
    return Path(project.settings[RUNTIME_DIR] or project.runtime.home / "run").expanduser().absolute()


def _state_file(runtime: Runtime, path: Path) -> ProcessFile:
    return ProcessFile(runtime, path, f"instance {path.stem}")


def _socket_path(state_file: ProcessFile) -> Path:
    return state_file.path.with_suffix(".sock")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
