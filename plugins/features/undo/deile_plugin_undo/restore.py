"""Putting files back."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import PurePath

from deile.api import DeileError
from deile_plugin_undo.history import Change, Redone, Undone
from deile_plugin_undo.vault import Snapshot, Vault, joined


async def undo(vault: Vault, change: Change, *, force: bool) -> dict[str, str]:
    """Put back only the paths that the change touched. Returns each with the letter for what was done to it."""
    began, now = change.began, await vault.snapshot(change.began.named)
    steps = await _plan(vault, now, change.after or now, began.before, force)
    await _guarded(vault, Undone(id=began.id, before=now), steps)
    # A file that was ignored is not in the checkpoint. If the turn changed the rules, it only looks new.
    rules = {path: letter for path, letter in steps.items() if PurePath(path).name == ".gitignore"}
    await _carry_out(vault, rules, began.before)
    added = [path for path, letter in steps.items() if letter == "D" and path not in began.named and path not in rules]
    spared = await vault.ignored(added) if added else set()
    steps = {path: letter for path, letter in steps.items() if path not in spared}
    await _carry_out(vault, steps, began.before)
    return steps


async def redo(vault: Vault, change: Change, *, force: bool) -> dict[str, str]:
    assert change.undone_from
    now, target = await vault.snapshot(change.began.named), change.undone_from
    touched = await vault.changes(change.began.before, change.after or target)
    steps = await _plan(vault, now, change.began.before, target, force, touched)
    await _guarded(vault, Redone(id=change.began.id), steps)
    await _carry_out(vault, steps, target)
    return steps


async def _plan(
    vault: Vault, now: Snapshot, expected: Snapshot, target: Snapshot, force: bool, only: Collection[str] | None = None
) -> dict[str, str]:
    touched = await vault.changes(target, expected) if only is None else only
    steps = {path: letter for path, letter in (await vault.changes(now, target)).items() if path in touched}
    # A file that has outgrown checkpoints looks deleted, and one that is overwritten could not be brought back.
    too_large = sorted(vault.notes(now).left_out.intersection(touched) - vault.notes(target).left_out)
    if too_large:
        raise DeileError(f"{too_large[0]} is too large to keep a copy of. Move it away first.")
    if not force and (edited := sorted(steps.keys() & await vault.changes(expected, now))):
        names = ", ".join(edited[:10])
        raise DeileError(f"Nothing was done, for these have changed since: {names}. --force overwrites them.")
    return {path: letter for path, letter in steps.items() if path not in vault.notes(target).left_out}


async def _guarded(vault: Vault, record: Undone | Redone, steps: Mapping[str, str]) -> None:
    """Record the step, unless it would put a file in place of a folder that holds something we have no copy of."""
    for path in (path for path, letter in steps.items() if letter == "A"):
        if (place := vault.root / path).is_dir() and not place.is_symlink():
            held = (str(item.relative_to(vault.root)) for item in place.rglob("*") if not item.is_dir())
            if stray := next((item for item in held if item not in steps), None):
                raise DeileError(f"Nothing was done, for {stray} is in the way of {path}. Move it away first.")
    await vault.app.ledger.append(record, subject=vault.key)


async def _carry_out(vault: Vault, steps: Mapping[str, str], target: Snapshot) -> None:
    for path in (path for path, letter in steps.items() if letter == "D"):
        (vault.root / path).unlink(missing_ok=True)
        with suppress(OSError):
            for folder in PurePath(path).parents[:-1]:
                (vault.root / folder).rmdir()
    if written := [path for path, letter in steps.items() if letter != "D"]:
        index = vault.folder / "restore-index"
        index.with_suffix(".lock").unlink(missing_ok=True)
        git = vault.with_index(index)
        await git("read-tree", target.tree)
        await git("checkout-index", "--force", "-z", "--stdin", stdin=joined(written))
        modes = vault.notes(target).modes
        for path in modes.keys() & written:
            (vault.root / path).chmod(modes[path])
