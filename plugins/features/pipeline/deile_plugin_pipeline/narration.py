"""Showing the stages as they happen."""

from dataclasses import dataclass

from rich.text import Text

from deile.api import App, Event, Listener, Notice, one_line

MARKS = {"passed": ("✓ ", "green"), "failed": ("✗ ", "red"), "person": ("? ", "yellow"), "reviewer": ("! ", "yellow")}
_WIDTH = 11


@dataclass
class Narrator:
    app: App
    alone: bool
    """One issue in the foreground: its tool calls are shown, and its number is not."""
    _last: tuple[int, str] = (0, "")

    def say(self, number: int, stage: str, text: str, outcome: str = "") -> None:
        data = {"type": "stage", "issue": number, "stage": stage, "text": text, "outcome": outcome or None}
        heading = "" if self.alone and self._last == (number, stage) else stage
        self._last = number, stage
        line = Text.assemble(
            "" if self.alone else f"#{number} ",
            (heading.ljust(_WIDTH), "bold"),
            MARKS.get(outcome, ""),
            one_line(text, 400),
        )
        self.app.out.progress(line, data=data)

    def excerpt(self, output: str) -> None:
        if self.alone:
            lines = [line for line in output.splitlines() if line.strip()][-8:]
            self.app.out.progress(*(Text(f"{'':{_WIDTH}}  {line[:200]}", "dim") for line in lines))

    def listener(self, number: int, stage: str) -> Listener:
        if self.alone:
            return self.app.out.listener(" " * _WIDTH, issue=number, stage=stage)

        def notices(event: Event) -> None:
            if isinstance(event, Notice):
                self.say(number, stage, event.text)

        return notices
