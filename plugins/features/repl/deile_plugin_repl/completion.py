"""Completion of `/commands`, their sub-commands, and `@files`."""

import os
import re
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import suppress
from itertools import islice

import click
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from deile.api import App, DeileError, Shortcuts

_MOST = 50


def _shortcuts(app: App) -> dict[str, str]:
    return {name: summary for keeper in app.capabilities(Shortcuts) for name, summary in keeper.shortcuts().items()}


def is_shortcut(app: App, name: str) -> bool:
    """A command's name wins, but for the very spelling of a shortcut in upper case."""
    commands = {word for spec in app.catalog.commands.values() for word in (spec.name, *spec.aliases)}
    if name.lower() in commands:
        return name not in commands and name in _shortcuts(app)
    return name.lower() in map(str.lower, _shortcuts(app))


class Completions(Completer):
    def __init__(self, app: App) -> None:
        self._app = app
        self._files: list[str] | None = None

    def forget_files(self) -> None:
        self._files = None

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        if self._files is None and "@" in document.text:
            self._files = []
            with suppress(DeileError):  # In a repository, any part of a path finds a file.
                listed = await self._app.git(self._app.folder)("ls-files", "-co", "--exclude-standard", "-z")
                self._files = sorted(listed.split("\0")[:-1], key=len)
        for completion in self.get_completions(document, complete_event):
            yield completion

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        before = document.text_before_cursor[-1000:]
        if command := re.fullmatch(r"/([\w-]*)(?: ([\w-]*))?", before):
            return self._commands(command[1].lower()) if command[2] is None else self._words(command[1], command[2])
        if mention := re.search(r"(?:^|\s)@(\S*)\Z", before):
            names = dict.fromkeys(islice(filter(str.isprintable, self._paths(mention[1])), _MOST))
            return [Completion(f'"{name}"' if " " in name else name, -len(mention[1]), name) for name in names]
        return ()

    def _commands(self, start: str) -> Iterator[Completion]:
        for name, spec in sorted(self._app.catalog.commands.items()):
            if name.startswith(start) and not spec.default:
                yield Completion(name, -len(start), f"/{name}", spec.summary)
        for name, summary in sorted(_shortcuts(self._app).items()):
            if name.lower().startswith(start) and name not in self._app.catalog.commands:
                yield Completion(name, -len(start), f"/{name}", "".join(filter(str.isprintable, summary[:55])))

    def _words(self, name: str, start: str) -> Iterator[Completion]:
        with suppress(KeyError, DeileError):
            group = self._app.catalog.load(self._app.catalog.commands[name].target)
            for word, command in sorted(group.commands.items()) if isinstance(group, click.Group) else ():
                if word.startswith(start):
                    yield Completion(word, -len(start), display_meta=command.get_short_help_str(55))

    def _paths(self, typed: str) -> Iterator[str]:
        folder, slash, start = typed.rpartition("/")
        with suppress(OSError, ValueError):
            entries = os.scandir(self._app.folder / os.path.expanduser(folder + slash))  # noqa: PTH111  It never raises.
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.startswith(start) and (start or not entry.name.startswith(".")):
                    yield f"{folder}{slash}{entry.name}{'/' * entry.is_dir()}"
        yield from (path for path in self._files or () if typed and typed.lower() in path.lower())
