"""A server's record of what each task cost, as JSON Lines. A caller can read it after the task is cleaned up."""

import os
from contextlib import suppress
from pathlib import Path

from deile_plugin_fleet.remote.wire import TaskState


class CostFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets: dict[str, int] = {}  # By task id, the byte at which its line starts.
        offset = 0
        with path.open("a+b") as file:
            file.seek(0)
            for line in file:
                with suppress(ValueError):
                    self._offsets[TaskState.model_validate_json(line).task_id] = offset
                offset += len(line)
                if not line.endswith(b"\n"):  # A crash cut the last line short.
                    file.write(b"\n")
                    break

    def add(self, state: TaskState) -> None:
        with self._path.open("ab") as file:
            self._offsets[state.task_id] = file.tell()
            file.write(f"{state.model_dump_json(include={'task_id', 'repo', 'charges', 'finished_at'})}\n".encode())
            file.flush()
            os.fsync(file.fileno())

    def find(self, task: str) -> TaskState | None:
        if task not in self._offsets:
            return None
        with self._path.open("rb") as file:
            file.seek(self._offsets[task])
            return TaskState.model_validate_json(file.readline())
