"""The files that keep output which was too long for a result."""

import secrets
from pathlib import Path

from deile.api import ToolContext

_KEPT = 4


def new_log(context: ToolContext) -> Path:
    # Commands can write to this folder. Under a name that they could guess, they could plant a link to any file.
    return context.scratch / f"output-{secrets.token_hex(6)}.log"


def pointer(log: Path) -> str:
    return f"[The output, up to 50 MB, is in {log}]"


class Logs:
    """A session keeps only its latest few."""

    def __init__(self) -> None:
        self._kept: list[Path] = []

    def close(self, log: Path, *, keep: bool) -> None:
        if not keep:
            log.unlink(missing_ok=True)
            return
        self._kept.append(log)
        if len(self._kept) > _KEPT:
            self._kept.pop(0).unlink(missing_ok=True)
