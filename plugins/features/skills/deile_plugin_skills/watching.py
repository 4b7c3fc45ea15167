"""In the REPL, whoever edits a skill or a persona hears at once that it was taken up, or what is wrong with it."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.text import Text
from watchdog import events
from watchdog.observers import Observer

from deile.api import App
from deile_plugin_skills.library import Library
from deile_plugin_skills.personas import PersonaFiles

_SETTLE_S = 0.1
"""Editors save in several steps."""
_CHANGES = [events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent, events.FileDeletedEvent]


class _Reloader(events.FileSystemEventHandler):
    def __init__(self, app: App) -> None:
        self._app, self._loop = app, asyncio.get_running_loop()
        self._known, self._pending = self._look(), False

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if not self._pending:
            self._pending = True
            self._loop.call_soon_threadsafe(self._loop.call_later, _SETTLE_S, self._reload)

    def _look(self) -> dict[str, object]:
        skills, personas = Library.of(self._app).skills(), PersonaFiles(self._app).personas()
        return {f"skill {name}": one for name, one in skills.items()} | {
            f"persona {name}": one for name, one in personas.items()
        }

    def _reload(self) -> None:
        self._pending = False
        before, self._known = self._known, self._look()
        if changed := [name for name, one in self._known.items() if before.get(name) != one]:
            self._app.out.progress(Text(f"Reloaded the {', '.join(changed)}.", "dim"))
        if gone := [name for name in before if name not in self._known]:
            self._app.out.progress(Text(f"The {', '.join(gone)} is gone, or cannot be used as it is.", "yellow"))


@contextmanager
def watching(app: App) -> Iterator[Callable[[], None]]:
    """Gives a function that takes in the folders which have been made since."""
    observer, reloader, watched = Observer(), _Reloader(app), set[Path]()

    def take_in() -> None:
        for folder in {*(source.folder for source in Library.of(app).sources()), *PersonaFiles(app).folders()}:
            with suppress(OSError):  # The system has no watches left. Each message looks anyway.
                if folder not in watched and folder.is_dir():
                    observer.schedule(reloader, str(folder), recursive=True, event_filter=_CHANGES)
                    watched.add(folder)

    observer.start()
    try:
        yield take_in
    finally:
        observer.stop()
        observer.join()
