"""What the user typed in earlier runs."""

import re
from collections.abc import Iterator
from contextlib import suppress

from prompt_toolkit.history import FileHistory

from deile.api import App

_LONGEST = 10_000


class History(FileHistory):
    """Private, without secrets, and never a reason to fail."""

    def __init__(self, app: App) -> None:
        self._path, self._redact = app.home / "history", app.redact
        super().__init__(self._path)

    def load_history_strings(self) -> Iterator[str]:
        with suppress(OSError):
            yield from super().load_history_strings()

    def store_string(self, string: str) -> None:
        if len(string) <= _LONGEST and not re.search(r"\benv\s+set\b", string, re.I):
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                self._path.touch(0o600)
                super().store_string(self._redact.within(string))
