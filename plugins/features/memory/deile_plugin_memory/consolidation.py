"""Bringing the memory up to date: finished turns become episodes, and the earlier DEILE's preferences are taken in."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from deile.api import App, AssistantMessage, Sessions, StoredMessage, UsageError, UserMessage, one_line, read_text
from deile_plugin_memory.bank import Bank


async def consolidate(app: App, *, but: str | None = None) -> dict[str, int]:
    """It calls no model, and reads only the sessions that have grown. `but` is the session that asks."""
    bank, sessions, episodes = Bank(app), Sessions(app), 0
    for summary in reversed(await sessions.summaries()):
        source = f"session {summary.id}"
        if summary.id == but or not (summary.folder and summary.folder.is_relative_to(app.project)):
            continue
        if (done := await _progress(app, source)) < summary.messages and _belongs(app, summary.folder):
            async with app.store.transaction():
                transcript = await sessions.transcript(summary.id)
                for text in _turns(transcript, done):
                    await bank.keep("episodic", text, source)
                    episodes += 1
                await _advance(app, source, len(transcript))
    return {"episodes": episodes, "expired": await bank.drop_expired()}


def _belongs(app: App, folder: Path) -> bool:
    """Not if it is in another repository below this one."""
    return not any((place / ".git").exists() for place in (folder, *folder.parents) if app.project in place.parents)


def _turns(transcript: Sequence[StoredMessage], done: int) -> Iterator[str]:
    asked = ""
    for index, stored in enumerate(transcript):
        match stored.message:
            case UserMessage(text=text):
                asked = one_line(text, 300)
            case AssistantMessage(text=text, calls=()) if index >= done:
                yield f"Asked: {asked} Answered: {one_line(text, 600)}"


async def import_preferences(app: App) -> None:
    """Once. The file has keys and values, bare or under a user's name, and is left as it is."""
    path, bank = app.home / "preferences.json", Bank(app)
    if not path.exists() or await _progress(app, path.name):
        return
    try:
        if not isinstance(data := json.loads(read_text(path).strip() or "{}"), dict):
            raise ValueError("it is not a JSON object")
    except (ValueError, RecursionError, UsageError) as error:
        app.out.warn(f"{path} was not imported: {error}. Mend or remove it.")
        return
    groups = [value if isinstance(value, dict) else {key: value} for key, value in data.items()]
    async with app.store.transaction():
        for key, value in (pair for group in groups for pair in group.items()):
            try:
                if not await bank.newest("preference", key=preference_key(key)):
                    await bank.keep("preference", as_text(value), path.name, key=preference_key(key))
            except UsageError as error:
                app.out.warn(f"{path}: {one_line(key)} was not imported. {error}")
        await _advance(app, path.name, 1)


def preference_key(key: str) -> str:
    if not (plain := one_line(key, 200).casefold()):
        raise UsageError("A preference needs a key.")
    return plain


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


async def _progress(app: App, source: str) -> int:
    return sum(row[0] for row in await app.store.query("SELECT done FROM memory_progress WHERE source = ?", source))


async def _advance(app: App, source: str, done: int) -> None:
    await app.store.query("INSERT OR REPLACE INTO memory_progress VALUES (?, ?)", source, done)
