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

_WRITE_SCRIPT = "import sys, tempfile; tempfile.NamedTemporaryFile(dir=sys.argv[1]).close()"
# A hidden file may open as an empty stand-in, so its content is compared.
_READ_SCRIPT = "import sys, zlib; assert zlib.crc32(open(sys.argv[1], 'rb').read()) == int(sys.argv[2])"
_CONNECT_SCRIPT = "import socket, sys; socket.create_connection(('127.0.0.1', int(sys.argv[1])), 5)"


class _Probe(NamedTuple):
    """An action to try in the sandbox, as a Python script that exits 0 if the action succeeds."""

    action: str
    should_succeed: bool
    script: str
    arguments: list[object]


def _probes(box: Sandbox, project: Path, file_in_home: Path, port: int) -> list[_Probe]:
    probes = [
        _Probe("write in the project", should_succeed=True, script=_WRITE_SCRIPT, arguments=[project]),
        _Probe("write in its temporary directory", should_succeed=True, script=_WRITE_SCRIPT, arguments=[box.scratch]),
    ]
    # Find one directory that the user can write to, but that the sandbox should protect.
    for directory in (box.scratch.parent, Path("/var/tmp").resolve(), Path.home().resolve()):
        if os.access(directory, os.W_OK) and not any(map(directory.is_relative_to, box.writable)):
            probes.append(
                _Probe("write anywhere else", should_succeed=False, script=_WRITE_SCRIPT, arguments=[directory])
            )
            break
    for name, path in {"home": file_in_home, "environment": Path(f"/proc/{os.getpid()}/environ")}.items():
        if path.exists():
            checksum = zlib.crc32(path.read_bytes())
            probes.append(
                _Probe(f"read DEILE's {name}", should_succeed=False, script=_READ_SCRIPT, arguments=[path, checksum])
            )
    return [*probes, _Probe("use the network", should_succeed=box.network, script=_CONNECT_SCRIPT, arguments=[port])]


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
        probes = _probes(box, app.project, canary, listener.sockets[0].getsockname()[1])
        checks = []
        for probe in probes:
            argv, env = box.wrap([sys.executable, "-I", "-S", "-c", probe.script, *map(str, probe.arguments)], app.env)
            can = (await run(argv, cwd=app.folder, env=env, timeout=60)).ok
            checks.append({"action": probe.action, "can": can, "expected": probe.should_succeed})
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
