"""`deile diff`, `undo`, `patch` and `apply`."""

import os
import re
import sys
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from stat import S_IMODE, S_IXUSR

import click
from rich.text import Text

from deile.api import REDACTION_MARK, App, DeileError, UsageError, with_app, write_atomically
from deile_plugin_undo import restore
from deile_plugin_undo.checkpoints import Recording
from deile_plugin_undo.history import History
from deile_plugin_undo.vault import Vault, parts

_LARGEST_PATCH = 64_000_000
_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
_DONE = {"A": "restored", "D": "removed", "M": "reverted", "T": "reverted"}
_REDONE = _DONE | dict.fromkeys("MT", "changed")

_turns = click.option("--turns", default=1, type=click.IntRange(min=1), help="Cover so many of the last changes.")


@click.command()
@_turns
@click.option("--stat", is_flag=True, help="Only the names and sizes.")
@with_app
async def diff(app: App, turns: int, stat: bool) -> None:
    """Show what the last turn changed in this project, by tools and by commands."""
    text = await _difference(app, turns, "--stat=78" if stat else "--patch")
    lines = [Text(line, "" if stat else _STYLES.get(line[:1], "")) for line in app.redact(text).split("\n")[:-1]]
    app.out.result({"diff": text}, Text("\n", no_wrap=True).join(lines) if text else "No turn has changed a file here.")


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path, dir_okay=False))
@_turns
@with_app
async def patch(app: App, file: Path | None, turns: int) -> None:
    """Save what the last turn changed to FILE, or pipe it, as a patch for `deile apply` or `git apply`."""
    if file is None and (sys.stdout.isatty() or app.out.json):
        raise UsageError("Name a file, as in `deile patch fix.patch`. To look at the change, run `deile diff`.")
    if file and file.exists():
        raise UsageError(f"{file} exists. Choose another name.")
    if not (text := await _difference(app, turns, "--binary")):
        raise DeileError("No turn has changed a file here.")
    if app.redact(text) != text:
        app.out.warn("The patch holds a secret, which is left in so that the patch applies. Mind where it goes.")
    if file:
        write_atomically(file, os.fsencode(text))
        app.out.result({"path": str(file)}, f"Saved {file}.")
    else:
        sys.stdout.buffer.write(os.fsencode(text))


@click.command()
@click.argument("file", type=click.Path(path_type=Path, exists=True, dir_okay=False, allow_dash=True))
@click.option("--check", is_flag=True, help="Only say whether it applies.")
@with_app
async def apply(app: App, file: Path, check: bool) -> None:
    """Apply a patch to this project: all of it, or none. `deile undo` takes it back."""
    with click.open_file(file, "rb") as source:
        data = source.read(_LARGEST_PATCH + 1).removeprefix(b"\xef\xbb\xbf")
    if len(data) > _LARGEST_PATCH:
        raise UsageError("The patch is over 64 MB. Use `git apply`.")
    if any(line.startswith(b"+") and REDACTION_MARK.encode() in line for line in data.split(b"\n")):
        raise DeileError(
            f"{file} has {REDACTION_MARK} where a secret was, so nothing was changed. Make it with `deile patch`."
        )
    vault = Vault(app, app.project)
    data += b"" if data.endswith(b"\n") else b"\n"
    attempt = partial(vault.git.attempt, "apply", "--check", "--numstat", "-z")
    async with vault.locked():
        trial = await attempt(stdin=data)
        if not trial.ok and re.search(rb"^\+\+\+ .*\r$", data, re.MULTILINE):  # A header has a CR only by conversion.
            trial = await attempt(stdin=(data := data.replace(b"\r\n", b"\n")))
    if not trial.ok:
        raise DeileError(f"{file} does not apply, and nothing was changed:\n{os.fsdecode(trial.stderr).strip()}")
    paths = _listed(os.fsdecode(trial.stdout))
    if not check:
        # Git lists a renamed file by its new name alone. The reverse patch has the old names, last first.
        sources = _listed(await vault.git("apply", "--reverse", "--numstat", "-z", stdin=data))[::-1]
        await _apply(
            vault, file, data, [(app.project / a, app.project / b) for a, b in zip(sources, paths, strict=True)]
        )
    app.out.result({"paths": paths}, *(f"{'applies to' if check else 'patched'} {path}" for path in paths))


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("give an ISO time, such as 2026-03-01T13:00") from None


@click.command()
@click.option("--redo", is_flag=True, help="Undo the last undo.")
@click.option("--force", is_flag=True, help="Go on although later work may be overwritten.")
@click.option("--since", type=_moment, metavar="TIME", help="Undo every turn from this ISO time on.")
@with_app
async def undo(app: App, redo: bool, force: bool, since: datetime | None) -> None:
    """Put back the files that the last turn changed. Repeat it to go further back."""
    if redo and since:
        raise UsageError("Choose one of --redo and --since.")
    vault, paths = Vault(app, app.project), list[str]()
    async with vault.locked():
        history = await History.of(vault)
        changes = (history.undone if redo else history.done)[-1:]
        if since:
            changes = [change for change in reversed(history.done) if change.at >= since.astimezone()]
        elif not changes:
            raise DeileError(f"There is nothing to {'redo' if redo else 'undo'} in {app.project}.")
        if redo:
            results = [await restore.redo(vault, changes[0], force=force)]
        else:
            results = await restore.undo_all(vault, changes, force=force)
    for change, steps in zip(changes, results, strict=True):
        lines = [f"  {(_REDONE if redo else _DONE)[letter]} {path}" for path, letter in steps.items()]
        app.out.progress(f'{"Redid" if redo else "Undid"} "{change.began.label}":', *lines)
        paths += steps
    text = f"`deile undo{'' if redo else ' --redo'}` reverses {'each' if len(changes) > 1 else 'it'}."
    app.out.result({"paths": sorted(set(paths))}, text if changes else "No file was changed since then.")


async def _difference(app: App, turns: int, form: str) -> str:
    vault = Vault(app, app.project)
    if not (changes := (await History.of(vault)).done[-turns:]):
        return ""
    async with vault.locked():
        spans = [(each.began.before, each.after or await vault.snapshot(each.began.named)) for each in changes]
        text = await vault.git("diff-tree", "-r", form, *await vault.net(spans))
    return text and f"{text}\n"


def _listed(numstat: str) -> list[str]:
    return [entry.split("\t", 2)[-1] for entry in parts(numstat)]


async def _apply(vault: Vault, file: Path, data: bytes, moves: Sequence[tuple[Path, Path]]) -> None:
    """`moves` has each file's place before and after, which differ only for a rename or a copy."""
    recording, places = Recording(vault, f"apply {file.name}"), {place for move in moves for place in move}
    await recording.cover(places)
    modes = {new: S_IMODE(old.stat().st_mode) for old, new in moves if old.is_file() and not old.is_symlink()}
    try:
        with restore.owners_kept(places):
            await vault.git("apply", "--whitespace=nowarn", stdin=data)
    except DeileError as error:  # Git's check does not foresee every failure, and it stops with files missing.
        assert recording.began
        async with vault.locked():
            await restore.abandon(vault, recording.began, [str(place.relative_to(vault.root)) for place in places])
        raise DeileError(f"{file} could not be written, and nothing was changed:\n{error}") from None
    else:
        for place, mode in modes.items():  # Git keeps only whether a file is executable.
            if place.is_file() and not place.is_symlink():
                executable = (mode & 0o111 or (mode & 0o444) >> 2) if place.stat().st_mode & S_IXUSR else 0
                place.chmod(mode & ~0o111 | executable)
    finally:
        await recording.end()
