"""The command line that confines a program with Seatbelt, the sandbox of macOS. In a profile the last match wins."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from deile._contracts.errors import DeileError
from deile._sandbox.backends import program
from deile._system.process import run

if TYPE_CHECKING:
    from deile._sandbox.sandbox import Sandbox

# The Keychain, Launch Services and Apple events are left out: each would let a command out of the sandbox.
_SERVICES = (
    *("com.apple.system.opendirectoryd.libinfo", "com.apple.system.opendirectoryd.membership"),
    *("com.apple.system.logger", "com.apple.logd", "com.apple.system.notification_center"),
    *("com.apple.bsd.dirhelper", "com.apple.FSEvents", "com.apple.trustd.agent"),
)
_NETWORK_SERVICES = ("com.apple.SystemConfiguration.configd", "com.apple.SystemConfiguration.DNSConfiguration")
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty file-read*)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow signal process-info* (target same-sandbox))
(allow file-write* file-ioctl (regex #"^/dev/(null|zero|tty|ptmx|ttys[0-9]+|dtracehelper|fd/[0-9]+)$"))"""
_PATH_RULES = {
    "hidden": "(deny file-read-data file-read-xattr file-write* {0})",
    "read": "(allow file-read-data file-read-xattr {0})\n(deny file-write* {0})",
    "write": "(allow file-read-data file-read-xattr file-write* {0})\n"
    "(allow network-bind network-inbound (local unix-socket {0}))\n(allow network-outbound (remote unix-socket {0}))",
}


def command(sandbox: Sandbox) -> Iterator[str]:
    """Paths are passed as parameters, so that no character in one needs quoting."""
    profile = [_BASE, _allow_services(_SERVICES), *_network_rules(sandbox)]
    yield program("sandbox-exec")
    for number, (path, access) in enumerate(sandbox.rules.items()):
        yield f"-DPATH_{number}={path}"
        profile.append(_PATH_RULES[access].format(f'(subpath (param "PATH_{number}"))'))
        if access == "write":  # Otherwise it could be renamed, which would lift the rules for what is in it.
            profile.append(f'(deny file-write-unlink (literal (param "PATH_{number}")))')
    yield from ("-p", "\n".join(profile), "--")


def _allow_services(names: tuple[str, ...]) -> str:
    filters = " ".join(f'(global-name "{name}")' for name in names)
    return f"(allow mach-lookup {filters})"


def _network_rules(sandbox: Sandbox) -> Iterator[str]:
    if sandbox.network == "all":
        yield '(allow network-bind network-inbound (local ip "*:*"))\n(allow system-socket)'
        yield '(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))'
        yield _allow_services(_NETWORK_SERVICES)
    elif sandbox.gateway:
        # macOS has only one loopback. Commands may use it, except for the ports that other programs had open.
        yield '(allow network-bind network-inbound (local tcp "localhost:*"))'
        yield '(allow network-outbound (remote tcp "localhost:*"))'
        yield from (f'(deny network-outbound (remote tcp "localhost:{port}"))' for port in sandbox.gateway.closed_ports)


async def listening_ports() -> set[int]:
    argv = [program("netstat") or "/usr/sbin/netstat", "-an", "-p", "tcp"]
    done = await run(argv, cwd=Path("/"), env={}, timeout=60, limit=64_000_000)
    if not done.ok:
        raise DeileError(f"The sandbox could not list this machine's open ports: {done.text.strip()[-400:]}")
    return {int(port) for port in re.findall(r"\.(\d+)\s+\S+\s+LISTEN\b", done.text)}
