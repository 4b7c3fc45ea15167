"""Runs a program under Landlock: `python -I -S landlock.py RULE... -- PROGRAM [ARGUMENT]...`.

It runs before each command, so it imports only the standard library. The numbers are those of linux/landlock.h.
"""

import ctypes
import os
import signal
import struct
import sys

OLDEST_ABI = 3  # Older versions cannot stop a command from truncating any file.
NETWORK_ABI = 4

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_NO_NEW_PRIVS, _CAPABILITY_VERSION = 38, 0x20080522
_WRITE_FILE, _READ_FILE, _TRUNCATE, _RESOLVE_UNIX = 1 << 1, 1 << 2, 1 << 14, 1 << 16
_MAKE_OR_REMOVE = sum(1 << bit for bit in range(4, 14))
_BIND_AND_CONNECT_TCP = _SIGNALS_AND_ABSTRACT_SOCKETS = 0b11
_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}  # Seccomp's name for each, and its socket().
_SET_SECCOMP, _FILTER, _IO_URING_SETUP = 22, 2, 425


def abi() -> int:
    """The kernel's version of Landlock. Below 1 if it has none."""
    return int(ctypes.CDLL(None).syscall(_CREATE_RULESET, None, 0, 1)) if sys.platform == "linux" else 0


def _local_sockets_only(machine: int, socket_call: int) -> bytes:
    """A seccomp filter that blocks network sockets. Landlock alone would let UDP and Multipath TCP through."""
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    program = [  # A jump gives the number of lines to skip if it holds, and if it does not.
        (load, 0, 0, 4),
        (if_equal, 0, 8, machine),
        (load, 0, 0, 0),
        (if_at_least, 6, 0, 1 << 30),  # The x32 numbers of the same calls.
        (if_equal, 5, 0, _IO_URING_SETUP),  # It can open sockets too.
        (if_equal, 0, 3, socket_call),
        (load, 0, 0, 16),
        (if_equal, 1, 0, 1),  # AF_UNIX
        (if_equal, 0, 1, 16),  # AF_NETLINK
        (answer, 0, 0, 0x7FFF0000),  # Allow.
        (answer, 0, 0, 0x0005000D),  # Fail with EACCES.
    ]
    return b"".join(struct.pack("HBBI", *line) for line in program)


def _confine(rules: list[str]) -> None:
    """Restrict this process. Each rule is `rPATH` (may read), `wPATH` (may write) or `n` (may use the network)."""
    libc, version = ctypes.CDLL(None, use_errno=True), abi()

    def exit_on_error(result: int) -> int:
        if result < 0:
            sys.exit(f"Landlock could not confine the command: {os.strerror(ctypes.get_errno())}.")
        return result

    read = _READ_FILE | (_RESOLVE_UNIX if version >= 9 else 0)
    write = read | _WRITE_FILE | _TRUNCATE
    network = 0 if "n" in rules else _BIND_AND_CONNECT_TCP
    handled = struct.pack("QQQ", write | _MAKE_OR_REMOVE, network, _SIGNALS_AND_ABSTRACT_SOCKETS if version >= 6 else 0)
    ruleset = exit_on_error(libc.syscall(_CREATE_RULESET, handled, len(handled), 0))
    for rule in rules:
        kind, path = rule[0], rule[1:]
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        rights = read if kind == "r" else write | (_MAKE_OR_REMOVE if os.path.isdir(place) else 0)  # noqa: PTH112
        libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, place), 0)  # A rule that fails grants nothing.
        os.close(place)
    exit_on_error(libc.prctl(_NO_NEW_PRIVS, 1, 0, 0, 0))
    exit_on_error(libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)))
    exit_on_error(libc.syscall(_RESTRICT_SELF, ruleset, 0))
    if network and (numbers := _MACHINES.get(os.uname().machine)):
        code = ctypes.create_string_buffer(_local_sockets_only(*numbers))
        exit_on_error(
            libc.prctl(_SET_SECCOMP, _FILTER, struct.pack("HP", len(code) // 8, ctypes.addressof(code)), 0, 0)
        )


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
