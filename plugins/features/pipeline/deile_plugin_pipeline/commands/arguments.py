"""What the commands take: issue numbers and text."""

import re
import sys

import click

from deile.api import UsageError

_LONGEST = 60_000


def as_number(text: str) -> int | None:
    match = re.fullmatch(r"#?([0-9]{1,15})", text.strip())
    return int(match[1]) if match else None


def _number(context: click.Context, argument: click.Parameter, text: str) -> int:
    if (number := as_number(text)) is None:
        raise click.BadParameter(f"'{text}' is not an issue number.")
    return number


issue_number = click.argument("number", callback=_number)


def read_text(text: str) -> str:
    """The text itself, or standard input for `-`."""
    if text == "-":
        text = sys.stdin.buffer.read(_LONGEST * 4 + 1).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise UsageError("The text is not UTF-8. Save it again as UTF-8.")
    if len(text) > _LONGEST:
        raise UsageError(f"The text is over {_LONGEST:,} characters. Commit it as a file, and name that file instead.")
    return text.replace("\r\n", "\n").strip()
