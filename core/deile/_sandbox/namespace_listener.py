"""Runs in a new network namespace: `python -I -S namespace_listener.py PORT...`. Its stdin is a Unix socket.

It sends back the descriptors of its user and network namespaces, and then of a listening socket for the proxy and for
each port. It uses `_socket`, because importing `socket` would double its running time.
"""

import _socket
import os
import struct
import sys


def _listen(family: int, host: str, port: int) -> int:
    listener = _socket.socket(family, _socket.SOCK_STREAM)
    listener.bind((host, port))
    listener.listen(128)
    return listener.detach()


if __name__ == "__main__":
    forwarded = []
    for port in map(int, sys.argv[1:]):
        forwarded.append(_listen(_socket.AF_INET, "127.0.0.1", port))
        if os.path.exists("/proc/net/if_inet6"):  # noqa: PTH110
            try:
                forwarded.append(_listen(_socket.AF_INET6, "::1", port))
            except OSError:
                continue  # IPv6 is turned off.
    namespaces = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in ("user", "net")]
    descriptors = [*namespaces, _listen(_socket.AF_INET, "127.0.0.1", 0), *forwarded]
    packed = struct.pack(f"{len(descriptors)}i", *descriptors)
    _socket.socket(fileno=0).sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])
