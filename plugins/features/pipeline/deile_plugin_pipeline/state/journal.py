"""The latest lines of the pipeline and of each item's worker, for whoever watches from another process."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from deile.api import append_line
from deile_plugin_pipeline.state.board import Board
from deile_plugin_pipeline.state.place import Place

_BYTES = 200_000


@dataclass(frozen=True)
class Journal:
    board: Board

    def add(self, data: dict[str, object], worker_of: Place | None = None) -> None:
        line = json.dumps({"at": datetime.now(UTC).isoformat(), **self.board.app.redact.within(data)})
        with suppress(OSError):  # No work depends on it.
            (file := self._file(worker_of)).parent.mkdir(parents=True, exist_ok=True)
            append_line(file, line, largest=_BYTES, keep=1)

    def last(self, most: int, worker_of: Place | None = None) -> list[dict[str, Any]]:
        lines, found = [], []
        for ending in (".1", ""):
            with suppress(FileNotFoundError):
                lines += Path(os.fspath(self._file(worker_of)) + ending).read_bytes().splitlines()
        for line in lines[-most:]:
            with suppress(ValueError):  # A crash has cut it.
                found.append(json.loads(line))
        return found

    def _file(self, worker_of: Place | None) -> Path:
        """A worker's goes with its item's folder."""
        return self.board.folder / worker_of.slug / "output.jsonl" if worker_of else self.board.folder / "journal.jsonl"
