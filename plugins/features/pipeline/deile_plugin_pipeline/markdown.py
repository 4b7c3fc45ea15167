"""Putting text from users, models and commands into Markdown so that it stays text."""

import re

from deile.api import one_line


def _fence(text: str, shortest: int) -> str:
    return "`" * max(shortest, 1 + max(map(len, re.findall("`+", text)), default=0))


def block(text: str) -> str:
    fence = _fence(text, 3)
    return f"{fence}\n{text.strip(chr(10))}\n{fence}"


def span(text: str) -> str:
    line = one_line(text, 500)
    return f"{_fence(line, 1)} {line} {_fence(line, 1)}"


def ends(text: str, size: int) -> str:
    """The start of a long output and, since failures are reported last, more of its end."""
    return text if len(text) <= size else f"{text[: size // 4]}\n[...]\n{text[-size * 3 // 4 :]}"
