"""A person's answers: go on, yes, and no."""

import click

from deile.api import App, DeileError, UsageError, by_a_person, with_app
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.commands.arguments import item_place
from deile_plugin_pipeline.commands.project import look
from deile_plugin_pipeline.commands.views import standing
from deile_plugin_pipeline.daemon import presence
from deile_plugin_pipeline.observing.observe import Observation
from deile_plugin_pipeline.policy import policy_of
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.board import Board
from deile_plugin_pipeline.state.place import Place, is_open
from deile_plugin_pipeline.steps.telling import rejection

_HOLDS = {labels.BLOCKED, labels.WAITING}
_commit = click.option("--commit", help="Refuse unless this is the commit that waits.")


@click.command()
@item_place
@with_app
async def reset(app: App, place: Place) -> None:
    """Let a blocked or waiting issue go on, with fresh attempts. What it has cost still counts."""
    by_a_person()
    text = await let_go_on(app, place)
    app.out.result({"number": place.number, "text": text}, text)


async def let_go_on(app: App, place: Place, *, by_agent: bool = False) -> str:
    forge, board, seen = await look(app, place)
    holds = [(item, held) for item in (seen.item, seen.pull) if item and (held := item.labels & _HOLDS)]
    if by_agent and (seen.progress.scope.question or seen.progress.blocked or holds):
        raise UsageError(f"{place} waits for a person's answer, which no agent can give. The user has `deile inbox`.")
    if not (is_open(seen.item) or seen.progress.live):
        raise UsageError(f"{place} is closed. Open a new issue.")
    if not (seen.progress.live or seen.item.labels & _HOLDS):
        return f"Nothing holds {place}. {standing(seen, policy_of(board.app))}"
    for item, held in holds:
        await forge.relabel(item, remove=held)
    async with app.store.transaction():
        for record in [records.Answered(), records.Reset()] if seen.progress.live else []:
            await app.ledger.append(record, subject=place.subject(forge))
    return f"{place} can go on. {await _hand_over(board, seen)}"


@click.command()
@item_place
@_commit
@with_app
async def approve(app: App, place: Place, commit: str | None) -> None:
    """Say yes to the commit that waits for it. A later commit needs a new yes, and no yes excuses a failed check."""
    by_a_person()
    forge, board, seen = await look(app, place)
    head = _judged_commit(board, seen, commit)
    await app.ledger.append(records.Approved(head=head), subject=place.subject(forge))
    text = f"Approved {head[:8]}. {await _hand_over(board, seen)}"
    app.out.result({"number": place.number, "commit": head, "text": text}, text)


@click.command()
@item_place
@click.option("--reason", default="", help="What the implementer is told if the issue is reset.")
@_commit
@with_app
async def reject(app: App, place: Place, reason: str, commit: str | None) -> None:
    """Say no to the commit that waits. The issue is blocked until it is reset."""
    by_a_person()
    forge, board, seen = await look(app, place)
    head = _judged_commit(board, seen, commit)
    async with app.store.transaction():
        for record in rejection(head, reason):
            await app.ledger.append(record, subject=place.subject(forge))
    await _hand_over(board, seen)
    if seen.pull and seen.progress.merging:
        await forge.withdraw(seen.pull)
    text = f"A person rejected commit {head[:8]}. `deile pipeline reset {place.slug}` asks for another try."
    app.out.result({"number": place.number, "commit": head, "text": text}, text)


def _judged_commit(board: Board, seen: Observation, meant: str | None) -> str:
    if not (head := seen.judged):
        raise UsageError(f"No commit of {seen.place} waits for an answer. {standing(seen, policy_of(board.app))}")
    if meant and not head.startswith(meant.lower()):
        how = f"See `deile pipeline explain {seen.place.slug}`."
        raise DeileError(f"The commit that waits is {head[:8]}, not {meant}. {how}")
    return head


async def _hand_over(board: Board, seen: Observation) -> str:
    await board.add(seen.item)
    await board.answered(seen.place)
    if presence.wake(board):
        return "The running pipeline takes it from here."
    return f"Run `deile {'pipeline run' if seen.place.pull else f'solve {seen.place.slug}'}` to go on."
