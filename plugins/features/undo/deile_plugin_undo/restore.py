"""Putting files back. Nothing is overwritten or removed unless a snapshot on record holds it."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path, PurePath

from deile.api import DeileError, a_few
from deile_plugin_undo.history import Began, Change, Ended, History, Redone, Undone
from deile_plugin_undo.vault import Snapshot, Vault, joined

_CLOCK_SLACK_S = 2  # Some file systems round times down by that much.

Steps = dict[str, str]
"""Paths, each with git's letter for what is done to it."""


async def undo(vault: Vault, change: Change, *, force: bool) -> Steps:
    """Put back only the paths that the change touched."""
    began = change.began
    after = change.after or await vault.snapshot(began.named)
    touched = await vault.changes(began.before, after)
    if any(PurePath(path).name == ".gitignore" for path in touched):
        # A file that was ignored is not in the checkpoint. If the turn changed the rules, it only looks new.
        added = [path for path, letter in touched.items() if letter == "A" and path not in began.named]
        for path in await vault.ignored_in(began.before, added):
            del touched[path]
    now, steps = await _plan(vault, touched, after, began.before, force)
    if not force:
        if not change.ended and (unsure := [path for path, letter in steps.items() if letter != "A"]):
            raise _refusal("that turn never ended, so these may hold your own later work", unsure, "undoes them")
        if moved := await _moved_in(vault, change, now, steps):
            raise _refusal("these look moved from a place that undo has no copy of", moved, "removes them")
    await vault.app.ledger.append(Undone(id=began.id, before=now), subject=vault.key)
    await _carry_out(vault, steps, began.before, began.folders)
    for path in sorted(vault.notes(began.before).left_out):
        if not os.path.lexists(vault.root / path):
            vault.app.out.warn(f"{path} cannot be brought back: it was unreadable, or too large to keep a copy of.")
    return steps


async def redo(vault: Vault, change: Change, *, force: bool) -> Steps:
    began, target = change.began, change.undone_from
    assert target
    touched = await vault.changes(began.before, change.after or target)
    now, steps = await _plan(vault, touched, began.before, target, force)
    overwrites = steps.keys() & await vault.changes(began.before, now)
    await vault.app.ledger.append(Redone(id=began.id, before=now if overwrites else None), subject=vault.key)
    await _carry_out(vault, steps, target, began.folders)
    if overwrites:
        await vault.app.ledger.append(Ended(id=began.id, after=await vault.snapshot(steps)), subject=vault.key)
    return steps


async def undo_all(vault: Vault, changes: Sequence[Change], *, force: bool) -> list[Steps]:
    """Undo these, in the order given. If one is refused, those before it are redone."""
    done: list[Steps] = []
    try:
        for change in changes:
            done.append(await undo(vault, change, force=force))
    except Refused:
        for change in (await History.of(vault)).undone[::-1][: len(done)]:
            await redo(vault, change, force=True)
        raise
    return done


async def abandon(vault: Vault, began: Began, paths: Collection[str]) -> None:
    """Take back a change that failed halfway, and leave nothing to redo."""
    _, steps = await _plan(vault, paths, began.before, began.before, force=True)
    await _carry_out(vault, steps, began.before, began.folders)


@contextmanager
def owners_kept(places: Collection[Path]) -> Iterator[None]:
    """Git replaces a file with a new one, which would belong to whoever runs it."""
    before = {place: place.lstat() for place in places if os.path.lexists(place)}
    yield
    for place, status in before.items():
        with suppress(OSError):
            os.lchown(place, status.st_uid, status.st_gid)


class Refused(DeileError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"Nothing was done, for {reason}")


def _refusal(reason: str, paths: Sequence[str], effect: str) -> Refused:
    return Refused(f"{reason}: {a_few(paths)}. --force {effect}, and can be reversed.")


async def _plan(
    vault: Vault, touched: Collection[str], expected: Snapshot, target: Snapshot, force: bool
) -> tuple[Snapshot, Steps]:
    """The folder as it is now, and the steps that make the touched paths what they are in `target`."""
    now = await vault.snapshot(touched)  # Named, for one of them may be ignored by now.
    no_copy = vault.notes(target).left_out
    # A file that has outgrown checkpoints looks deleted, and one that is overwritten could not be brought back.
    if too_large := sorted(vault.notes(now).left_out.intersection(touched) - no_copy):
        raise Refused(f"{too_large[0]} is unreadable, or too large to keep a copy of. Move it away first.")
    wanted = set(touched) - no_copy
    steps = {path: letter for path, letter in (await vault.changes(now, target)).items() if path in wanted}
    for path in (path for path, letter in steps.items() if letter == "A"):
        if stray := next((item for item in _in_the_way(vault.root, path) if item not in steps), None):
            raise Refused(f"{stray} is in the way of {path}. Move it away first.")
    if not force and (edited := sorted(steps.keys() & await vault.changes(expected, now))):
        raise _refusal("these have changed since", edited, "overwrites them")
    return now, steps


def _in_the_way(root: Path, path: str) -> Iterator[str]:
    """What git would remove to make room for a new file."""

    def is_folder(place: Path) -> bool:
        return os.path.isdir(place) and not place.is_symlink()  # noqa: PTH112  Path.is_dir can raise.

    for parent in reversed(PurePath(path).parents[:-1]):
        if not is_folder(root / parent):
            yield from [str(parent)] if os.path.lexists(root / parent) else []
            return
    if is_folder(root / path):
        yield from (str(item.relative_to(root)) for item in (root / path).rglob("*") if not is_folder(item))


async def _moved_in(vault: Vault, change: Change, now: Snapshot, steps: Mapping[str, str]) -> list[str]:
    """Files to be removed that are older than the turn, and whose content its checkpoint does not hold."""
    start = change.at.timestamp() - _CLOCK_SLACK_S
    old = [path for path, letter in steps.items() if letter == "D" and (vault.root / path).lstat().st_mtime < start]
    if not old:
        return []
    held, current = set((await vault.blobs(change.began.before)).values()), await vault.blobs(now)
    return [path for path in old if current[path] not in held]


async def _carry_out(vault: Vault, steps: Mapping[str, str], target: Snapshot, folders: Collection[str]) -> None:
    """Folders that become empty are removed too, except for `folders`."""
    try:
        for path in (path for path, letter in steps.items() if letter == "D"):
            (vault.root / path).unlink(missing_ok=True)
            with suppress(OSError):
                for folder in takewhile(lambda parent: str(parent) not in folders, PurePath(path).parents[:-1]):
                    (vault.root / folder).rmdir()
        if written := [path for path, letter in steps.items() if letter != "D"]:
            git, modes = await vault.spare_index(target), vault.notes(target).modes
            try:
                with owners_kept([vault.root / path for path in written]):
                    await git("checkout-index", "--force", "-z", "--stdin", stdin=joined(written))
            finally:
                for path in modes.keys() & written:
                    with suppress(FileNotFoundError):
                        (vault.root / path).chmod(modes[path])
    except (OSError, DeileError) as error:
        raise DeileError(
            f"Only some files were put back: {error}\nMend that, reverse this step (`deile undo --redo` reverses an"
            " undo, and `deile undo` a redo), and try again."
        ) from None
