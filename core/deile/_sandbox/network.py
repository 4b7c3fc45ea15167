"""The network of one open sandbox: a loopback that its commands share, the proxy, and the allowed local ports."""

from __future__ import annotations

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from deile._contracts.errors import DeileError
from deile._sandbox import seatbelt
from deile._sandbox.backends import program
from deile._sandbox.hosts import LOCALHOST, Address
from deile._sandbox.landlock_supervisor import Supervisor
from deile._sandbox.sandbox import Gateway
from deile._sandbox.streams import Connection, join
from deile._system.process import start

if TYPE_CHECKING:
    from deile._sandbox.sandbox import Sandbox

Refusal = Callable[[Address], Awaitable[str | None]]
_MAX_DESCRIPTORS = 253  # Linux passes no more in one message.


@asynccontextmanager
async def open_gateway(sandbox: Sandbox, refusal: Refusal) -> AsyncIterator[Gateway]:
    local_ports = sandbox.local_ports

    async def serve_proxy(client: Connection) -> None:
        from deile._sandbox.proxy import Proxy  # Imported on use, because most sessions make no connection.

        await Proxy(refusal, sandbox.user_env).serve(client)

    with ExitStack() as exits:
        if sandbox.backend == "bubblewrap":
            namespaces, proxy, forwarded = await _create_namespace(local_ports, exits)
        else:
            namespaces, proxy, forwarded = (), exits.enter_context(socket.create_server(("127.0.0.1", 0))), []
        proxy_port = proxy.getsockname()[1]
        await _serve(proxy, serve_proxy, exits)
        for listener in forwarded:
            await _serve(listener, _forward, exits)
        if sandbox.backend == "landlock":
            supervisor = exits.enter_context(closing(Supervisor({proxy_port, *local_ports})))
            yield Gateway(proxy_port, supervisor=supervisor.name)
        elif sandbox.backend == "seatbelt":
            closed_ports = await seatbelt.listening_ports() - {proxy_port, *local_ports}
            yield Gateway(proxy_port, closed_ports=tuple(sorted(closed_ports)))
        else:
            yield Gateway(proxy_port, namespaces=namespaces)


async def _create_namespace(
    ports: Collection[int], exits: ExitStack
) -> tuple[tuple[str, ...], socket.socket, list[socket.socket]]:
    """Returns the paths of the new user and network namespaces, and the sockets that listen inside.

    No process stays there. The namespaces last as long as their descriptors are open.
    """
    argv = [program("bwrap"), "--dev-bind", "/", "/", "--unshare-user", "--unshare-net"]
    argv += ["--cap-add", "CAP_NET_BIND_SERVICE", sys.executable, "-I", "-S"]
    argv += [str(Path(__file__).with_name("namespace_listener.py")), *map(str, ports)]
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process = await start(argv, cwd=Path("/"), env={}, pipes=(theirs.fileno(), theirs.fileno()))
        done = await process.finish(60)
        if not done.ok:
            raise DeileError(f"The sandbox's network could not be set up: {done.text.strip()[-400:]}")
        user, network, *listeners = socket.recv_fds(ours, 1, _MAX_DESCRIPTORS)[1]
    for descriptor in (user, network, *listeners):
        os.set_inheritable(descriptor, False)
    exits.callback(os.close, user)
    exits.callback(os.close, network)
    proxy, *forwarded = [exits.enter_context(socket.socket(fileno=descriptor)) for descriptor in listeners]
    descriptors = Path("/proc/self/fd").resolve()
    return (f"{descriptors}/{user}", f"{descriptors}/{network}"), proxy, forwarded


async def _serve(listener: socket.socket, handle: Callable[[Connection], Awaitable[None]], exits: ExitStack) -> None:
    """Handle connections until `exits` is closed, which also ends those that are open."""
    handlers: set[asyncio.Task[None]] = set()

    async def run_handler(client: Connection) -> None:
        with closing(client.writer), suppress(OSError):
            await handle(client)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        handler = asyncio.create_task(run_handler(Connection(reader, writer)))
        handlers.add(handler)
        handler.add_done_callback(handlers.discard)

    def stop() -> None:
        server.close()
        for handler in handlers:
            handler.cancel()

    server = await asyncio.start_server(accept, sock=listener)
    exits.callback(stop)


async def _forward(client: Connection) -> None:
    """Join a connection to the same port on this machine's own loopback."""
    port = client.writer.get_extra_info("sockname")[1]
    server = Connection(*await asyncio.open_connection(LOCALHOST, port))
    with closing(server.writer):
        await join(client, server)
