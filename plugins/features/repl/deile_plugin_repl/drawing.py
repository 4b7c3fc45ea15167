"""Rendering a Markdown block with rich. It uses the terminal's own colours and no backgrounds, to suit any theme."""

import textwrap
from collections.abc import Sequence
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token as MarkdownToken
from pygments.token import Token
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.markdown import Heading, Markdown, MarkdownElement, TableElement
from rich.padding import Padding
from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.table import Table
from rich.theme import Theme

from deile_plugin_repl.blocks import Block

# HTML, references and images are disabled, or `<div>`, `[1]: a source` and an image's URL would not be shown.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable(["reference", "image"])
_THEME = Theme({"markdown.code": "cyan", "markdown.link": "underline", "markdown.link_url": "underline"})
_CODE_THEME = ANSISyntaxTheme(
    {
        Token.Comment: Style(dim=True),
        Token.Keyword: Style(color="magenta"),
        Token.Literal: Style(color="green"),
        Token.Name.Builtin: Style(color="cyan"),
        Token.Name.Class: Style(bold=True),
        Token.Name.Function: Style(bold=True),
        Token.Name.Tag: Style(color="cyan"),
        Token.Generic.Deleted: Style(color="red"),
        Token.Generic.Inserted: Style(color="green"),
    }
)


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.stylize("bold")
        yield self.text


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for part in super().__rich_console__(console, options):
            if isinstance(part, Table):
                for column in part.columns:
                    column.overflow = "fold"
            yield part


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "heading_open": _Heading,
        "table_open": _Table,
    }


class _Prose:
    def __init__(self, text: str) -> None:
        self._markdown = _Markdown("", code_theme="ansi_light", hyperlinks=False)  # A link must show where it leads.
        self._markdown.parsed = _PARSER.parse(text)
        for token in self._markdown.parsed:
            _keep_as_written(token.children or ())

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        with console.use_theme(_THEME):
            lines = console.render_lines(self._markdown, options, pad=False, new_lines=True)
        return [segment for line in lines if any(part.text.strip() for part in line) for segment in line]


def _keep_as_written(tokens: Sequence[MarkdownToken]) -> None:
    """Keep line breaks, and the characters in `__init__.py` and `2*3*4` that Markdown would read as emphasis."""
    open_markers_are_literal: list[bool] = []
    previous_character = ""
    for token in tokens:
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.tag in ("em", "strong"):
            is_opening = token.nesting > 0
            if is_opening:
                inside_word = previous_character.isascii() and previous_character.isalnum()
                is_literal = token.markup.startswith("_") or inside_word
                open_markers_are_literal.append(is_literal)
            else:
                is_literal = open_markers_are_literal.pop()
            if is_literal:
                token.type = "text"
                token.tag = ""
                token.content = token.markup
        previous_character = token.content[-1:]


def draw(block: Block) -> RenderableType:
    if block.language is not None:
        code = Syntax("", block.language or "text", theme=_CODE_THEME).highlight(
            textwrap.indent(f"{block.text}\n", "  ")
        )
        code.no_wrap = True
        code.remove_suffix("\n")
        return code
    indent = len(block.text) - len(block.text.lstrip(" "))
    return Padding(_Prose(textwrap.dedent(block.text)), (0, 0, 0, min(indent, 12)))
