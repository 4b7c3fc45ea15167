"""The terminal. Results go to stdout and progress to stderr, and control characters are never passed through."""

from __future__ import annotations

import json
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, replace

from rich.console import Console, RenderableType
from rich.text import Text

from deile._app.keyboard import read_line
from deile._contracts.errors import UsageError
from deile._contracts.events import Edited, Event, Notice, Subtask, TodosChanged, ToolFinished, ToolStarted
from deile._contracts.text import first_line, one_line, printable
from deile._state.secrets import Redactor

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_DIFF_LINES = 40


class Output:
    """Prints a command's results, progress and warnings. Strings are never read as markup: for colour, use rich."""

    def __init__(self, *, json: bool, redact: Redactor) -> None:
        self.json = json
        self._redact = redact
        self._stdout = Console(markup=False, highlight=False, emoji=False)
        self._stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)
        self._warned: set[str] = set()
        self.keyboard: Callable[[str, bool], Awaitable[str]] = read_line
        """Shows a prompt and reads a line, without echo if asked. The REPL replaces it with its own reader."""
        self.picker: Callable[[str, Sequence[str]], Awaitable[int | None]] = self._pick_by_number
        """Shows a prompt and options, and returns the chosen one's index, or None. The REPL replaces it too."""

    @property
    def interactive(self) -> bool:
        """Whether there is a person to ask."""
        return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())

    async def ask(self, prompt: str, *, hidden: bool = False) -> str:
        if not self.interactive:
            raise UsageError(f"There is no terminal on which to ask for: {prompt.strip(': ')}. Give it as an argument.")
        return (await self.keyboard(prompt, hidden)).strip()

    async def choose(self, what: str, options: Sequence[str]) -> int:
        """Show a numbered list, and return the index of the option that the user picks."""
        index = await self.picker(f"{what} (1 to {len(options)}): ", [self._redact(option) for option in options])
        if index is None:
            raise UsageError("Nothing was chosen.")
        return index

    async def _pick_by_number(self, prompt: str, options: Sequence[str]) -> int | None:
        if self.interactive:
            self._show(self._stderr, *(f"{number:>3}. {option}" for number, option in enumerate(options, 1)))
        typed = await self.ask(prompt)
        is_listed = typed.isdecimal() and len(typed) < 6 and 1 <= int(typed) <= len(options)
        return int(typed) - 1 if is_listed else None

    def result(self, data: Mapping[str, object], *shown: RenderableType) -> None:
        """Print a command's result: `data` as one JSON line under `--json`, and otherwise `shown`."""
        if self.json:
            self._line({"type": "result", "status": "done", **data})
        else:
            self._show(self._stdout, *shown)

    def progress(self, *shown: RenderableType, data: Mapping[str, object] | None = None) -> None:
        """Show progress. Under `--json`, print `data` instead if there is any. It needs a `type` field."""
        if not self.json:
            self._show(self._stderr, *shown)
        elif data:
            self._line(data)

    def warn(self, text: str) -> None:
        """Show a warning on stderr. The same text is shown only once."""
        if text not in self._warned:
            self._warned.add(text)
            self._show(self._stderr, Text.assemble(("warning: ", "yellow"), self._redact(text)))

    def listener(self, indent: str = "", **tags: object) -> Callable[[Event], None]:
        """A listener that prints an agent's progress. Under `--json` it prints each event, with `tags` added."""
        running: dict[str, ToolStarted] = {}
        latest_call_id = ""

        def name_failed_call(event: Event) -> Event:
            """Calls can run at once, so a failure that is not printed below its own call must say whose it is."""
            nonlocal latest_call_id
            if isinstance(event, ToolStarted):
                running[event.call_id] = event
                latest_call_id = event.call_id
            elif isinstance(event, ToolFinished):
                started = running.pop(event.call_id, None)
                if started and not event.ok and event.call_id != latest_call_id:
                    caption = one_line(self._redact(started.caption), 30)
                    return replace(event, text=f"{started.name} {caption}: {event.text.lstrip()}")
            return event

        def listen(event: Event) -> None:
            if self.json:
                self._line({"type": event.type, **asdict(event), **tags})
            elif isinstance(event, Edited):
                lines = event.diff.split("\n")[2:]  # Without the `---` and `+++` lines.
                self._show(self._stderr, *coloured(lines[:_DIFF_LINES]))
                if len(lines) > _DIFF_LINES:
                    self._show(self._stderr, Text(f"  … {len(lines) - _DIFF_LINES} more lines", "dim"))
            elif line := self._caption(name_failed_call(event)):
                line = Text(indent) + line
                if self._stderr.is_terminal and not isinstance(event, Notice | ToolFinished):
                    line.truncate(self._stderr.width, overflow="ellipsis")
                self._show(self._stderr, line)

        return listen

    def _caption(self, event: Event) -> Text | None:
        match event:
            case ToolStarted(name=name, caption=caption, asks=asks):
                shown = "" if asks else one_line(self._redact(caption), max(100, self._stderr.width))
                return Text.assemble(("• ", "dim"), (one_line(name), "cyan"), " ", shown)
            case TodosChanged(items=items) if items:
                done = sum(item.status == "completed" for item in items)
                current = next((item.text for item in items if item.status == "in_progress"), "")
                return Text(f"  {done} of {len(items)} done. {one_line(self._redact(current))}", "dim")
            case ToolFinished(ok=False, text=text):
                return Text(f"  {first_line(text, 200)}", "red")
            case Subtask(number=number, title=title, state=state, text=text) if state != "waiting":
                if state == "running":
                    words = text or f"{one_line(title, 40)}: started"
                else:
                    words = f"{one_line(title, 40)}: {state}" + (f". {text}" if text else "")
                return Text(f"  [{number}] {one_line(self._redact(words), 200)}", "red" if state == "failed" else "dim")
            case Notice(text=text):
                return Text(self._redact(text), "yellow")
        return None

    def _line(self, data: Mapping[str, object]) -> None:
        sys.stdout.write(json.dumps(self._redact.within(dict(data)), default=str) + "\n")
        sys.stdout.flush()

    def _show(self, console: Console, *shown: RenderableType) -> None:
        for item in shown:
            if isinstance(item, Text) and not console.is_terminal:
                item = "\n".join(line.rstrip() for line in self._redact(item.plain).expandtabs().split("\n"))
            if isinstance(item, str):
                console.file.write(printable(self._redact(item)) + "\n")
                console.file.flush()
                continue
            # A pipe gets whole lines and wide tables. A terminal gets text wrapped at words, unless it is `no_wrap`.
            options = console.options if console.is_terminal else console.options.update(width=max(console.width, 200))
            if isinstance(item, Text):
                redacted = self._redact(item.plain)
                if redacted != item.plain:
                    item = Text(redacted, no_wrap=item.no_wrap)
                if item.no_wrap:
                    options = options.update(no_wrap=True, overflow="ignore")
            lines = Text()
            for segment in console.render(item, options):
                lines.append(printable(self._redact(segment.text)), segment.style)
            for line in lines.split():
                line.rstrip()
                console.print(line, soft_wrap=True)


def coloured(diff: Sequence[str]) -> list[Text]:
    return [Text(f"  {line}", _DIFF_STYLES.get(line[:1], ""), no_wrap=True) for line in diff]
