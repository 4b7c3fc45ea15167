"""Log files, which keep the output that is too long for a tool result."""

import secrets
from pathlib import Path

from deile.api import ToolContext

_MAX_LOGS = 4


def new_log(context: ToolContext) -> Path:
    # The name is random because commands can write to this directory, and could put a symlink at a predictable name.
    return context.scratch / f"output-{secrets.token_hex(6)}.log"


class Logs:
    """The log files of a session. Only the latest few are kept."""

    def __init__(self) -> None:
        self._kept: list[Path] = []

    def close(self, log: Path, *, keep: bool) -> None:
        """Delete a finished command's log, unless `keep` is set. A kept log may push out the oldest one."""
        if not keep:
            log.unlink(missing_ok=True)
            return
        self._kept.append(log)
        if len(self._kept) > _MAX_LOGS:
            self._kept.pop(0).unlink(missing_ok=True)
