"""Asking the user about a tool call, on the terminal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from rich.text import Text

from deile._agent.permissions import Ruling
from deile._app.app import App
from deile._app.output import coloured

Choice = Literal["once", "session", "always", "no"]
_CHOICES: dict[str, Choice] = {
    **dict.fromkeys(("y", "yes", "o", "once"), "once"),
    **dict.fromkeys(("s", "session"), "session"),
    **dict.fromkeys(("a", "always"), "always"),
}


@dataclass(frozen=True)
class Answer:
    choice: Choice
    by: Literal["user", "--yes", "nobody"]
    reason: str = ""


async def ask(app: App, tool: str, ruling: Ruling, preview: str) -> Answer:
    if app.yes:
        return Answer("once", "--yes")
    if not app.out.interactive:
        return Answer("no", "nobody")
    lines = app.redact(preview).split("\n")
    shown = (
        coloured(lines) if preview.startswith("--- ") else [Text(f"  {line}", "bold", no_wrap=True) for line in lines]
    )
    app.out._show(app.out._stderr, "", *shown, Text(f"Allow {tool}? Asking because {ruling.reason}.", "yellow"))
    options = "[y] once  [s] this session  [a] always  " if ruling.grants else "[y] once  "
    while True:
        typed = await app.out.ask(f"{options}[n] no, or type why not: ")
        choice = _CHOICES.get(typed.lower(), "no")
        if choice in ("once", "no") or ruling.grants:
            return Answer(choice, "user", typed if choice == "no" and typed.lower() not in ("n", "no") else "")
