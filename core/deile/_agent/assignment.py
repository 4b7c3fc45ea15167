"""The terms of a session that a plugin opens."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deile._contracts.money import Cap
from deile._contracts.tool import ToolContext

Choice = Literal["once", "session", "always", "no"]


@dataclass(frozen=True)
class Question:
    call_id: str
    tool: str
    reason: str
    preview: str
    """A command, or a unified diff."""
    lasting: bool
    """Whether the answer can be `session` or `always`."""


@dataclass(frozen=True, kw_only=True)
class Assignment:
    persona: str | None = None
    read_only: bool = False
    """Whatever the persona says."""
    model: str | None = None
    subject: str | None = None
    """What it is filed under in the ledger. With one, it is not listed among the user's sessions."""
    caps: tuple[Cap, ...] = ()
    ask: Callable[[Question], Awaitable[Choice | None]] | None = None
    """Takes the questions in place of the terminal. None is the answer when there is nobody to ask."""
    parent: ToolContext | None = None
    """The session whose budget, permissions and model it shares. It gets the tools that workers get."""
    root: Path | None = None
    """A copy of the parent's project to work in."""
    name: str = ""
    """What its questions call it."""
