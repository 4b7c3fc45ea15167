"""Finding, waking, starting and stopping the process that works on a board."""

import asyncio
import json
import os
import signal
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from deile.api import App, DeileError, LeaseHeld, UsageError, detach, write_atomically
from deile_plugin_pipeline.state.board import Board

_PATIENCE_S = 120
_GLANCE_S = 0.05


@dataclass(frozen=True)
class Presence:
    pid: int
    daemon: bool
    """False for `deile solve`."""
    address: str | None = None
    """Of its status routes."""
    name: str = ""
    repo: str = ""
    shards: int = 1
    project: str = ""
    began: float = 0


@asynccontextmanager
async def present(
    board: Board, woken: asyncio.Event, *, daemon: bool, address: str | None = None
) -> AsyncIterator[None]:
    """Be findable. The caller holds the board's lease, and SIGUSR1 sets `woken`."""
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGUSR1, woken.set)  # It stays: a late signal would otherwise end the process.
    ours = Presence(
        os.getpid(), daemon, address, board.name, board.repo, board.shard[1], str(board.app.project), time.time()
    )
    if rival := next(
        (one for one in _everyone(board.app) if one.repo == ours.repo and one.shards != ours.shards), None
    ):
        raise UsageError(f"Process {rival.pid} runs on {rival.name}, which would overlap. Run `deile pipeline stop`.")
    note_pause(board, None)
    write_atomically(board.folder / "process.json", json.dumps(asdict(ours)).encode())
    with ExitStack() as held:
        while True:
            with suppress(LeaseHeld):  # Only for the moment that someone's `find` takes.
                held.enter_context(board.app.lease(f"presence {board.name}", held=""))
                break
            await asyncio.sleep(_GLANCE_S)
        if daemon:
            (board.folder / "unstopped").touch()
            held.callback((board.folder / "unstopped").unlink, missing_ok=True)
        yield


def was_killed(board: Board) -> bool:
    """Of a daemon that is not running: whether it ended without a chance to say so."""
    return (board.folder / "unstopped").exists()


def find(board: Board) -> Presence | None:
    return _find(board.app, board.name, board.folder / "process.json")


def _find(app: App, name: str, file: Path) -> Presence | None:
    """The file counts only while the lock is held, so a process id that has passed to another is never signalled."""
    with suppress(LeaseHeld), app.lease(f"finding {name}", held=""):
        try:
            with app.lease(f"presence {name}", held=""):
                return None
        except LeaseHeld:
            return Presence(**json.loads(file.read_bytes()))
    time.sleep(0.001)  # Another process is looking, and its hold on the lock would pass for the pipeline's.
    return _find(app, name, file)


def _everyone(app: App) -> list[Presence]:
    files = app.home.glob("pipeline/*/process.json")
    return [found for file in files if (found := _find(app, json.loads(file.read_bytes()).get("name", ""), file))]


def note_pause(board: Board, reason: str | None) -> None:
    if not reason:
        (board.folder / "paused.txt").unlink(missing_ok=True)
    elif reason != pause(board):
        write_atomically(board.folder / "paused.txt", reason.encode(errors="replace"))


def pause(board: Board) -> str:
    """Why the running pipeline starts no new work."""
    with suppress(FileNotFoundError):
        return (board.folder / "paused.txt").read_text("utf-8")
    return ""


def wake(board: Board) -> bool:
    if found := find(board):
        with suppress(ProcessLookupError):
            os.kill(found.pid, signal.SIGUSR1)
    return bool(found)


async def start(board: Board, folder: Path, options: Sequence[str] = ()) -> str:
    """`folder` is where the user is, from which the daemon finds the same settings and the same project."""
    if found := find(board):
        return f"The pipeline is already running, as process {found.pid}."
    log = board.folder / "daemon.log"
    board.folder.mkdir(parents=True, exist_ok=True)
    if log.exists():
        log.replace(log.with_suffix(".log.1"))
    argv = [sys.executable, "-P", "-m", "deile", "pipeline", "run", *options]
    child = detach(argv, cwd=folder, env=os.environ, log=log)
    async with asyncio.timeout(_PATIENCE_S):
        while not (found := find(board)):
            if (code := child.poll()) is not None:
                said = log.read_text("utf-8", errors="replace").strip().removeprefix("error: ")
                raise (UsageError if code == UsageError.exit_code else DeileError)(
                    f"The pipeline did not start. {said}"
                )
            await asyncio.sleep(_GLANCE_S)
    return f"The pipeline runs as process {found.pid} until `deile pipeline stop`. Its log is {log}."


async def stop(app: App, board: Board | None) -> str:
    """The board's daemon, or else one that was started in this project under settings that have changed since."""
    here = [one for one in _everyone(app) if one.project == str(app.project)]
    siblings = (board.repo, board.shard[1]) if board else None
    if not (
        found := (board and find(board)) or next((one for one in here if (one.repo, one.shards) != siblings), None)
    ):
        return "The pipeline is not running."
    if not found.daemon:
        raise UsageError(f"What runs is `deile solve`, as process {found.pid}. Stop it there with Ctrl-C.")
    os.kill(found.pid, signal.SIGTERM)
    for _ in range(int(_PATIENCE_S / _GLANCE_S)):
        if found not in _everyone(app):
            return "The pipeline has stopped. Work in progress goes on at its next start."
        await asyncio.sleep(_GLANCE_S)
    raise DeileError(f"Process {found.pid} has not stopped. It is safe to kill it.")
