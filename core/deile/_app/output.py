"""The terminal. Results go to stdout and progress to stderr, and whatever is shown is shown as text."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict

from rich.console import Console, RenderableType
from rich.text import Text

from deile._contracts.events import Event, Notice, ToolFinished, ToolStarted
from deile._contracts.text import one_line, printable
from deile._state.secrets import Redactor


class Output:
    """Strings are never read as markup. Pass a rich renderable for colour or a table."""

    def __init__(self, *, json: bool, redact: Redactor) -> None:
        self.json = json
        self._redact = redact
        self._stdout = Console(markup=False, highlight=False, emoji=False)
        self._stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)
        self._warned: set[str] = set()

    def result(self, data: Mapping[str, object], *shown: RenderableType) -> None:
        """A command's answer: `data` as one line under `--json`, and otherwise `shown`."""
        if self.json:
            self._line({"type": "result", "status": "done", **data})
        else:
            self._show(self._stdout, *shown)

    def progress(self, *shown: RenderableType, data: Mapping[str, object] | None = None) -> None:
        """News on the way. Under `--json` it is `data`, which needs a `type`, or nothing."""
        if not self.json:
            self._show(self._stderr, *shown)
        elif data:
            self._line(data)

    def warn(self, text: str) -> None:
        """Say it on stderr, once."""
        if text not in self._warned:
            self._warned.add(text)
            self._show(self._stderr, Text.assemble(("warning: ", "yellow"), self._redact(text)))

    def listener(self, indent: str = "", **tags: object) -> Callable[[Event], None]:
        """Shows an agent at work: a line for each tool call, or under `--json` each event, with `tags` added."""

        def listen(event: Event) -> None:
            if self.json:
                self._line({"type": event.type, **asdict(event), **tags})
            elif line := self._caption(event):
                line = Text(indent) + line
                if self._stderr.is_terminal and not isinstance(event, Notice):
                    line.truncate(self._stderr.width, overflow="ellipsis")
                self._show(self._stderr, line)

        return listen

    def _caption(self, event: Event) -> Text | None:
        match event:
            case ToolStarted(name=name, caption=caption):
                return Text.assemble(("• ", "dim"), (one_line(name), "cyan"), " ", one_line(self._redact(caption)))
            case ToolFinished(ok=False, text=text):
                return Text(f"  {one_line(text.strip().partition(chr(10))[0], 200)}", "red")
            case Notice(text=text):
                return Text(self._redact(text), "yellow")
        return None

    def _line(self, data: Mapping[str, object]) -> None:
        sys.stdout.write(json.dumps(self._redact.within(dict(data)), default=str) + "\n")
        sys.stdout.flush()

    def _show(self, console: Console, *shown: RenderableType) -> None:
        for item in shown:
            if isinstance(item, str):
                console.file.write(printable(self._redact(item)) + "\n")
                console.file.flush()
                continue
            # The terminal wraps a line of text, so that it can be copied whole; a pipe gets tables at full width.
            options = console.options.update(no_wrap=True, overflow="ignore") if isinstance(item, Text) else None
            if not options and not console.is_terminal:
                options = console.options.update(width=max(console.width, 200))
            lines = Text()
            for segment in console.render(item, options):
                lines.append(printable(self._redact(segment.text)), segment.style)
            for line in lines.split():
                line.rstrip()
                console.print(line, soft_wrap=True)
