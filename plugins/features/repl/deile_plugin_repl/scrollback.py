"""Printing above the editor, into the terminal's ordinary scrollback."""

import io
from typing import Any, TextIO

from prompt_toolkit import Application


class ScrollbackWriter(io.TextIOBase):
    """Replaces stdout and stderr. It erases the editor, writes whole lines, and asks for the editor to be redrawn."""

    encoding = "utf-8"

    def __init__(self, editor: Application[Any], stdout: TextIO) -> None:
        self._editor = editor
        self._stdout = stdout
        self._partial_line = ""
        self._editor_is_drawn = False
        editor.after_render += self._on_render

    def _on_render(self, editor: Application[Any]) -> None:
        self._editor_is_drawn = True

    def write(self, text: str) -> int:
        lines, newline, self._partial_line = (self._partial_line + text).rpartition("\n")
        if newline:
            if self._editor_is_drawn:
                self._editor.renderer.erase()
                self._editor_is_drawn = False
                self._editor.invalidate()
            self._editor.output.write_raw(lines + newline)
            self._editor.output.flush()
        return len(text)

    def isatty(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stdout.fileno()
