"""Splitting streamed Markdown into blocks. Each is drawn once, so drawing time is linear in a reply's length."""

import re
from dataclasses import dataclass

_FENCE = re.compile(r"\s*(?P<marker>`{3,}(?=[^`]*$)|~{3,})\s*(?P<language>[\w+#.-]*)")
_LIST_ITEM = re.compile(r"([-*+]|\d+[.)])\s")
_BULLET = re.compile(r"[-*+]\s")
_TABLE_DELIMITER_ROW = re.compile(r"\s*\|?[\s:|-]*-[\s:|-]*")
_SOFT_LINE_LIMIT = 8
"""A block this long is split at a natural point: a bullet, or a blank line of code."""
_HARD_LINE_LIMIT = 40
_MAX_LINE_CHARACTERS = 4_000


@dataclass(frozen=True)
class Block:
    text: str
    language: str | None = None
    """None for prose. For code it is the fence's language, which may be empty."""
    is_continuation: bool = False
    """Whether it continues the previous block, with no blank line between them."""


class BlockSplitter:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._partial_line = ""
        self._open_fence: re.Match[str] | None = None
        self._is_continuation = False
        self._in_list = False
        self._finished: list[Block] = []

    @property
    def pending(self) -> str:
        """The text that is not yet part of a finished block."""
        return "\n".join([*self._lines, self._partial_line])

    def feed(self, text: str) -> list[Block]:
        """Add text, and return the blocks that it finishes."""
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        for line in lines:
            self._add_line(line.removesuffix("\r"))
        if len(self._partial_line) > _MAX_LINE_CHARACTERS:
            self._split_long_line()
        finished = self._finished
        self._finished = []
        return finished

    def finish(self) -> list[Block]:
        """End the text, and return its last blocks."""
        if self._partial_line:
            self._add_line(self._partial_line)
        self._end_block()
        self._partial_line = ""
        self._open_fence = None
        self._in_list = False
        return self.feed("")

    def _split_long_line(self) -> None:
        head, _, last_word = self._partial_line.rpartition(" ")
        if head and len(last_word) < _MAX_LINE_CHARACTERS:
            self._add_line(head)
            self._partial_line = last_word
        else:
            self._add_line(self._partial_line)
            self._partial_line = ""
        self._end_block(will_continue=True)

    def _add_line(self, line: str) -> None:
        if self._open_fence:
            self._add_code_line(line, self._open_fence["marker"])
        elif fence := _FENCE.match(line):
            self._end_block()
            self._open_fence = fence
        elif line.strip():
            self._add_prose_line(line)
        else:
            self._end_block()

    def _add_code_line(self, line: str, fence_marker: str) -> None:
        stripped = line.strip()
        closes_fence = stripped.startswith(fence_marker) and not stripped.strip(fence_marker[0])
        if closes_fence:
            self._end_block()
            self._open_fence = None
            return
        self._lines.append(line)
        limit = _HARD_LINE_LIMIT if stripped else _SOFT_LINE_LIMIT
        if len(self._lines) >= limit:
            self._end_block(will_continue=True)

    def _add_prose_line(self, line: str) -> None:
        limit = _SOFT_LINE_LIMIT if _BULLET.match(line) else _HARD_LINE_LIMIT
        if len(self._lines) >= limit:
            # The rest of a table needs the header again, or it would not be parsed as a table.
            table_header = self._lines[:2] if _TABLE_DELIMITER_ROW.fullmatch(self._lines[1]) else []
            self._end_block(will_continue=True)
            self._lines = table_header
        starts_item = bool(_LIST_ITEM.match(line.lstrip()))
        self._in_list = starts_item or (self._in_list and line[0].isspace())
        self._lines.append(line)

    def _end_block(self, *, will_continue: bool = False) -> None:
        if self._lines:
            self._finished.append(Block("\n".join(self._lines), self._language(), self._is_continuation))
        self._lines = []
        self._is_continuation = will_continue

    def _language(self) -> str | None:
        if self._open_fence:
            return self._open_fence["language"]
        is_indented_code = not self._in_list and all(line.startswith(("    ", "\t")) for line in self._lines)
        return "" if is_indented_code else None
