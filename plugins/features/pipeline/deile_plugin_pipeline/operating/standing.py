"""The items in hand, each with its history."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from deile.api import App, Entry, Record, UsageError
from deile_plugin_pipeline.commands.project import open_project
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.board import Board, Card
from deile_plugin_pipeline.state.place import Place
from deile_plugin_pipeline.state.progress import Progress


@dataclass(frozen=True)
class Standing:
    card: Card
    history: Sequence[Entry[Record]]

    @cached_property
    def progress(self) -> Progress:
        return Progress.of(self.history)

    @property
    def since(self) -> datetime:
        """When anything last happened to it."""
        return self.history[-1].at if self.history else datetime.now(UTC)


async def board_of(app: App) -> Board | None:
    """None in a folder that no pipeline has worked for, such as one that is no repository."""
    if not await app.store.query("SELECT 1 FROM pipeline_repos LIMIT 1"):
        return None
    try:
        return (await open_project(app))[1]
    except UsageError:
        if app.settings.source("forge.repo") or (app.project / ".git").exists():
            raise
        return None


async def standings(board: Board, cards: Sequence[Card]) -> AsyncIterator[Standing]:
    for card in cards:
        yield Standing(card, await board.app.ledger.read(*records.KINDS, subject=f"{board.repo}{card.place}"))


def place_of(board: Board, entry: Entry[Record]) -> Place | None:
    """None for a record of another repository."""
    rest = (entry.subject or "").removeprefix(board.repo)
    return Place.parse(rest) if rest != entry.subject and rest[:1] in ("#", "!") else None
