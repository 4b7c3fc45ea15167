"""Showing the stages as they happen."""

from dataclasses import dataclass
from datetime import UTC, datetime

from rich.table import Table
from rich.text import Text

from deile.api import App, Event, Listener, Notice, Replied, ToolFinished, ToolStarted, one_line
from deile_plugin_pipeline.state.journal import Journal
from deile_plugin_pipeline.state.place import Place

MARKS = {"passed": ("✓ ", "green"), "failed": ("✗ ", "red"), "person": ("? ", "yellow"), "reviewer": ("! ", "yellow")}
_WIDTH = 11


def hanging(margin: Text, text: str) -> Table:
    """A line that wraps between words, and under its own start."""
    grid = Table.grid()
    grid.add_column(no_wrap=True, min_width=margin.cell_len)
    grid.add_column(overflow="fold")
    grid.add_row(margin, Text(text))
    return grid


@dataclass
class Narrator:
    app: App
    alone: bool
    """One issue in the foreground: its tool calls are shown, and its number is not."""
    journal: Journal
    _last: tuple[Place, str] | None = None

    def say(self, place: Place, stage: str, text: str, outcome: str = "") -> None:
        data: dict[str, object] = {
            "type": "stage",
            "pull_request" if place.pull else "issue": place.number,
            "stage": stage,
            "text": text,
            "outcome": outcome or None,
        }
        self.journal.add(data | {"text": one_line(self.app.redact(text), 1000)})
        heading = "" if self.alone and self._last == (place, stage) else stage
        self._last = place, stage
        margin = Text.assemble(
            "" if self.alone else (f"{datetime.now(UTC):%H:%M:%S} ", "dim"),
            "" if self.alone else f"{place} ".ljust(5),
            (heading.ljust(_WIDTH), "bold"),
            MARKS.get(outcome, ""),
        )
        # Redacted first, for a secret that is cut or wrapped would not be recognised.
        self.app.out.progress(hanging(margin, one_line(self.app.redact(text), 400)), data=data)

    def excerpt(self, output: str) -> None:
        if self.alone:
            lines = [line for line in output.splitlines() if line.strip(" -=_")][-8:]
            self.app.out.progress(*(Text(f"{'':{_WIDTH}}  {line[:200]}", "dim") for line in lines))

    def listener(self, place: Place, stage: str) -> Listener:
        show = self.app.out.listener(" " * _WIDTH, issue=place.number, stage=stage)

        def listen(event: Event) -> None:
            if line := _line(event):
                self.journal.add({"stage": stage, "text": one_line(self.app.redact(line), 300)}, place)
            if self.alone:
                show(event)
            elif isinstance(event, Notice):
                self.say(place, stage, event.text)

        return listen


def _line(event: Event) -> str:
    match event:
        case ToolStarted(name=name, caption=caption):
            return f"• {name} {caption}"
        case ToolFinished(ok=False, text=text) | Replied(text=text) | Notice(text=text):
            return text
    return ""
