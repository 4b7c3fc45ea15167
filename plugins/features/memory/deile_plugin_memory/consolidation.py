"""Bringing the memory up to date: finished turns become episodes, and expired notes are deleted."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from deile.api import AssistantMessage, UserMessage
from deile.internal import Project, Store, one_line
from deile_plugin_memory.store import MemoryStore, session_source
from deile_support.sessions import Sessions, StoredMessage


async def consolidate(project: Project, *, skip_session: str | None = None) -> dict[str, int]:
    """Save finished turns as episodes, and delete expired notes.

    Returns the counts of new episodes and expired notes. It calls no model, and reads only sessions that grew.
    """
    memories = MemoryStore(project)
    sessions = Sessions(project.runtime)
    episodes = 0
    for summary in reversed(await sessions.summaries()):
        if summary.id == skip_session or not summary.folder or not summary.folder.is_relative_to(project.root):
            continue
        source = session_source(summary.id)
        processed = await _processed_messages(project.runtime.store, source)
        if processed >= summary.messages or _is_in_nested_repository(project.root, summary.folder):
            continue
        async with project.runtime.store.transaction():
            transcript = await sessions.transcript(summary.id)
            for text in _episodes(transcript, start=processed):
                await memories.save("episodic", text, source)
                episodes += 1
            await project.runtime.store.query(
                "INSERT OR REPLACE INTO memory_progress VALUES (?, ?)", source, len(transcript)
            )
    return {"episodes": episodes, "expired": await memories.drop_expired()}


def _is_in_nested_repository(root: Path, directory: Path) -> bool:
    return any((parent / ".git").exists() for parent in (directory, *directory.parents) if root in parent.parents)


def _episodes(transcript: Sequence[StoredMessage], start: int) -> Iterator[str]:
    """A question and its answer, for each turn that ended at message number `start` or later."""
    question = ""
    for index, stored in enumerate(transcript):
        match stored.message:
            case UserMessage(text=text):
                question = one_line(text, 300)
            case AssistantMessage(text=text, calls=()) if index >= start:
                yield f"Asked: {question} Answered: {one_line(text, 600)}"


async def _processed_messages(store: Store, source: str) -> int:
    rows = await store.query("SELECT done FROM memory_progress WHERE source = ?", source)
    return int(rows[0]["done"]) if rows else 0
