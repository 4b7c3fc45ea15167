"""Restoring files. Nothing is overwritten or removed unless a recorded snapshot has a copy of it."""

import os
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from deile.api import DeileError
from deile.internal import GitError, write_atomically
from deile_plugin_undo.files import is_within, lstat, parents
from deile_plugin_undo.history import (
    Change,
    ChangeBegan,
    ChangeEnded,
    ChangeRedone,
    ChangesPruned,
    ChangeUndone,
    History,
)
from deile_plugin_undo.snapshot import ADDED, DELETED, Diff, Snapshot, join_nul
from deile_plugin_undo.store import MissingSnapshot, SnapshotStore
from deile_support.text import summarise_list

_MTIME_TOLERANCE_S = 2  # Some file systems round modification times down by this much.


class Refused(DeileError):
    """Restoring could destroy work, so no file was touched."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Nothing was changed, because {reason}")


@dataclass
class Undone:
    """What an undo did, and what it did not."""

    edits: Diff
    unattributed: list[str]
    """Those of `edits` that no step named. The user may have saved them while a command ran."""
    kept: list[str]
    """Files that were left with changes that may be the user's, or partly so."""
    lost: list[str]
    """Files that the change deleted or overwrote, and of which there is no copy."""


@dataclass
class _Plan:
    """The edits that make some paths match the snapshot `target`."""

    now: Snapshot
    target: Snapshot
    edits: Diff
    with_keys: dict[str, bytes] = field(default_factory=dict)
    """The true content of the files that are stored with placeholders."""
    kept: list[str] = field(default_factory=list)
    """The optional paths that were edited afterwards."""


async def undo(store: SnapshotStore, change: Change, *, force: bool, everything: bool = False) -> Undone:
    """Revert only the paths that the change touched. With `everything`, also those that would be kept."""
    began = change.began
    before = began.earliest if everything and began.earliest else began.before
    try:
        for snapshot in change.snapshots:
            await store.require(snapshot)
        after = await change.state_after(store)
        touched = await store.diff(before, after)
        if any(PurePath(path).name == ".gitignore" for path in touched):
            # An ignored file may not be in the checkpoint. If the turn stopped ignoring it, it only appears to be new.
            added = began.unnamed(_with_status(touched, ADDED))
            for path in await store.ignored_in(before, added):
                del touched[path]
        # A running program may keep writing an ignored file, which must not block the undo.
        optional = () if everything else await began.ignored_and_unnamed(store, touched)
        plan = await _plan_edits(store, touched, expected=after, target=before, force=force, optional=optional)
    except MissingSnapshot as error:
        await store.ledger.append(ChangesPruned(ids=(began.id,)), subject=store.subject)
        raise MissingSnapshot(f'{error} The next undo goes on to the turn before "{began.label}".') from None
    if not force:
        await _refuse_if_work_could_be_lost(store, change, plan.now, plan.edits)
    kept = await store.diff(began.earliest, before) if began.earliest else {}
    await store.ledger.append(
        ChangeUndone(id=began.id, before=plan.now, reverted=(before, after)), subject=store.subject
    )
    missing_directories = [path for path in began.removed_folders if not os.path.lexists(store.root / path)]
    await _apply_edits(store, plan, began.folders)
    _restore_directories(store.root, began, missing_directories)

    lost = set(began.lost)
    if not change.ended or began.step is None:  # Nothing took note of its losses.
        lost |= {path for path in store.metadata(before).skipped if not os.path.lexists(store.root / path)}
    unattributed = began.unnamed(path for path, status in plan.edits.items() if status != ADDED)
    return Undone(plan.edits, unattributed, sorted({*kept, *plan.kept}), sorted(lost - plan.edits.keys()))


async def redo(store: SnapshotStore, change: Change, *, force: bool, only: Collection[str] | None = None) -> Diff:
    """Reverse the undo of a change. With `only`, bring back just those paths, and leave the change undone."""
    assert change.undo
    began = change.began
    target = change.undo.before
    before, after = change.undo.reverted or (began.before, change.after or target)
    touched = [path for path in await store.diff(before, after) if only is None or is_within(path, only)]
    optional = await began.ignored_and_unnamed(store, touched) if only is None else ()
    plan = await _plan_edits(
        store, touched, expected=before, target=target, force=force or bool(only), optional=optional
    )
    overwritten = await _edited_since(store, before, plan.now, plan.edits)
    if only is not None:
        if in_the_way := [path for path in sorted(overwritten) if os.path.lexists(store.root / path)]:
            raise Refused(f"{in_the_way[0]} was edited after the undo. Move it away and try again.")
        await _apply_edits(store, plan, began.folders)
        return plan.edits
    redone = ChangeRedone(id=began.id, before=plan.now if overwritten else None)
    await store.ledger.append(redone, subject=store.subject)
    await _apply_edits(store, plan, began.folders)
    if overwritten:
        ended = ChangeEnded(id=began.id, after=await store.snapshot(plan.edits, scan=False))
        await store.ledger.append(ended, subject=store.subject)
    return plan.edits


