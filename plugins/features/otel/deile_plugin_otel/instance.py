"""A running process as others see it: its state file, its socket, and its entry in the registry."""

import asyncio
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from deile.api import App, Attributes, LeaseHeld, Role
from deile_plugin_otel import RUNTIME
from deile_plugin_otel.metrics import Tally

_BEAT_S = 2
_ENTRY = ("instance_id", "pid", "role", "started_at", "endpoint", "state_file")


def folder_of(app: App) -> Path:
    return Path(app.settings[RUNTIME] or app.home / "run").expanduser().absolute()


def living(app: App) -> list[dict[str, Any]]:
    """Their states, oldest first. A lease tells who lives, and what the others have left is removed."""
    states = []
    for file in folder_of(app).glob(f"*-{'[0-9a-f]' * 8}.json"):
        with suppress(OSError, ValueError):
            try:
                with app.lease(f"instance {file.stem}", held=""):
                    _remove(file)
            except LeaseHeld:
                states.append(json.loads(file.read_bytes()))
    return sorted(states, key=lambda state: state["started_at"])


class Instance:
    def __init__(self, app: App, tally: Tally) -> None:
        self.role: Role = "other"
        self._app, self._tally, self._exits = app, tally, AsyncExitStack()
        self._file: Path | None = None
        self._endpoint: str | None = None
        self._began, self._phase = _now(), "starting"
        self._actions: dict[int, dict[str, object]] = {}
        self._session: object = None

    async def start(self, role: Role) -> None:
        if self._file:
            return
        file = self._file = folder_of(self._app) / f"{role}-{secrets.token_hex(4)}.json"
        self.role = role
        file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._exits.push_async_callback(self._register)
        self._exits.enter_context(self._app.lease(f"instance {file.stem}", held=""))
        self._exits.callback(_remove, file)
        with suppress(OSError):  # A socket's path has a limit of about 100 bytes.
            server = await asyncio.start_unix_server(self._answer, path := file.with_suffix(".sock"), limit=100)
            self._exits.callback(server.close)
            path.chmod(0o600)
            self._endpoint = f"unix://{path}"
        self._flush()
        await self._register()
        self._phase = "idle"
        self._exits.callback(asyncio.create_task(self._beat()).cancel)

    async def stop(self) -> None:
        self._phase = "shutting_down"
        with suppress(OSError):
            await self._exits.aclose()

    @contextmanager
    def doing(self, name: str, span: Attributes) -> Iterator[None]:
        self._session = span.get("gen_ai.conversation.id", self._session)
        tool, model = span.get("gen_ai.tool.name"), span.get("gen_ai.request.model")
        if tool or model or name == "deile.dispatch":
            kind = "llm_call" if model else "tool_execution"
            action = {"kind": kind, "started_at": _now(), "detail": tool or model or "dispatch"}
            self._actions[id(span)] = {**action, "session_id": self._session, "model": model}
        try:
            yield
        finally:
            self._actions.pop(id(span), None)

    def _state(self) -> dict[str, object]:
        assert self._file
        total = self._tally.total
        at_rest = {"kind": self._phase, "started_at": self._began, "detail": "", "session_id": None, "model": None}
        stats = {
            "tokens_in": total("deile.tokens.total", direction="in"),
            "tokens_out": total("deile.tokens.total", direction="out"),
            "cost_usd": round(total("deile.cost.usd.total"), 6),
            "turns": total("deile.turn.duration_ms", count=True),
            "tool_calls": total("deile.tool.duration_ms", count=True),
            "errors": total("deile.errors.total"),
        }
        return {
            "schema_version": 1,
            "instance_id": self._file.stem,
            "pid": os.getpid(),
            "role": self.role,
            "started_at": self._began,
            "last_heartbeat_at": _now(),
            "current_action": next(reversed(self._actions.values()), None if self._phase == "idle" else at_rest),
            "stats": stats,
            "endpoint": self._endpoint,
            "state_file": str(self._file),
            "project": str(self._app.project),
        }

    def _flush(self) -> None:
        assert self._file
        _write(self._file, self._app.redact.within(self._state()))

    async def _beat(self) -> None:
        """On the event loop, so that a process which is stuck shows as one."""
        while True:
            with suppress(OSError):
                self._flush()
            await asyncio.sleep(_BEAT_S)

    async def _register(self) -> None:
        for _ in range(200):  # A process that was suspended with the lease must not hold up all others.
            with suppress(LeaseHeld), self._app.lease("registry", held=""):
                entries = [{key: state[key] for key in _ENTRY} for state in living(self._app)]
                return _write(folder_of(self._app) / "registry.json", {"schema_version": 1, "instances": entries})
            await asyncio.sleep(0.005)
        return None

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError):
            match (await asyncio.wait_for(reader.readline(), 10)).strip().upper():
                case b"STATUS":
                    answer = json.dumps(self._app.redact.within(self._state()))
                case b"METRICS":
                    answer = self._tally.text(self.role, {}).rstrip("\n")
                case b"FLUSH":
                    self._flush()
                    answer = "OK"
                case _:
                    answer = "ERROR Send STATUS, METRICS or FLUSH."
            writer.write(f"{answer}\n".encode())
            await writer.drain()
        writer.close()


def _write(file: Path, data: object) -> None:
    """Whole or not at all, but not synced: after a crash of the machine it means nothing."""
    (draft := file.with_suffix(".tmp")).write_text(json.dumps(data), "utf-8")
    draft.replace(file)


def _remove(file: Path) -> None:
    for ending in (".json", ".sock", ".tmp"):
        file.with_suffix(ending).unlink(missing_ok=True)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
