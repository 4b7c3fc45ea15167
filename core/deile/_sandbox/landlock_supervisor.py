"""Makes the TCP connections of commands that run under Landlock.

Landlock's rules know ports and not hosts, so it refuses every connection. Seccomp reports each `connect` here first. If
it is for an allowed loopback port, DEILE connects, and puts its socket in the place of the command's. Every other call
goes on to the kernel, so a command gains nothing by changing the address after it was read. The numbers are those of
linux/seccomp.h.
"""

from __future__ import annotations

import asyncio
import errno
import fcntl
import ipaddress
import os
import secrets
import select
import socket
import struct
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from deile._sandbox.landlock_launcher import system_calls

_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_CONTINUE = _REPLACE_DESCRIPTOR = 1
_LISTENING = "0A"


class Supervisor:
    def __init__(self, allowed_ports: Collection[int]) -> None:
        self.name = f"deile-{secrets.token_hex(16)}"
        """The abstract Unix socket to which each launcher sends its seccomp descriptor."""
        self._allowed_ports = allowed_ports
        self._own_listeners: set[int] = set()
        """The inodes of the sockets on which the commands listen. They may connect to those too."""
        self._descriptors: set[int] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(f"\0{self.name}")
        self._loop.add_reader(self._socket, self._add_command)

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()
        for task in self._tasks:
            task.cancel()
        for descriptor in list(self._descriptors):
            self._remove_command(descriptor)

    def _add_command(self) -> None:
        with suppress(OSError):
            for descriptor in socket.recv_fds(self._socket, 1, 1)[1]:
                if Path(f"/proc/self/fd/{descriptor}").readlink().name != "anon_inode:seccomp notify":
                    os.close(descriptor)
                    continue
                self._descriptors.add(descriptor)
                self._loop.add_reader(descriptor, self._receive, descriptor)

    def _remove_command(self, descriptor: int) -> None:
        self._descriptors.remove(descriptor)
        self._loop.remove_reader(descriptor)
        os.close(descriptor)

    def _receive(self, descriptor: int) -> None:
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        events = dict(poll.poll(0)).get(descriptor, 0)
        if events & select.POLLIN:
            with suppress(OSError):  # The caller was killed.
                fields = _NOTIFICATION.unpack(fcntl.ioctl(descriptor, _RECEIVE, bytes(_NOTIFICATION.size)))
                identifier, pid, _, call, _, _, target, address, *_ = fields
                task = self._loop.create_task(self._answer(descriptor, identifier, pid, call, target, address))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
        elif events & select.POLLHUP:  # All of the command's processes have ended.
            self._remove_command(descriptor)

    async def _answer(self, descriptor: int, identifier: int, pid: int, call: int, target: int, address: int) -> None:
        error_number, flags = 0, _CONTINUE
        try:
            if call == system_calls()["listen"]:
                self._own_listeners.add(Path(f"/proc/{pid}/fd/{target}").stat().st_ino)
            elif destination := self._allowed_destination(pid, address):
                with await self._connect(destination, pid, target) as connected:
                    close_on_exec = _open_flags(pid, target) & os.O_CLOEXEC
                    request = (identifier, _REPLACE_DESCRIPTOR, connected.fileno(), target, close_on_exec)
                    fcntl.ioctl(descriptor, _ADD_DESCRIPTOR, struct.pack("QIIII", *request))
                flags = 0
        except ConnectionError as error:
            error_number, flags = error.errno or 0, 0
        except (OSError, ValueError, OverflowError, struct.error):
            pass  # The kernel will refuse the call, or say what is wrong with it.
        with suppress(OSError):
            fcntl.ioctl(descriptor, _SEND, struct.pack("QqiI", identifier, 0, -error_number, flags))

    def _allowed_destination(self, pid: int, address: int) -> tuple[int, str, int] | None:
        """The family, host and port of the `sockaddr` at this address in the process, if it may connect there."""
        with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
            raw = os.pread(memory.fileno(), 24, address)
        [family], [port] = struct.unpack("H", raw[:2]), struct.unpack("!H", raw[2:4])
        if family not in (socket.AF_INET, socket.AF_INET6):
            return None
        host = ipaddress.ip_address(raw[4:8] if family == socket.AF_INET else raw[8:24])
        unmapped = getattr(host, "ipv4_mapped", None) or host
        if not (unmapped.is_loopback or unmapped.is_unspecified):
            return None
        if port not in self._allowed_ports:
            listeners = _listeners_on(port)
            if not listeners or not listeners <= self._own_listeners:  # As on a loopback of the command's own.
                raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")
        return family, str(host), port

    async def _connect(self, destination: tuple[int, str, int], pid: int, target: int) -> socket.socket:
        family, host, port = destination
        connection = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            await self._loop.sock_connect(connection, (host, port))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setblocking(not _open_flags(pid, target) & os.O_NONBLOCK)
        except BaseException:
            connection.close()
            raise
        return connection


def _open_flags(pid: int, descriptor: int) -> int:
    words = Path(f"/proc/{pid}/fdinfo/{descriptor}").read_text("ascii").split()
    return int(words[words.index("flags:") + 1], 8)


def _listeners_on(port: int) -> set[int]:
    """The inodes of this machine's sockets that listen on a TCP port."""
    inodes = set()
    for table in filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))):
        with table.open(encoding="ascii") as rows:
            next(rows)
            for fields in map(str.split, rows):
                if fields[3] != _LISTENING:  # Listening sockets come first.
                    break
                if fields[1].endswith(f":{port:04X}"):
                    inodes.add(int(fields[9]))
    return inodes
