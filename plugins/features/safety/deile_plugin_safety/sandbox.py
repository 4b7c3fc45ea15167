"""`deile sandbox`."""

import asyncio
import os
import sys
import tempfile
import zlib
from contextlib import AsyncExitStack
from pathlib import Path

import click
from rich.text import Text

from deile.api import App, run, with_app

_WRITE = "import sys, tempfile; tempfile.NamedTemporaryFile(dir=sys.argv[1]).close()"
_READ = "import sys, zlib; assert zlib.crc32(open(sys.argv[1], 'rb').read()) == int(sys.argv[2])"
_CONNECT = "import socket, sys; socket.create_connection(('127.0.0.1', int(sys.argv[1])), 5)"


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
        ours = (
            place.resolve() for place in (scratch.parent, Path("/var/tmp"), Path.home()) if os.access(place, os.W_OK)
        )
        outside = [place for place in ours if not any(map(place.is_relative_to, box.writable))]
        trials: list[tuple[str, bool, str, *tuple[object, ...]]] = [
            ("write in the project", True, _WRITE, app.project),
            ("write in its temporary directory", True, _WRITE, scratch),
            *(("write anywhere else", False, _WRITE, place) for place in outside[:1]),
            *(
                (f"read DEILE's {name}", False, _READ, path, zlib.crc32(path.read_bytes()))
                for name, path in {"home": canary, "environment": Path(f"/proc/{os.getpid()}/environ")}.items()
                if path.exists()
            ),
            ("use the network", box.network, _CONNECT, listener.sockets[0].getsockname()[1]),
        ]
        checks = []
        for name, expected, script, *arguments in trials:
            argv, env = box.wrap([sys.executable, "-I", "-S", "-c", script, *map(str, arguments)], app.env)
            can = (await run(argv, cwd=app.folder, env=env, timeout=60)).ok
            checks.append({"action": name, "can": can, "expected": expected})
    holds = all(check["can"] == check["expected"] for check in checks)
    lines = [
        Text.assemble(
            ("  ✓ ", "green") if check["can"] == check["expected"] else ("  ✗ ", "red"),
            f"{'can' if check['can'] else 'cannot'} {check['action']}",
        )
        for check in checks
    ]
    heading = f"Confined by {box.backend}, a command" if box.backend else "Not confined, a command"
    app.out.result({"status": "done" if holds else "failed", "backend": box.backend, "checks": checks}, heading, *lines)
    return int(not holds)
