"""A server's JSON Lines ledger: what each task cost, for a caller that asks after the task has been cleaned up."""

import os
from contextlib import suppress
from pathlib import Path

from deile_plugin_fleet.remote.wire import Result


class CostFile:
    def __init__(self, path: Path) -> None:
        self._path, self._places, place = path, dict[str, int](), 0
        with path.open("a+b") as file:
            file.seek(0)
            for line in file:
                with suppress(ValueError):
                    self._places[Result.model_validate_json(line).task_id] = place
                place += len(line)
                if not line.endswith(b"\n"):  # A crash has cut it.
                    file.write(b"\n")
                    break

    def add(self, state: Result) -> None:
        with self._path.open("ab") as file:
            self._places[state.task_id] = file.tell()
            file.write(f"{state.model_dump_json(include={'task_id', 'repo', 'charges', 'finished_at'})}\n".encode())
            file.flush()
            os.fsync(file.fileno())

    def find(self, task: str) -> Result | None:
        if task not in self._places:
            return None
        with self._path.open("rb") as file:
            file.seek(self._places[task])
            return Result.model_validate_json(file.readline())
