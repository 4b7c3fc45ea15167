"""`deile undo`."""

from datetime import datetime

import click

from deile.api import App, DeileError, UsageError, with_app
from deile.internal import Output
from deile_plugin_undo import restore
from deile_plugin_undo.history import History
from deile_plugin_undo.snapshot import ADDED, DELETED, MODIFIED, TYPE_CHANGED, Diff
from deile_plugin_undo.store import SnapshotStore

_UNDO_VERBS = {ADDED: "restored", DELETED: "removed", MODIFIED: "reverted", TYPE_CHANGED: "reverted"}
_REDO_VERBS = {ADDED: "restored", DELETED: "removed", MODIFIED: "changed", TYPE_CHANGED: "changed"}


def _parse_time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("give an ISO time, such as 2026-03-01T13:00") from None


@click.command()
@click.option("--redo", is_flag=True, help="Reverse the last undo.")
@click.option("--force", is_flag=True, help="Continue even if later edits would be overwritten.")
@click.option("--since", type=_parse_time, metavar="TIME", help="Undo every turn since this ISO time.")
@with_app
async def undo(app: App, redo: bool, force: bool, since: datetime | None) -> None:
    """Revert the files that the last turn changed. Repeat the command to go further back.

    To take back the conversation too, use `deile rewind`. To go back to a backup of DEILE's data, use `deile restore`.
    """
    if redo and since:
        raise UsageError("Choose one of --redo and --since.")
    store = SnapshotStore(app.active_project, app.out)
    if redo:
        await _redo(store, app.out, force=force)
    else:
        await undo_turns(store, app.out, since=since, force=force)


async def undo_turns(store: SnapshotStore, out: Output, *, since: datetime | None, force: bool) -> None:
    async with store.locked():
        history = await History.load(store)
        if since:
            changes = [change for change in reversed(history.done) if change.at >= since.astimezone()]
        elif history.done:
            changes = [history.done[-1]]
        else:
            raise DeileError(f"There is nothing to undo in {store.root}.")
        results = await restore.undo_all(store, changes, force=force)
    for change, edits in zip(changes, results, strict=True):
        out.progress(f'Undid "{change.began.label}":', *_describe(edits, _UNDO_VERBS))
    if not changes:
        text = "No file has changed since then."
    elif len(changes) == 1:
        text = "Run `deile undo --redo` to reverse this."
    else:
        text = "Run `deile undo --redo` once for each turn to reverse this."
    out.result({"paths": sorted({path for edits in results for path in edits})}, text)


async def _redo(store: SnapshotStore, out: Output, *, force: bool) -> None:
    async with store.locked():
        history = await History.load(store)
        if not history.undone:
            raise DeileError(f"There is nothing to redo in {store.root}.")
        undone = history.undone[-1]
        edits = await restore.redo(store, undone, force=force)
    out.progress(f'Redid "{undone.change.began.label}":', *_describe(edits, _REDO_VERBS))
    out.result({"paths": sorted(edits)}, "Run `deile undo` to reverse this.")


def _describe(edits: Diff, verbs: dict[str, str]) -> list[str]:
    return [f"  {verbs[status]} {path}" for path, status in edits.items()]
