"""The input history, which lasts between runs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import FileHistory

from deile.internal import Redactor

_MAX_CHARACTERS = 10_000
_SETS_A_VARIABLE = re.compile(r"\benv\s+set\b", re.IGNORECASE)


class History(FileHistory):
    """The input history, stored in `DEILE_HOME/history`.

    Only the user can read the file, secrets are kept out of it, and errors in using it are ignored.
    """

    def __init__(self, home: Path, redact: Redactor) -> None:
        self._path = home / "history"
        self._redact = redact
        super().__init__(self._path)

    def load_history_strings(self) -> Iterator[str]:
        with suppress(OSError):
            yield from super().load_history_strings()

    def store_string(self, string: str) -> None:
        if len(string) > _MAX_CHARACTERS or _SETS_A_VARIABLE.search(string):
            return
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._path.touch(0o600)
            super().store_string(self._redact.within(string))
