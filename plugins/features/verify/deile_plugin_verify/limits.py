"""Running one shell command in a sandbox, under limits on time, memory and processes."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from deile.api import App
from deile.internal import Process, Progress, Sandbox, one_line, start, temporary_directory
from deile_plugin_verify import config
from deile_plugin_verify.text import without_colour
from deile_support.text import format_duration

_SHELL = ("bash", "-o", "pipefail", "-c")  # Or `pytest | tee log` would pass whatever pytest says.
_POLL_S = 0.25
_PROGRESS_S = 30
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


@dataclass(frozen=True)
class Execution:
    code: int | None
    """None if it was stopped at a limit."""
    output: str
    """Its start and its end."""
    log: str
    """All of it, up to 50 MB."""
    limit: str
    """Which limit it reached, as words that follow the command."""
    seconds: float = 0


async def execute(
    app: App, command: str, cwd: Path, sandbox: Sandbox, env: Mapping[str, str], timeout_s: float, progress: Progress
) -> Execution:
    """Runs a shell command in the sandbox, and stops it if it exceeds a limit.

    `env` is added to the user's variables.
    """
    argv, inside = sandbox.wrap([*_SHELL, command.replace("\0", "")], app.env, env)
    began = time.monotonic()
    with temporary_directory() as private:
        process = await start(argv, cwd=cwd, env=inside, log=private / "log", sweep=sandbox.backend != "bubblewrap")
        try:
            limit = await _watch(app, process, timeout_s, lambda text: progress(f"`{one_line(command, 80)}` {text}"))
        finally:
            await process.stop()
        done = await process.finish(0)
        log = (private / "log").read_text("utf-8", errors="replace")
    code = None if limit else done.code
    return Execution(code, without_colour(done.text), without_colour(log), limit, time.monotonic() - began)


async def _watch(app: App, process: Process, timeout_s: float, progress: Progress) -> str:
    """Wait for the process to end. Returns the limit that it reached first, if any."""
    max_megabytes = app.settings[config.MEMORY] or os.sysconf("SC_PHYS_PAGES") * _PAGE_BYTES // 2_000_000
    max_processes = app.settings[config.PROCESSES]
    began = reported = time.monotonic()
    while await process.wait(min(_POLL_S, timeout_s)) is None:
        now = time.monotonic()
        if now - began > timeout_s:
            return f"timed out after {timeout_s:g} s ({config.TIMEOUT.key})"
        processes, size = await asyncio.to_thread(_usage, process.pid)
        if size > max_megabytes * 1_000_000:
            return f"used more than {max_megabytes:,} MB of memory ({config.MEMORY.key})"
        if processes > max_processes:
            return f"started more than {max_processes:,} processes ({config.PROCESSES.key})"
        if now - reported >= _PROGRESS_S:
            reported = now
            progress(f"is still running, after {format_duration(now - began)}")
    return ""


def _usage(root: int) -> tuple[int, int]:
    """The number of processes in a tree, and their resident bytes. Both are 0 on a system without /proc.

    Resource limits cannot do this: they count address space, which Node, Go and Java reserve by the terabyte, and
    they count all of a user's processes together.
    """
    children: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            fields = (entry / "stat").read_bytes().rpartition(b")")[2].split()
            parent, session, pages = int(fields[1]), int(fields[3]), int(fields[21])
            if int(entry.name) != root:
                children[root if session == root else parent].append((int(entry.name), pages))
    processes, total_pages, pending = 1, 0, [root]
    with suppress(OSError, IndexError):
        total_pages = int(Path(f"/proc/{root}/statm").read_bytes().split()[1])
    while pending:
        for child, pages in children.pop(pending.pop(), ()):
            processes += 1
            total_pages += pages
            pending.append(child)
    return processes, total_pages * _PAGE_BYTES
