"""What the commands take: issue numbers and text."""

import sys

import click

from deile.api import UsageError
from deile_plugin_pipeline.state.place import Place

_LONGEST = 60_000


def _place(context: click.Context, argument: click.Parameter, text: str) -> Place:
    if (place := Place.parse(text)) is None or (place.pull and argument.name == "number"):
        raise click.BadParameter(f"'{text}' is not an issue number.")
    return place


item_place = click.argument("place", metavar="NUMBER", callback=_place)
item_option = click.option(
    "--item",
    metavar="NUMBER",
    callback=lambda context, option, text: text and _place(context, option, text),
    help="Work on no other issue or pull request.",
)
issue_number = click.argument("number", callback=lambda *given: _place(*given).number)


def read_text(text: str) -> str:
    """The text itself, or standard input for `-`."""
    if text == "-":
        text = sys.stdin.buffer.read(_LONGEST * 4 + 1).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise UsageError("The text is not UTF-8. Save it again as UTF-8.")
    if len(text) > _LONGEST:
        raise UsageError(f"The text is over {_LONGEST:,} characters. Commit it as a file, and name that file instead.")
    return text.replace("\r\n", "\n").strip()
