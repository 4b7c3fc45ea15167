"""Sub-agents at work, above the prompt."""

from collections import deque
from dataclasses import dataclass, field

from deile.api import Subtask, one_line

_MARKS = {"waiting": "·", "running": "▸", "done": "✓", "failed": "✗"}
_FOCUSED_LINES = 8


@dataclass
class Panel:
    focus: int | None = None
    closed: bool = False
    _latest: dict[int, Subtask] = field(default_factory=dict)
    _lines: dict[int, deque[str]] = field(default_factory=dict)

    @property
    def shown(self) -> bool:
        return bool(self._latest) and not self.closed

    def hear(self, news: Subtask) -> None:
        self._latest[news.number] = news
        if news.text:
            self._lines.setdefault(news.number, deque(maxlen=_FOCUSED_LINES)).append(news.text)

    def choose(self, number: int) -> None:
        self.focus = number if number in self._latest and number != self.focus else None

    def clear(self) -> None:
        self.focus, self.closed, self._latest, self._lines = None, False, {}, {}

    def rows(self, width: int) -> list[str]:
        rows = []
        for number, news in self._latest.items():
            last = f": {news.text}" if news.text and number != self.focus else ""
            rows.append(one_line(f"{number} {_MARKS[news.state]} {one_line(news.title, 40)}{last}", width))
            if number == self.focus:
                rows += [f"    {one_line(line, width - 4)}" for line in self._lines.get(number, ["Nothing yet."])]
        return [*rows, f"1-{len(self._latest)} shows more, Esc closes this", ""] if self.shown else []
