"""`deile diff`, `deile patch` and `deile apply`."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from stat import S_IMODE, S_IXUSR

import click
from rich.text import Text

from deile.api import App, DeileError, UsageError, with_app
from deile.internal import REDACTION_MARK, write_atomically
from deile_plugin_undo import restore
from deile_plugin_undo.checkpoints import named_files
from deile_plugin_undo.history import History
from deile_plugin_undo.recorder import ChangeRecorder, Step
from deile_plugin_undo.snapshot import split_nul
from deile_plugin_undo.store import SnapshotStore

_MAX_PATCH_BYTES = 64_000_000
_STYLE_BY_FIRST_CHARACTER = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
_NO_CHANGES = "No turn has changed a file here."

_turns_option = click.option(
    "--turns", default=1, type=click.IntRange(min=1), help="How many of the latest turns to include."
)


@click.command()
@_turns_option
@click.option("--stat", is_flag=True, help="Show only the names of the files, and how much each changed.")
@with_app
async def diff(app: App, turns: int, stat: bool) -> None:
    """Show what the last turn changed in this project, through tools or commands. For your own edits, use git diff."""
    text = await _diff_of_turns(SnapshotStore(app.active_project, app.out), turns, "--stat=78" if stat else "--patch")
    styles = {} if stat else _STYLE_BY_FIRST_CHARACTER
    lines = [Text(line, styles.get(line[:1], "")) for line in app.redact(text).split("\n")[:-1]]
    app.out.result({"diff": text}, Text("\n", no_wrap=True).join(lines) if text else _NO_CHANGES)


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path, dir_okay=False))
@_turns_option
@with_app
async def patch(app: App, file: Path | None, turns: int) -> None:
    """Write the last turn's changes to FILE or to a pipe, as a patch for `deile apply` or `git apply`."""
    if file is None and (sys.stdout.isatty() or app.out.json):
        raise UsageError("Name a file, as in `deile patch fix.patch`. To look at the change, run `deile diff`.")
    if file and file.exists():
        raise UsageError(f"{file} exists. Choose another name.")
    text = await _diff_of_turns(SnapshotStore(app.active_project, app.out), turns, "--binary", for_sharing=True)
    if not text:
        raise DeileError(_NO_CHANGES)
    if app.redact(text) != text:
        app.out.warn("The patch contains a secret, which is left in so that the patch applies. Share it with care.")
    if file:
        write_atomically(file, os.fsencode(text))
        app.out.result({"path": str(file)}, f"Saved {file}.")
    else:
        sys.stdout.buffer.write(os.fsencode(text))


@click.command()
@click.argument("file", type=click.Path(path_type=Path, exists=True, dir_okay=False, allow_dash=True))
@click.option("--check", is_flag=True, help="Check that the patch applies, without changing any file.")
@with_app
async def apply(app: App, file: Path, check: bool) -> None:
    """Apply a patch to this project, completely or not at all. `deile undo` reverts it."""
    data = _read_patch(file)
    store = SnapshotStore(app.active_project, app.out)
    check_command = ("apply", "--check", "--numstat", "-z")
    async with store.locked():
        result = await store.git.attempt(*check_command, stdin=data)
        # A carriage return in a header shows that the patch's line endings were converted.
        if not result.ok and re.search(rb"^\+\+\+ .*\r$", data, re.MULTILINE):
            data = data.replace(b"\r\n", b"\n")
            result = await store.git.attempt(*check_command, stdin=data)
    if not result.ok:
        raise DeileError(f"{file} does not apply, and nothing was changed:\n{os.fsdecode(result.stderr).strip()}")
    paths = _paths_in_numstat(os.fsdecode(result.stdout))
    if not check:
        # Git lists a renamed file only by its new name. The reversed patch lists the old names, in reverse order.
        reversed_numstat = await store.git("apply", "--reverse", "--numstat", "-z", stdin=data)
        old_paths = reversed(_paths_in_numstat(reversed_numstat))
        path_pairs = [(store.root / old, store.root / new) for old, new in zip(old_paths, paths, strict=True)]
        await _apply_undoably(store, file, data, path_pairs)
    verb = "applies to" if check else "patched"
    app.out.result({"paths": paths}, *(f"{verb} {path}" for path in paths))


