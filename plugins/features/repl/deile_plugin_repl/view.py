"""An agent's events, as they appear in the scrollback."""

from collections.abc import Iterable
from dataclasses import replace

from rich.text import Text

from deile.api import App, Event, ReasoningDelta, Replied, Subtask, TextDelta, ToolFinished, ToolStarted, one_line
from deile_plugin_repl import DETAILS, STREAMING
from deile_plugin_repl.blocks import Block, Blocks
from deile_plugin_repl.panel import Panel

_DETAIL_LINES = 6


class View:
    def __init__(self, app: App) -> None:
        self.activity = ""
        """What the agent is doing, in a word or two."""
        self._app, self._blocks, self._progress = app, Blocks(), app.out.listener()
        self._after_text, self.panel = False, Panel()

    @property
    def pending(self) -> str:
        """What is not yet in the scrollback."""
        return self._app.redact.split(self._blocks.pending)[0].rstrip()

    def show(self, event: Event) -> None:
        streaming = self._app.settings[STREAMING]
        match event:
            case ReasoningDelta():
                self.activity = "thinking"
            case TextDelta(text=text):
                self.activity = "writing"
                self._draw(self._blocks.feed(text) if streaming else ())
            case Replied(text=text):
                self.say("" if streaming else text)
            case Subtask(state=state):
                self.panel.hear(replace(event, title=self._app.redact(event.title), text=self._app.redact(event.text)))
                if state in ("done", "failed"):
                    self._progress(event)
            case _:
                if isinstance(event, ToolFinished):
                    self.panel.clear()
                self.say("")
                if self._after_text:
                    self._app.out.progress("")
                self._after_text = False
                self.activity = event.name if isinstance(event, ToolStarted) else "waiting"
                self._progress(event)
                if isinstance(event, ToolFinished) and event.ok and self._app.settings[DETAILS]:
                    lines = event.text.split("\n", _DETAIL_LINES)[:_DETAIL_LINES]
                    self._app.out.progress(*(Text(f"  {one_line(line)}", "dim") for line in lines))

    def say(self, text: str) -> None:
        """Draw this Markdown, after whatever was pending."""
        self._draw([*self._blocks.feed(text), *self._blocks.finish()])

    def begin(self) -> None:
        self.activity, self._after_text = "working", True

    def _draw(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            from deile_plugin_repl.drawing import draw  # A tenth of a second, which the first prompt does not wait for.

            self._app.out.result(
                {}, *[""] * (not block.joined), draw(replace(block, text=self._app.redact(block.text)))
            )
            self._after_text = True
