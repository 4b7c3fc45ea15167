"""Sessions with their names and holds, and finding one by what the user typed."""

from __future__ import annotations

from dataclasses import dataclass

from deile.api import App, Sessions, SessionSummary, UsageError, first_line
from deile_plugin_sessions.earlier import import_earlier_sessions
from deile_plugin_sessions.records import Held, Named


@dataclass(frozen=True)
class Card:
    summary: SessionSummary
    name: str
    held: bool

    @property
    def id(self) -> str:
        return self.summary.id

    @property
    def title(self) -> str:
        return self.name or first_line(self.summary.opening, 46)

    def as_data(self) -> dict[str, object]:
        return {**vars(self.summary), "name": self.name, "held": self.held}


async def cards(app: App, *, workers: bool = False) -> list[Card]:
    """Latest first."""
    await import_earlier_sessions(app)
    names = {entry.session: entry.record.name for entry in await app.ledger.read(Named)}
    holds = {entry.session: entry.record.held for entry in await app.ledger.read(Held)}
    summaries = await Sessions(app).summaries(workers=workers)
    return [Card(summary, names.get(summary.id, ""), holds.get(summary.id, False)) for summary in summaries]


def here(app: App, card: Card) -> bool:
    """Whether it has anything to show in this project. An imported session belongs to none, and so to all."""
    folder = card.summary.folder
    return card.summary.messages > 0 and (folder is None or folder.is_relative_to(app.project))


async def find(app: App, text: str) -> Card:
    """By its name, or by the start of its id."""
    known, wanted = await cards(app, workers=True), text.strip().casefold()
    found = [card for card in known if wanted in (card.id, card.name.casefold())]
    found = found or [card for card in known if card.id.startswith(wanted)]
    if not wanted or not found:
        raise UsageError(f"There is no session '{text}'. See `deile sessions list --all`.")
    if len(found) > 1:
        raise UsageError(f"'{text}' fits several sessions. Give one id: {', '.join(card.id for card in found[:8])}.")
    return found[0]
