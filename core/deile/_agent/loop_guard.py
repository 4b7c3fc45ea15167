"""Noticing a model that makes the same calls, with the same results, again and again."""

from collections import Counter

from deile._contracts.errors import LimitReached
from deile._contracts.messages import ToolCall
from deile._settings import declared
from deile._settings.settings import Settings


class LoopGuard:
    """Counts the repeated tool calls of one turn.

    A new call or result is progress, so edit-and-test cycles continue.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._seen: Counter[int] = Counter()
        self._repeats_in_a_row = 0

    def warning(self, call: ToolCall, result: str) -> str:
        """Count this call. Return a warning to append to its result if it repeats, and otherwise an empty string."""
        if self._settings[declared.GUARD_OFF]:
            return ""
        key = hash((call.name, call.arguments, result))
        self._seen[key] += 1
        self._repeats_in_a_row = self._repeats_in_a_row + 1 if self._seen[key] > 1 else 0
        if self._seen[key] < self._settings[declared.GUARD_WARN] or self._repeats_in_a_row < 2:
            return ""
        return f"\n[You have made this call {self._seen[key]} times with this same result. Try another way, or stop.]"

    def raise_if_looping(self) -> None:
        if self._repeats_in_a_row >= self._settings[declared.GUARD_STOP]:
            raise LimitReached(
                f"Stopped a loop: the last {self._repeats_in_a_row} tool calls repeated earlier ones, with the same"
                f" results ({declared.GUARD_STOP.key}). Give the model a hint with `deile --continue`."
            )
