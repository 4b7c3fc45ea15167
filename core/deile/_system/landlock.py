"""Confines itself with Landlock and becomes a program: `python -I -S landlock.py RULE... -- PROGRAM [ARGUMENT]...`.

It runs before each command, so it imports only the standard library. The numbers are those of linux/landlock.h.
"""

import ctypes
import os
import signal
import struct
import sys

OLDEST_ABI = 3  # Before it, any file could be truncated.
NETWORK_ABI = 4

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_NO_NEW_PRIVS, _CAPABILITY_VERSION = 38, 0x20080522
_WRITE_FILE, _READ_FILE, _TRUNCATE, _RESOLVE_UNIX = 1 << 1, 1 << 2, 1 << 14, 1 << 16
_MAKE_OR_REMOVE = sum(1 << bit for bit in range(4, 14))
_BIND_AND_CONNECT_TCP = _SIGNALS_AND_ABSTRACT_SOCKETS = 0b11


def abi() -> int:
    """The kernel's version of Landlock. Below 1 if it has none."""
    return int(ctypes.CDLL(None).syscall(_CREATE_RULESET, None, 0, 1)) if sys.platform == "linux" else 0


def _confine(rules: list[str]) -> None:
    """Each rule is `r` or `w` and a path, or `n` to keep the network."""
    libc, version = ctypes.CDLL(None, use_errno=True), abi()

    def must(result: int) -> int:
        if result < 0:
            sys.exit(f"Landlock could not confine the command: {os.strerror(ctypes.get_errno())}.")
        return result

    read = _READ_FILE | (_RESOLVE_UNIX if version >= 9 else 0)
    write = read | _WRITE_FILE | _TRUNCATE
    network = 0 if "n" in rules else _BIND_AND_CONNECT_TCP
    handled = struct.pack("QQQ", write | _MAKE_OR_REMOVE, network, _SIGNALS_AND_ABSTRACT_SOCKETS if version >= 6 else 0)
    ruleset = must(libc.syscall(_CREATE_RULESET, handled, len(handled), 0))
    for rule in rules:
        kind, path = rule[0], rule[1:]
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        rights = read if kind == "r" else write | (_MAKE_OR_REMOVE if os.path.isdir(place) else 0)  # noqa: PTH112
        libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, place), 0)  # A rule that fails grants nothing.
        os.close(place)
    must(libc.prctl(_NO_NEW_PRIVS, 1, 0, 0, 0))
    must(libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)))
    must(libc.syscall(_RESTRICT_SELF, ruleset, 0))


if __name__ == "__main__":
    end = sys.argv.index("--")
    _confine(sys.argv[1:end])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(sys.argv[end + 1], sys.argv[end + 1 :])
    except OSError as error:
        print(f"{sys.argv[end + 1]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)