async def _diff_of_turns(store: SnapshotStore, turns: int, format_option: str, *, for_sharing: bool = False) -> str:
    """With `for_sharing`, ignored files that only a program touched, such as a local database, are left out."""
    changes = (await History.load(store)).done[-turns:]
    if not changes:
        return ""
    async with store.locked():
        snapshot_pairs = []
        masked = set()
        private = set()
        for change in changes:
            after = await change.state_after(store)
            snapshot_pairs.append((change.began.before, after))
            masked |= await store.masked_paths(change.began.before) | await store.masked_paths(after)
            if for_sharing:
                private |= await change.began.ignored_and_unnamed(store, await store.diff(change.began.before, after))
        if private:
            private.difference_update(await store.tracked_but_ignored())
        old_tree, new_tree = await store.net_change(snapshot_pairs, private)
        text = await store.git("diff-tree", "-r", format_option, old_tree, new_tree)
    text = store.keys.unmask_patch(masked, text)
    return f"{text}\n" if text else ""


def _read_patch(file: Path) -> bytes:
    with click.open_file(file, "rb") as source:
        data: bytes = source.read(_MAX_PATCH_BYTES + 1).removeprefix(b"\xef\xbb\xbf")
    if len(data) > _MAX_PATCH_BYTES:
        raise UsageError("The patch is over 64 MB. Use `git apply`.")
    if any(line.startswith(b"+") and REDACTION_MARK.encode() in line for line in data.split(b"\n")):
        raise DeileError(
            f"{file} has {REDACTION_MARK} where a secret was, so nothing was changed. Create it with `deile patch`."
        )
    return data if data.endswith(b"\n") else data + b"\n"


def _paths_in_numstat(numstat: str) -> list[str]:
    return [entry.split("\t", 2)[-1] for entry in split_nul(numstat)]


async def _apply_undoably(
    store: SnapshotStore, file: Path, data: bytes, path_pairs: Sequence[tuple[Path, Path]]
) -> None:
    """Apply a patch as one change that `deile undo` can revert.

    `path_pairs` has each file's path before and after. They differ only for a rename or a copy.
    """
    paths = {path for pair in path_pairs for path in pair}
    recorder = ChangeRecorder(store, f"apply {file.name}")
    checkpoint = await recorder.begin_step(Step(writes=named_files(store.root, paths)))
    old_modes = {new: S_IMODE(old.stat().st_mode) for old, new in path_pairs if _is_regular_file(old)}
    try:
        with restore.preserving_owners(paths):
            await store.git("apply", "--whitespace=nowarn", stdin=data)
    except DeileError as error:  # `git apply --check` does not foresee every failure, and git can stop halfway.
        relative_paths = [str(path.relative_to(store.root)) for path in paths]
        async with store.locked():
            await restore.reset_paths(store, relative_paths, checkpoint.before, keep_directories=checkpoint.folders)
        raise DeileError(f"{file} could not be applied, and nothing was changed:\n{error}") from None
    else:
        for path, old_mode in old_modes.items():
            if _is_regular_file(path):
                _restore_mode(path, old_mode)
    finally:
        await recorder.end_step()


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _restore_mode(path: Path, old_mode: int) -> None:
    """Git resets a file's permissions. Restore them, but let the patch decide whether the file is executable."""
    execute_bits = 0
    if path.stat().st_mode & S_IXUSR:
        execute_bits = old_mode & 0o111
        if not execute_bits:
            execute_bits = (old_mode & 0o444) >> 2  # Whoever could read it can now execute it.
    path.chmod(old_mode & ~0o111 | execute_bits)
