"""In the REPL, report at once that an edited skill or persona was reloaded, or what is wrong with it."""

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

_DEBOUNCE_S = 0.1
"""Editors save a file in several steps."""
_EVENTS = [events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent, events.FileDeletedEvent]


class _Reloader(events.FileSystemEventHandler):
    def __init__(self, app: App) -> None:
        self._app = app
        self._loop = asyncio.get_running_loop()
        self._loaded = self._load()
        self._reload_is_scheduled = False

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if not self._reload_is_scheduled:
            self._reload_is_scheduled = True
            self._loop.call_soon_threadsafe(self._loop.call_later, _DEBOUNCE_S, self._reload)

    def _load(self) -> dict[str, object]:
        skills = {f"skill {name}": skill for name, skill in Library.of(self._app).skills().items()}
        personas = {f"persona {name}": persona for name, persona in PersonaFiles(self._app).personas().items()}
        return {**skills, **personas}

    def _reload(self) -> None:
        self._reload_is_scheduled = False
        previous = self._loaded
        self._loaded = self._load()
        changed = [name for name, value in self._loaded.items() if previous.get(name) != value]
        removed = [name for name in previous if name not in self._loaded]
        if changed:
            self._app.out.progress(Text(f"Reloaded the {', '.join(changed)}.", "dim"))
        if removed:
            self._app.out.progress(Text(f"The {', '.join(removed)} was removed, or has an error.", "yellow"))


@contextmanager
def watch_directories(app: App) -> Iterator[Callable[[], None]]:
    """Yields a function that starts watching each skill and persona directory that exists and is not yet watched."""
    observer = Observer()
    reloader = _Reloader(app)
    watched: set[Path] = set()

    def watch_new_directories() -> None:
        skill_directories = [source.directory for source in Library.of(app).sources()]
        for directory in {*skill_directories, *PersonaFiles(app).directories()} - watched:
            with suppress(OSError):  # The system has no watches left. Each message reloads the files anyway.
                if directory.is_dir():
                    observer.schedule(reloader, str(directory), recursive=True, event_filter=_EVENTS)
                    watched.add(directory)

    observer.start()
    try:
        yield watch_new_directories
    finally:
        observer.stop()
        observer.join()