async def undo_all(store: SnapshotStore, changes: Sequence[Change], *, force: bool, everything: bool) -> list[Undone]:
    """Undo the changes in the given order. If one is refused, those already undone are redone."""
    results: list[Undone] = []
    try:
        for change in changes:
            results.append(await undo(store, change, force=force, everything=everything))
    except (Refused, MissingSnapshot):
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
    await _apply_edits(
        store, await _plan_edits(store, paths, expected=target, target=target, force=True), keep_directories
    )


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
    store: SnapshotStore,
    paths: Collection[str],
    *,
    expected: Snapshot,
    target: Snapshot,
    force: bool,
    optional: Collection[str] = (),
) -> _Plan:
    """Plan the edits that make `paths` match `target`.

    If a path no longer matches `expected`, it is left out if it is `optional`, and otherwise needs `force`.
    """
    now = await store.snapshot(paths, scan=False)
    restorable = set(paths) - store.metadata(target).skipped
    # A file that has grown too large for snapshots appears deleted. Once overwritten, it could not be brought back.
    too_large = store.metadata(now).skipped & restorable
    if blocking := sorted(too_large.difference(optional)):
        raise Refused(f"{blocking[0]} is unreadable, or too large to keep a copy of. Move it away first.")
    edits = {path: status for path, status in (await store.diff(now, target)).items() if path in restorable}
    edited_since = await _edited_since(store, expected, now, edits)
    plan = _Plan(now, target, edits, kept=sorted((edited_since | too_large).intersection(optional)))
    for path in plan.kept:
        edits.pop(path, None)
    for path in _with_status(edits, ADDED):
        for obstacle in _obstacles(store.root, path):
            if obstacle not in edits:
                raise Refused(f"{obstacle} is in the way of {path}. Move it away first.")
    if not force and (blocking := sorted(edited_since & edits.keys())):
        raise _needs_force("these files were edited afterwards", blocking, "overwrite")
    await store.require(target, edits)
    for path in sorted(await store.masked_paths(target) & edits.keys()):
        content = await _true_content(store, target, path)
        if content is None:
            del edits[path]
            store.warn(f"{path} was left as it is: you have since removed a key from it, and undo keeps no keys.")
        else:
            plan.with_keys[path] = content
    return plan


async def _edited_since(store: SnapshotStore, old: Snapshot, now: Snapshot, paths: Collection[str]) -> set[str]:
    edited = (await store.diff(old, now)).keys() & paths
    if edited:
        # The same file is stored differently once a text in it is known to be a key.
        for path in edited & (await store.masked_paths(old) | await store.masked_paths(now)):
            same_mode = store.metadata(old).modes.get(path) == store.metadata(now).modes.get(path)
            content = store.keys.read(path)
            if same_mode and content and content == await _true_content(store, old, path):
                edited.remove(path)
    return edited


async def _true_content(store: SnapshotStore, snapshot: Snapshot, path: str) -> bytes | None:
    stored = await store.read(snapshot, path)
    return None if stored is None else store.keys.unmask(path, stored)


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


async def _apply_edits(store: SnapshotStore, plan: _Plan, keep_directories: Collection[str]) -> None:
    edits = plan.edits
    store.keys.save(store.keys.in_files(store.metadata(plan.now).masked & edits.keys()))
    try:
        for path in _with_status(edits, DELETED):
            _remove_with_empty_parents(store.root, path, keep_directories)
        paths_to_write = [path for path, status in edits.items() if status != DELETED]
        if paths_to_write:
            await _check_out(store, paths_to_write, plan)
    except (OSError, DeileError) as error:
        if isinstance(error, GitError):
            await store.repository.repair()
        raise DeileError(
            f"Only some files were restored: {error}\nFix that, reverse this step (`deile undo --redo` reverses an"
            " undo, and `deile undo` reverses a redo), and try again."
        ) from None
    store.keys.keep_removed()


def _remove_with_empty_parents(root: Path, path: str, keep_directories: Collection[str]) -> None:
    (root / path).unlink(missing_ok=True)
    with suppress(OSError):  # The directory is not empty.
        for parent in PurePath(path).parents[:-1]:
            if str(parent) in keep_directories:
                break
            (root / parent).rmdir()


async def _check_out(store: SnapshotStore, paths: list[str], plan: _Plan) -> None:
    root = store.root
    git = await store.with_temporary_index(plan.target)
    modes = store.metadata(plan.target).modes
    missing = [path for path in {*paths, *parents(paths)} if not os.path.lexists(root / path)]
    try:
        with preserving_owners([root / path for path in paths]):
            plain = [path for path in paths if path not in plan.with_keys]
            await git("checkout-index", "--force", "-z", "--stdin", stdin=join_nul(plain))
            for path, content in plan.with_keys.items():
                entry = await git("--literal-pathspecs", "ls-files", "--stage", "--", path)
                modes.setdefault(path, (0o777 if entry.startswith("100755") else 0o666) & ~store.umask)
                _write_private(root / path, content)
    finally:
        _give_to_owner_of_directory(root, missing)
        for path in modes.keys() & paths:
            with suppress(FileNotFoundError):
                (root / path).chmod(modes[path])


def _write_private(file: Path, content: bytes) -> None:
    """Put a file in the place of whatever is there, as git would."""
    if file.is_symlink():
        file.unlink()
    elif file.is_dir():
        file.rmdir()
    write_atomically(file, content, mode=0o600)


def _restore_directories(root: Path, began: ChangeBegan, missing: Collection[str]) -> None:
    """Bring back the deleted directories that were empty, and the permissions of all deleted ones."""
    for path in sorted(set(missing).intersection(began.folders)):
        if not any(_obstacles(root, path)):
            with suppress(OSError):
                (root / path).mkdir(parents=True)
                _give_to_owner_of_directory(root, [path])
    for path in sorted(missing, reverse=True):
        status = lstat(root / path)
        if status and stat.S_ISDIR(status.st_mode):
            (root / path).chmod(began.removed_folders[path])


def _give_to_owner_of_directory(root: Path, paths: Collection[str]) -> None:
    """Keep restored files from belonging to root, as they would when DEILE runs in a container."""
    for path in sorted(paths) if os.geteuid() == 0 else ():
        with suppress(OSError):
            directory = (root / path).parent.stat()
            os.lchown(root / path, directory.st_uid, directory.st_gid)
