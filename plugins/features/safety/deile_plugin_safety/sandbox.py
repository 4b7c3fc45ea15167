"""`deile sandbox`."""

import asyncio
import os
import sys
import tempfile
import zlib
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

import click
from rich.text import Text

from deile.api import App, run, with_app
from deile.internal import Sandbox

_WRITE = "import sys, tempfile; tempfile.NamedTemporaryFile(dir=sys.argv[1]).close()"
# A hidden file may open as an empty stand-in, so its content is compared.
_READ = "import sys, zlib; assert zlib.crc32(open(sys.argv[1], 'rb').read()) == int(sys.argv[2])"
_CONNECT = "import socket, sys; socket.create_connection(('127.0.0.1', int(sys.argv[1])), 5)"


class _Trial(NamedTuple):
    action: str
    expected: bool
    script: str
    arguments: list[object]


def _trials(box: Sandbox, project: Path, file_in_home: Path, port: int) -> list[_Trial]:
    trials = [
        _Trial("write in the project", True, _WRITE, [project]),
        _Trial("write in its temporary directory", True, _WRITE, [box.scratch]),
    ]
    for directory in (box.scratch.parent, Path("/var/tmp").resolve(), Path.home().resolve()):
        if os.access(directory, os.W_OK) and not any(map(directory.is_relative_to, box.writable)):
            trials.append(_Trial("write anywhere else", False, _WRITE, [directory]))
            break
    for name, path in {"home": file_in_home, "environment": Path(f"/proc/{os.getpid()}/environ")}.items():
        if path.exists():
            trials.append(_Trial(f"read DEILE's {name}", False, _READ, [path, zlib.crc32(path.read_bytes())]))
    return [*trials, _Trial("use the network", box.network, _CONNECT, [port])]


@click.group()
def sandbox() -> None:
    """Inspect the sandbox that confines commands."""


@sandbox.command()
@with_app
async def status(app: App) -> int:
    """Test what a command can do inside the sandbox. Exits 1 if any result is not the expected one."""
    app.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    async with AsyncExitStack() as exits:
        scratch = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="deile-")))
        canary = Path(exits.enter_context(tempfile.TemporaryDirectory(dir=app.home)), "canary")
        canary.write_bytes(b"canary")
        listener = await asyncio.start_server(lambda reader, writer: writer.close(), "127.0.0.1", 0)
        await exits.enter_async_context(listener)
        box = app.sandbox(scratch, [app.project])
        trials = _trials(box, app.project, canary, listener.sockets[0].getsockname()[1])
        checks = []
        for trial in trials:
            argv, env = box.wrap([sys.executable, "-I", "-S", "-c", trial.script, *map(str, trial.arguments)], app.env)
            can = (await run(argv, cwd=app.folder, env=env, timeout=60)).ok
            checks.append({"action": trial.action, "can": can, "expected": trial.expected})
    all_as_expected = all(check["can"] == check["expected"] for check in checks)
    lines = [
        Text.assemble(
            ("  ✓ ", "green") if check["can"] == check["expected"] else ("  ✗ ", "red"),
            f"{'can' if check['can'] else 'cannot'} {check['action']}",
        )
        for check in checks
    ]
    heading = f"Confined by {box.backend}, a command" if box.backend else "Not confined, a command"
    app.out.result(
        {"status": "done" if all_as_expected else "failed", "backend": box.backend, "checks": checks}, heading, *lines
    )
    return int(not all_as_expected)
