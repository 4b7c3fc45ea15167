"""Restoring files. Nothing is overwritten or removed unless a recorded snapshot has a copy of it."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from deile.api import DeileError
from deile_plugin_undo.history import Change, ChangeEnded, ChangeRedone, ChangeUndone, History, UndoneChange
from deile_plugin_undo.snapshot import ADDED, DELETED, Diff, Snapshot, join_nul
from deile_plugin_undo.store import SnapshotStore
from deile_support.text import summarise_list

_MTIME_TOLERANCE_S = 2  # Some file systems round modification times down by this much.


class Refused(DeileError):
    """Restoring could destroy work, so no file was touched."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Nothing was changed, because {reason}")


async def undo(store: SnapshotStore, change: Change, *, force: bool) -> Diff:
    """Revert only the paths that the change touched. Returns what was done to each."""
    began = change.began
    after = change.after or await store.snapshot(began.named)
    touched = await store.diff(began.before, after)
    if any(PurePath(path).name == ".gitignore" for path in touched):
        # An ignored file is not in the checkpoint. If the turn stopped ignoring it, it only appears to be new.
        added = [path for path, status in touched.items() if status == ADDED and path not in began.named]
        for path in await store.ignored_in(began.before, added):
            del touched[path]
    now, edits = await _plan_edits(store, touched, expected=after, target=began.before, force=force)
    if not force:
        await _refuse_if_work_could_be_lost(store, change, now, edits)
    await store.ledger.append(ChangeUndone(id=began.id, before=now), subject=store.subject)
    await _apply_edits(store, edits, began.before, began.folders)
    for path in sorted(store.metadata(began.before).skipped):
        if not os.path.lexists(store.root / path):
            store.warn(f"{path} cannot be restored: it was unreadable, or too large to keep a copy of.")
    return edits


async def redo(store: SnapshotStore, undone: UndoneChange, *, force: bool) -> Diff:
    began = undone.change.began
    target = undone.redo_target
    touched = await store.diff(began.before, undone.change.after or target)
    now, edits = await _plan_edits(store, touched, expected=began.before, target=target, force=force)
    overwritten = edits.keys() & await store.diff(began.before, now)
    await store.ledger.append(ChangeRedone(id=began.id, before=now if overwritten else None), subject=store.subject)
    await _apply_edits(store, edits, target, began.folders)
    if overwritten:
        await store.ledger.append(ChangeEnded(id=began.id, after=await store.snapshot(edits)), subject=store.subject)
    return edits


async def undo_all(store: SnapshotStore, changes: Sequence[Change], *, force: bool) -> list[Diff]:
    """Undo the changes in the given order. If one is refused, those already undone are redone."""
    results: list[Diff] = []
    try:
        for change in changes:
            results.append(await undo(store, change, force=force))
    except Refused:
        history = await History.load(store)
        latest_first = history.undone[::-1]
        for undone in latest_first[: len(results)]:
            await redo(store, undone, force=True)
        raise
    return results


async def reset_paths(
    store: SnapshotStore, paths: Collection[str], target: Snapshot, *, keep_directories: Collection[str]
) -> None:
    """Make these paths what they are in `target`, without recording an undo."""
    _, edits = await _plan_edits(store, paths, expected=target, target=target, force=True)
    await _apply_edits(store, edits, target, keep_directories)


@contextmanager
def preserving_owners(files: Collection[Path]) -> Iterator[None]:
    """Give these files back to their owners after the block.

    Git replaces a file with a new one, which would otherwise belong to the user who runs git.
    """
    statuses = {file: file.lstat() for file in files if os.path.lexists(file)}
    yield
    for file, status in statuses.items():
        with suppress(OSError):
            os.lchown(file, status.st_uid, status.st_gid)


