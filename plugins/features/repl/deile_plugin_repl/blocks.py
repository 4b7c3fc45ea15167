"""Cutting streamed Markdown into blocks that can each be drawn once, so that the work grows only with the length."""

import re
from dataclasses import dataclass

_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#.-]*)")
_ITEM = re.compile(r"([-*+]|\d+[.)])\s")
_RULE_UNDER_HEADINGS = re.compile(r"\s*\|?[\s:|-]*-[\s:|-]*")
_SOME_LINES, _MANY_LINES = 8, 40
_LONGEST_LINE = 4_000


@dataclass(frozen=True)
class Block:
    text: str
    language: str | None = None
    """None for Markdown. For code it may be empty."""
    joined: bool = False
    """It goes on from the block before, with no gap."""


class Blocks:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._partial = ""
        self._fence: re.Match[str] | None = None
        self._joined = self._in_list = False
        self._ready: list[Block] = []

    @property
    def pending(self) -> str:
        """What has arrived and is in no block yet."""
        return "\n".join([*self._lines, self._partial])

    def feed(self, text: str) -> list[Block]:
        *lines, self._partial = (self._partial + text).split("\n")
        for line in lines:
            self._take(line.removesuffix("\r"))
        if len(self._partial) > _LONGEST_LINE:
            head, _, rest = self._partial.rpartition(" ")
            head, self._partial = (head, rest) if head and len(rest) < _LONGEST_LINE else (self._partial, "")
            self._take(head)
            self._cut(more=True)
        ready, self._ready = self._ready, []
        return ready

    def finish(self) -> list[Block]:
        if self._partial:
            self._take(self._partial)
        self._cut()
        self._partial, self._fence, self._in_list = "", None, False
        return self.feed("")

    def _take(self, line: str) -> None:
        if fence := self._fence:
            if line.strip().startswith(fence[1]) and not line.strip().strip(fence[1][0]):
                self._cut()
                self._fence = None
                return
            self._lines.append(line)
            if len(self._lines) >= (_MANY_LINES if line.strip() else _SOME_LINES):
                self._cut(more=True)
        elif opening := _FENCE.match(line):
            self._cut()
            self._fence = opening
        elif not line.strip():
            self._cut()
        else:
            if len(self._lines) >= (_SOME_LINES if _ITEM.match(line) and line[0] in "-*+" else _MANY_LINES):
                headings = self._lines[:2] if _RULE_UNDER_HEADINGS.fullmatch(self._lines[1]) else []
                self._cut(more=True)
                self._lines = headings
            self._in_list = bool(_ITEM.match(line.lstrip())) or (self._in_list and line[0].isspace())
            self._lines.append(line)

    def _cut(self, *, more: bool = False) -> None:
        if self._lines:
            indented = not self._in_list and all(line.startswith(("    ", "\t")) for line in self._lines)
            language = self._fence[2] if self._fence else "" if indented else None
            self._ready.append(Block("\n".join(self._lines), language, self._joined))
        self._lines, self._joined = [], more
