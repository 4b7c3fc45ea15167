"""Lets other processes find a running process, through a JSON file that is valid while the process holds a lease.

The kernel releases the lease when the process dies. So a file that was left behind is never believed, even if another
process has the same process id by then.
"""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deile._app.runtime import Runtime
from deile._system.lease import discard_lease


@dataclass(frozen=True)
class ProcessFile:
    """The file in which one process publishes its state, and the lease which shows that the process is alive."""

    runtime: Runtime
    path: Path
    lease_name: str

    @asynccontextmanager
    async def register(self, state: Mapping[str, object]) -> AsyncIterator[None]:
        """Publish this process's state while the block lasts. The caller ensures that no other process uses `path`."""
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.path.unlink(missing_ok=True)  # An earlier process's file must not be read under our lease.
        async with self.runtime.wait_for_lease(self.lease_name):
            self.write(state)
            yield

    def write(self, state: Mapping[str, object]) -> None:
        replace_json(self.path, state)

    def read(self) -> dict[str, Any] | None:
        """The process's state, or None if it is not running."""
        if not self.runtime.is_leased(self.lease_name):
            return None
        try:
            state: dict[str, Any] = json.loads(self.path.read_bytes())
        except FileNotFoundError:  # The process is just starting or ending.
            return None
        return state

    def remove_if_ended(self, *other_files: Path) -> None:
        """Remove what an ended process left behind. Use it only if no later process takes the same lease."""
        if not self.runtime.is_leased(self.lease_name):
            self.remove(*other_files)
            discard_lease(self.runtime.home, self.lease_name)

    def remove(self, *other_files: Path) -> None:
        for file in (*other_files, _temporary_file(self.path), self.path):
            file.unlink(missing_ok=True)


def replace_json(file: Path, data: object) -> None:
    """Replace the file atomically. There is no fsync, because the content is useless after a reboot."""
    temporary = _temporary_file(file)
    temporary.write_text(json.dumps(data), "utf-8")
    temporary.replace(file)


def _temporary_file(file: Path) -> Path:
    return file.with_suffix(".tmp")