async def _plan_edits(
    store: SnapshotStore, paths: Collection[str], *, expected: Snapshot, target: Snapshot, force: bool
) -> tuple[Snapshot, Diff]:
    """A snapshot of the current state, and the edits that make `paths` match `target`.

    Without `force`, it refuses if one of those paths no longer matches `expected`.
    """
    now = await store.snapshot(paths)  # The paths are passed because git may ignore some of them by now.
    restorable = set(paths) - store.metadata(target).skipped
    # A file that has grown too large for snapshots appears deleted. Once overwritten, it could not be brought back.
    too_large = sorted(store.metadata(now).skipped & restorable)
    if too_large:
        raise Refused(f"{too_large[0]} is unreadable, or too large to keep a copy of. Move it away first.")
    edits = {path: status for path, status in (await store.diff(now, target)).items() if path in restorable}
    for path in _with_status(edits, ADDED):
        for obstacle in _obstacles(store.root, path):
            if obstacle not in edits:
                raise Refused(f"{obstacle} is in the way of {path}. Move it away first.")
    if not force:
        edited_since = sorted(edits.keys() & await store.diff(expected, now))
        if edited_since:
            raise _needs_force("these files were edited afterwards", edited_since, "overwrite")
    return now, edits


async def _refuse_if_work_could_be_lost(store: SnapshotStore, change: Change, now: Snapshot, edits: Diff) -> None:
    overwritten = [path for path, status in edits.items() if status != ADDED]
    if overwritten and not change.ended:
        raise _needs_force("the turn never ended, so these files may contain your own later work", overwritten, "undo")

    # A file that appears new, but is older than the turn, was moved here. Its only copy may be this one.
    turn_start = change.at.timestamp() - _MTIME_TOLERANCE_S
    older_files = [path for path in _with_status(edits, DELETED) if (store.root / path).lstat().st_mtime < turn_start]
    if not older_files:
        return
    saved_blobs = set((await store.blob_ids(change.began.before)).values())
    current_blobs = await store.blob_ids(now)
    only_copies = [path for path in older_files if current_blobs[path] not in saved_blobs]
    if only_copies:
        raise _needs_force(
            "these files seem to have been moved from a place that undo has no copy of", only_copies, "remove"
        )


def _needs_force(reason: str, paths: Sequence[str], verb: str) -> Refused:
    return Refused(f"{reason}: {summarise_list(paths)}. Pass --force to {verb} them; that step can be reversed too.")


def _with_status(edits: Diff, wanted: str) -> list[str]:
    return [path for path, status in edits.items() if status == wanted]


def _obstacles(root: Path, path: str) -> Iterator[str]:
    """The files that git would remove to create `path`: one where a parent directory must go, or those under it."""
    for parent in reversed(PurePath(path).parents[:-1]):
        if not _is_real_directory(root / parent):
            if os.path.lexists(root / parent):
                yield str(parent)
            return
    if _is_real_directory(root / path):
        yield from (str(entry.relative_to(root)) for entry in (root / path).rglob("*") if not _is_real_directory(entry))


def _is_real_directory(path: Path) -> bool:
    return os.path.isdir(path) and not path.is_symlink()  # noqa: PTH112  Path.is_dir can raise.


async def _apply_edits(store: SnapshotStore, edits: Diff, target: Snapshot, keep_directories: Collection[str]) -> None:
    try:
        for path in _with_status(edits, DELETED):
            _remove_with_empty_parents(store.root, path, keep_directories)
        paths_to_write = [path for path, status in edits.items() if status != DELETED]
        if paths_to_write:
            await _check_out(store, paths_to_write, target)
    except (OSError, DeileError) as error:
        raise DeileError(
            f"Only some files were restored: {error}\nFix that, reverse this step (`deile undo --redo` reverses an"
            " undo, and `deile undo` reverses a redo), and try again."
        ) from None


def _remove_with_empty_parents(root: Path, path: str, keep_directories: Collection[str]) -> None:
    (root / path).unlink(missing_ok=True)
    with suppress(OSError):  # The directory is not empty.
        for parent in PurePath(path).parents[:-1]:
            if str(parent) in keep_directories:
                break
            (root / parent).rmdir()


async def _check_out(store: SnapshotStore, paths: list[str], target: Snapshot) -> None:
    git = await store.with_temporary_index(target)
    modes = store.metadata(target).modes
    try:
        with preserving_owners([store.root / path for path in paths]):
            await git("checkout-index", "--force", "-z", "--stdin", stdin=join_nul(paths))
    finally:
        for path in modes.keys() & paths:
            with suppress(FileNotFoundError):
                (store.root / path).chmod(modes[path])
