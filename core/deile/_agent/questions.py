"""Asking the user about a tool call, on the terminal."""

from __future__ import annotations

import asyncio
import os
import sys
import termios
from dataclasses import dataclass
from typing import Literal

from rich.text import Text

from deile._agent.permissions import Ruling
from deile._app.app import App

Choice = Literal["once", "session", "always", "no"]
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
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
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return Answer("no", "nobody")
    diff = preview.startswith("--- ")
    lines = [Text(f"  {line}", _DIFF_STYLES.get(line[:1], "") if diff else "bold") for line in preview.split("\n")]
    app.out._show(app.out._stderr, "", *lines, Text(f"Allow {tool}? Asking because {ruling.reason}.", "yellow"))
    options = "[y] once  [s] this session  [a] always  " if ruling.grants else "[y] once  "
    while True:
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
        print(f"{options}[n] no, or type why not: ", end="", file=sys.stderr, flush=True)
        typed = await _read_line()
        choice = _CHOICES.get(typed.lower(), "no")
        if choice in ("once", "no") or ruling.grants:
            return Answer(choice, "user", typed if choice == "no" and typed.lower() not in ("n", "no") else "")


async def _read_line() -> str:
    """Waits without blocking the loop, so that Ctrl-C still works."""
    loop, ready, terminal = asyncio.get_running_loop(), asyncio.Event(), sys.stdin.fileno()
    loop.add_reader(terminal, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(terminal)
    return os.read(terminal, 4096).decode(errors="replace").strip()
