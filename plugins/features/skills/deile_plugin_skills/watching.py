"""In the REPL, whoever edits a skill or a persona hears at once that it was taken up, or what is wrong with it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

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


@contextmanager
def watching(app: App) -> Iterator[None]:
    observer, reloader = Observer(), _Reloader(app)
    observer.start()
    try:
        for folder in [*(source.folder for source in Library.of(app).sources()), *PersonaFiles(app).folders()]:
            with suppress(OSError):  # It is not there, or the system has no watches left. Each message looks anyway.
                if folder.is_dir():
                    observer.schedule(reloader, str(folder), recursive=True, event_filter=_CHANGES)
        yield
    finally:
        observer.stop()
        observer.join()
