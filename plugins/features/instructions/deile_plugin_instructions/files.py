"""Finding the instruction files, and sending each to the model when it is new or has changed."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import click

from deile.api import App, Observer, Read, UsageError, UserMessage, with_app
from deile.internal import Output, Project, read_text
from deile_plugin_instructions import ENABLED, FILENAME, MAX_BYTES, USER_PATH

_NOTE_KEY_PREFIX = "instructions "
_INTRODUCTION = "The user wants you to follow these. A nearer file beats a wider one."
_WITHDRAWN = "These no longer apply."


def _find_project_files(root: Path, directory: Path, own_filename: str) -> list[Path]:
    """The instruction files in each directory from `root` down to `directory`. Names match in any letter case."""
    directories = [parent for parent in (directory, *directory.parents) if parent.is_relative_to(root)]
    files: list[Path] = []
    for parent in reversed(directories):
        with suppress(OSError):
            entries = sorted(parent.iterdir())
            for name in ("agents.md", "claude.md", own_filename.lower()):
                files += [path for path in entries if path.name.lower() == name]
    return files


def _read_files(
    project: Project, out: Output, project_files: Iterable[Path], is_readable: Callable[[Path], bool]
) -> dict[Path, str]:
    """The text of the user's own file, then of the project's. Duplicates, such as a link and its target, count once."""
    if not project.settings[ENABLED]:
        return {}
    user_file = Path(project.settings[USER_PATH] or project.runtime.home / "DEILE.md").expanduser()
    max_bytes = project.settings[MAX_BYTES]
    paths_by_text: dict[str, Path] = {}
    for path in [user_file, *project_files]:
        try:
            if path != user_file and not is_readable(path):
                raise UsageError(f"{path} leads outside the project, or to a file that the model may not read.")
            data = read_text(path, errors="replace").strip().encode()
        except UsageError as error:
            out.warn(f"{error} Its instructions were skipped.")
            continue
        if len(data) > max_bytes:
            out.warn(f"Only the first {max_bytes:,} bytes of {path} are sent. Shorten it, or raise {MAX_BYTES.key}.")
        paths_by_text.setdefault(data[:max_bytes].decode(errors="ignore"), path)
    return {path: text for text, path in paths_by_text.items() if text}


class Instructions(Observer):
    """Sends each new or changed instruction file to the model as a note, and withdraws those that are gone."""

    async def notes(self, message: UserMessage, visible_notes: Mapping[str, str]) -> Mapping[str, str]:
        context = self.context
        app = context.app
        # A change must not instruct its own reviewer, so the pipeline takes a project's files from the base commit.
        project_files = []
        if not context.unattended:
            project_files = _find_project_files(context.root, context.folder, app.settings[FILENAME])

        # A file that was sent earlier is withdrawn, unless it is found again below.
        texts = {
            key.removeprefix(_NOTE_KEY_PREFIX): _WITHDRAWN for key in visible_notes if key.startswith(_NOTE_KEY_PREFIX)
        }
        files = _read_files(app.active_project, app.out, project_files, lambda path: context.allows(Read(path)))
        for path, text in files.items():
            shown_path = path.relative_to(context.root) if path.is_relative_to(context.root) else path
            texts[app.redact(str(shown_path))] = f"{_INTRODUCTION}\n\n{text}"
        notes = {
            _NOTE_KEY_PREFIX + name: app.redact(f'<instructions from="{name}">\n{text}\n</instructions>')
            for name, text in texts.items()
        }
        return {key: note for key, note in notes.items() if note != visible_notes.get(key)}


@click.command()
@with_app
async def instructions(app: App) -> None:
    """List the instruction files that the model gets in this directory, from the most general to the most specific."""
    project_files = _find_project_files(app.project, app.folder, app.settings[FILENAME])
    texts = _read_files(
        app.active_project,
        app.out,
        project_files,
        lambda path: Path(os.path.realpath(path)).is_relative_to(app.project),
    )
    sizes = {str(path): len(text.encode()) for path, text in texts.items()}
    if sizes:
        lines = [f"{path}  {size:,} bytes" for path, size in sizes.items()]
    elif app.settings[ENABLED]:
        lines = [f"There are no instruction files. Create {app.settings[FILENAME]} or AGENTS.md in {app.project}."]
    else:
        lines = [f"Instruction files are turned off. Run `deile settings set {ENABLED.key} true`."]
    app.out.result({"files": sizes}, *lines)
