"""The list of running sub-agents, shown above the prompt."""

from collections import deque
from dataclasses import dataclass, field

from deile.internal import Subtask, one_line

_STATE_SYMBOLS = {"waiting": "·", "running": "▸", "done": "✓", "failed": "✗"}
_HISTORY_LINES = 8


@dataclass
class SubagentList:
    focused: int | None = None
    """The sub-agent whose recent activity is expanded."""
    closed: bool = False
    _latest: dict[int, Subtask] = field(default_factory=dict)
    _history: dict[int, deque[str]] = field(default_factory=dict)

    @property
    def is_visible(self) -> bool:
        return bool(self._latest) and not self.closed

    def update(self, event: Subtask) -> None:
        self._latest[event.number] = event
        if event.text:
            self._history.setdefault(event.number, deque(maxlen=_HISTORY_LINES)).append(event.text)

    def toggle_focus(self, number: int) -> None:
        self.focused = number if number in self._latest and number != self.focused else None

    def clear(self) -> None:
        self.focused = None
        self.closed = False
        self._latest.clear()
        self._history.clear()

    def rows(self, width: int) -> list[str]:
        if not self.is_visible:
            return []
        rows = []
        for number, event in self._latest.items():
            row = f"{number} {_STATE_SYMBOLS[event.state]} {one_line(event.title, 40)}"
            if event.text and number != self.focused:
                row += f": {event.text}"
            rows.append(one_line(row, width))
            if number == self.focused:
                rows += [f"    {one_line(line, width - 4)}" for line in self._history.get(number, ["Nothing yet."])]
        return [*rows, f"1-{len(self._latest)} shows more, Esc closes this", ""]
