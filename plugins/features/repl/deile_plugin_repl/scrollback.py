"""Printing above the editor, into the terminal's ordinary scrollback."""

import io
from typing import Any, TextIO

from prompt_toolkit import Application


class Above(io.TextIOBase):
    """Stands in for stdout and stderr. It wipes the editor, writes whole lines, and has the editor drawn again."""

    encoding = "utf-8"

    def __init__(self, editor: Application[Any], real: TextIO) -> None:
        self._editor, self._real = editor, real
        self._partial, self._drawn = "", False
        editor.after_render += self._on_render

    def _on_render(self, editor: Application[Any]) -> None:
        self._drawn = True

    def write(self, text: str) -> int:
        lines, end, self._partial = (self._partial + text).rpartition("\n")
        if end:
            if self._drawn:
                self._editor.renderer.erase()
                self._drawn = False
                self._editor.invalidate()
            self._editor.output.write_raw(lines + end)
            self._editor.output.flush()
        return len(text)

    def isatty(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._real.fileno()
