"""Recent activity of the pipeline and of each item's worker, in files that another process can read."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from deile.internal import Redactor
from deile_plugin_pipeline.state.item import ItemRef
from deile_support.logs import append_line

_ROTATE_AT_BYTES = 200_000


@dataclass(frozen=True)
class ActivityLog:
    """With `worker_of`, a method uses the log of that item's worker. Without it, the pipeline's own log."""

    directory: Path
    redact: Redactor

    def add(self, event: dict[str, object], worker_of: ItemRef | None = None) -> None:
        line = json.dumps({"at": datetime.now(UTC).isoformat(), **self.redact.within(event)})
        file = self._file(worker_of)
        with suppress(OSError):  # A log that cannot be written must not stop the work.
            file.parent.mkdir(parents=True, exist_ok=True)
            append_line(file, line, largest=_ROTATE_AT_BYTES, keep=1)

    def latest(self, count: int, worker_of: ItemRef | None = None) -> list[dict[str, Any]]:
        current = self._file(worker_of)
        rotated = current.with_name(f"{current.name}.1")
        lines = []
        for file in (rotated, current):
            with suppress(FileNotFoundError):
                lines += file.read_bytes().splitlines()
        events = []
        for line in lines[-count:]:
            with suppress(ValueError):  # A crash can leave half a line.
                events.append(json.loads(line))
        return events

    def _file(self, worker_of: ItemRef | None) -> Path:
        if worker_of:
            return self.directory / worker_of.slug / "output.jsonl"  # Removed with the item's directory.
        return self.directory / "journal.jsonl"
