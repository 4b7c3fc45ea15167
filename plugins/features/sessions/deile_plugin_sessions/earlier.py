"""Taking over the earlier DEILE's `sessions/*/history.json`, each once. The files are only read."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, ValidationError

from deile.api import App, AssistantMessage, Message, Sessions, UserMessage
from deile_plugin_sessions.records import Imported, Named

_LARGEST = 100_000_000


class _Line(BaseModel, defer_build=True):
    role: str
    content: str | None = Field(validation_alias=AliasChoices("content", "text"))


class _Wrapped(BaseModel, defer_build=True):
    history: list[_Line] = Field(validation_alias=AliasChoices("history", "messages", "conversation_history"))


async def import_earlier_sessions(app: App) -> None:
    if not (files := sorted(app.home.glob("sessions/*/history.json"))):
        return
    async with app.store.transaction():
        done = {entry.record.folder for entry in await app.ledger.read(Imported)}
        waiting, count = [path for path in files if app.redact.within(path.parent.name) not in done], 0
        names = _names(app.home / "conversation_names.json") if waiting else {}
        for path in waiting:
            try:
                messages = _read(path)
            except (OSError, ValueError) as error:
                app.out.warn(f"{path} was not imported: {_reason(error)}. Mend it, or move it away.")
                continue
            session = await Sessions(app).create(None, messages, datetime.fromtimestamp(path.stat().st_mtime, UTC))
            await app.ledger.append(Imported(folder=path.parent.name), session=session)
            if isinstance(name := names.get(path.parent.name), str):
                await app.ledger.append(Named(name=name), session=session)
            count += 1
    if count:
        app.out.progress(f"Imported {count} of the earlier DEILE's sessions. Their files are left as they were.")


def _read(path: Path) -> list[Message]:
    if path.stat().st_size > _LARGEST:
        raise ValueError("it is over 100 MB")
    parsed = TypeAdapter[list[_Line] | _Wrapped](list[_Line] | _Wrapped).validate_json(path.read_text("utf-8-sig"))
    return [
        UserMessage(line.content) if line.role.lower() == "user" else AssistantMessage(line.content)
        for line in (parsed if isinstance(parsed, list) else parsed.history)
        if line.role.lower() in ("user", "assistant") and line.content and line.content.strip()
    ]


def _reason(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    fault = max(error.errors(), key=lambda fault: len(fault["loc"]))  # Of the two shapes, the one that fits further.
    place = [f"message {step + 1}" if isinstance(step, int) else step for step in fault["loc"][1:]]
    return ", ".join([*place, fault["msg"]])


def _names(path: Path) -> dict[str, object]:
    with suppress(OSError, ValueError):
        return TypeAdapter(dict[str, object]).validate_json(path.read_text("utf-8-sig"))
    return {}
