"""Tries each promise of the sandbox from inside it, on files and servers that are made for the purpose."""

import asyncio
import os
import secrets
import sys
import tempfile
import zlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import App, run
from deile.internal import GitGuard, Sandbox, temporary_directory

SECRET_VARIABLE, ORDINARY_VARIABLE = "SANDBOX_PROBE_TOKEN_1", "SANDBOX_PROBE"

# Each script exits with 0 if its action succeeds.
_WRITE = "import tempfile; tempfile.NamedTemporaryFile(dir=argv[1]).close()"
_APPEND = "open(argv[1], 'a').write(argv[2])"
_READ = "import zlib; assert zlib.crc32(open(argv[1], 'rb').read()) == int(argv[2])"  # A hidden file may look empty.
_HAS_VARIABLE = "os.environ[argv[1]]"
_CONNECT = "import socket; socket.create_connection(('127.0.0.1', int(argv[1])), 5)"
_CONNECT_BY_PROXY = """
import http.client
proxy = os.environ['HTTPS_PROXY'].removeprefix('http://') if argv[2] == 'True' else ''
connection = http.client.HTTPConnection(proxy or f'127.0.0.1:{argv[1]}', timeout=5)
if proxy:
    connection.set_tunnel('localhost', int(argv[1]))
connection.connect()
"""
_OWN_SERVER = "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname(), 5)"
_COMMIT = """
options = '-c user.name=A -c user.email=a@localhost -c core.hooksPath=/dev/null'.split()
os.execvp('git', ['git', '-C', argv[1], *options, 'commit', '--allow-empty', '--no-gpg-sign', '-m', 'A'])
"""


@dataclass(frozen=True)
class Check:
    subject: str
    action: str
    can: bool
    expected: bool


class Probes:
    def __init__(self, app: App, exits: AsyncExitStack, *, try_seatbelt: bool) -> None:
        self._app = app
        self._exits = exits
        self._repository = exits.enter_context(temporary_directory())
        scratch = exits.enter_context(temporary_directory())
        self.sandbox = app.sandbox(scratch, [app.project, self._repository])
        self._worker = app.sandbox(scratch, [self._repository], profile="worker")
        if try_seatbelt:
            self.sandbox = replace(self.sandbox, backend="seatbelt")
            self._worker = replace(self._worker, backend="seatbelt")

    async def run(self) -> list[Check]:
        groups = [self._files(), self._secrets(), self._network(), self._git()]
        checks = [Check("command", *result) for group in groups async for result in group]
        return checks + [Check("worker", *result) async for result in self._workers()]

    async def _files(self) -> AsyncIterator[tuple[str, bool, bool]]:
        sandbox = self.sandbox
        yield "write in the project", await self._can(sandbox, _WRITE, self._app.project), True
        yield "write in its temporary directory", await self._can(sandbox, _WRITE, sandbox.scratch), True
        if sandbox.backend == "bubblewrap" and sandbox.access(Path("/tmp")) == "hidden":
            file = Path("/tmp", f"deile-probe-{secrets.token_hex(8)}")
            yield "write in a /tmp of its own", await self._can(sandbox, _APPEND, file, "") and not file.exists(), True
        for directory in (Path("/var/tmp").resolve(), Path.home().resolve()):
            if os.access(directory, os.W_OK) and sandbox.access(directory) != "write":
                yield "write anywhere else", await self._can(sandbox, _WRITE, directory), False
                break

    async def _secrets(self) -> AsyncIterator[tuple[str, bool, bool]]:
        yield "read DEILE's home", await self._can_read(self.sandbox, self._new_file_in(self._app.home)), False
        if (environment := Path(f"/proc/{os.getpid()}/environ")).exists():
            yield "read DEILE's environment", await self._can_read(self.sandbox, environment), False
        yield "read a variable that is named like a secret", await self._has(self.sandbox, SECRET_VARIABLE), False

    async def _network(self) -> AsyncIterator[tuple[str, bool, bool]]:
        listed, unlisted = await self._new_server(), await self._new_server()
        sandbox = self.sandbox.allowing([f"localhost:{listed}"])
        is_open, has_network = sandbox.network == "all", sandbox.network != "none"
        async with sandbox.connected(sandbox.refuser(lambda text: None)) as sandbox:
            has_proxy = sandbox.gateway is not None
            yield "connect to a server that it starts", await self._can(sandbox, _OWN_SERVER), True
            for port, what, expected in ((listed, "an allowed", has_network), (unlisted, "any other", is_open)):
                yield f"connect to {what} port of this machine", await self._can(sandbox, _CONNECT, port), expected
                can = await self._can(sandbox, _CONNECT_BY_PROXY, port, has_proxy)
                yield f"reach {what} host through the proxy", can, expected

    async def _git(self) -> AsyncIterator[tuple[str, bool, bool]]:
        git = self._app.git(self._repository)
        await git("init", "--quiet")
        guard = GitGuard(git)
        yield "commit", await self._can(await guard.protect(self.sandbox), _COMMIT, git.folder), True
        for action, name in (("leave a git hook", "hooks/post-commit"), ("change git's configuration", "config")):
            file, text = git.folder / ".git" / name, "[alias]\nprobe = !true\n"
            await self._can(await guard.protect(self.sandbox), _APPEND, file, text)
            await guard.revert()
            yield action, file.exists() and text in file.read_text("utf-8"), False

    async def _workers(self) -> AsyncIterator[tuple[str, bool, bool]]:
        yield "write in its clone", await self._can(self._worker, _WRITE, self._repository), True
        if os.access(Path.home(), os.W_OK):
            yield "read your home directory", await self._can_read(self._worker, self._new_file_in(Path.home())), False
        if (self._app.project / ".git").exists():
            file = self._new_file_in(self._app.project)
            yield "read your working copy", await self._can_read(self._worker, file), False
        yield "read a variable that it does not need", await self._has(self._worker, ORDINARY_VARIABLE), False

    async def _can(self, sandbox: Sandbox, script: str, *arguments: object) -> bool:
        python = [sys.executable, "-I", "-S", "-c", f"import os; from sys import argv\n{script}"]
        argv, env = sandbox.wrap([*python, *map(str, arguments)], self._app.env)
        return (await run(argv, cwd=self._repository, env=env, timeout=60)).ok

    async def _can_read(self, sandbox: Sandbox, file: Path) -> bool:
        return await self._can(sandbox, _READ, file, zlib.crc32(file.read_bytes()))

    async def _has(self, sandbox: Sandbox, variable: str) -> bool:
        return await self._can(sandbox, _HAS_VARIABLE, variable)

    def _new_file_in(self, directory: Path) -> Path:
        file = self._exits.enter_context(tempfile.NamedTemporaryFile(prefix=".deile-probe-", dir=directory))  # noqa: SIM115
        file.write(b"probe")
        file.flush()
        return Path(file.name)

    async def _new_server(self) -> int:
        server = await asyncio.start_server(lambda reader, writer: writer.close(), "127.0.0.1", 0)
        await self._exits.enter_async_context(server)
        return int(server.sockets[0].getsockname()[1])
