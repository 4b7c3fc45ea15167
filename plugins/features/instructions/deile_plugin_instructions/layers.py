"""Finding the files, from the most general to the nearest, and telling the model of each as it changes."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import click

from deile.api import App, Observer, Read, UsageError, UserMessage, read_text, with_app
from deile_plugin_instructions import ENABLED, FILENAME, LARGEST, USER_PATH

_KEY = "instructions "
_WITHDRAWN = "These no longer apply."


def _in_project(app: App, root: Path, folder: Path) -> Iterator[Path]:
    for place in reversed([place for place in (folder, *folder.parents) if place.is_relative_to(root)]):
        with suppress(OSError):
            names = sorted(path.name for path in place.iterdir())
            for wanted in ("agents.md", "claude.md", app.settings[FILENAME].lower()):
                yield from (place / name for name in names if name.lower() == wanted)


def _read(app: App, paths: Iterator[Path], readable: Callable[[Path], bool]) -> dict[Path, str]:
    """The user's own file comes first. A text that is there twice, as behind a link, counts once."""
    own, most = Path(app.settings[USER_PATH] or app.home / "DEILE.md").expanduser(), app.settings[LARGEST]
    found: dict[str, Path] = {}
    for path in [own, *paths] if app.settings[ENABLED] else ():
        try:
            if path != own and not readable(path):
                raise UsageError(f"{path} leads outside the project, or to a file that the model may not read.")
            data = read_text(path).strip().encode()
        except UsageError as error:
            app.out.warn(f"{error} Its instructions are left out.")
            continue
        if len(data) > most:
            app.out.warn(f"Only the first {most:,} bytes of {path} are sent. Shorten it, or raise {LARGEST.key}.")
        found.setdefault(data[:most].decode(errors="ignore"), path)
    return {path: text for text, path in found.items() if text}


class Instructions(Observer):
    async def notes(self, message: UserMessage, told: Mapping[str, str]) -> Mapping[str, str]:
        context, app = self.context, self.context.app
        # A change must not instruct its own reviewer, so the pipeline takes a project's files from the base commit.
        paths = iter(()) if context.unattended else _in_project(app, context.root, context.folder)
        texts = {key.removeprefix(_KEY): _WITHDRAWN for key in told if key.startswith(_KEY)}
        for path, text in _read(app, paths, lambda path: context.allows(Read(path))).items():
            name = path.relative_to(context.root) if path.is_relative_to(context.root) else path
            texts[app.redact(str(name))] = (
                f"The user wants you to follow these. A nearer file beats a wider one.\n\n{text}"
            )
        notes = {
            _KEY + name: app.redact(f'<instructions from="{name}">\n{text}\n</instructions>')
            for name, text in texts.items()
        }
        return {key: note for key, note in notes.items() if note != told.get(key)}


@click.command()
@with_app
async def instructions(app: App) -> None:
    """List the files that go to the model with a first message in this folder, widest first."""
    paths = _in_project(app, app.project, app.folder)
    found = _read(app, paths, lambda path: Path(os.path.realpath(path)).is_relative_to(app.project))
    sizes = {str(path): len(text.encode()) for path, text in found.items()}
    lines = [f"{path}  {size:,} bytes" for path, size in sizes.items()]
    none = f"There are none. Write {app.settings[FILENAME]} or AGENTS.md in {app.project}."
    app.out.result({"files": sizes}, *lines or [none if app.settings[ENABLED] else f"{ENABLED.key} is off."])
