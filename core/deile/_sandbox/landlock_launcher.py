"""Runs a program under Landlock: `python -I -S landlock_launcher.py RULE... -- PROGRAM [ARGUMENT]...`.

Each rule is `rPATH` (may read), `wPATH` (may write), `n` (may use any network) or `sNAME` (the supervisor at that
abstract socket makes its TCP connections). It runs before each command, so it imports little. The numbers are those of
linux/landlock.h, linux/seccomp.h and linux/filter.h.
"""

import _socket
import ctypes
import os
import signal
import struct
import sys

OLDEST_ABI = 3  # Older versions cannot stop a command from truncating any file.
_NETWORK_ABI, _SCOPES_ABI, _UNIX_SOCKETS_ABI = 4, 6, 9

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_NO_NEW_PRIVS, _CAPABILITY_VERSION = 38, 0x20080522
_WRITE_FILE, _READ_FILE, _TRUNCATE, _RESOLVE_UNIX = 1 << 1, 1 << 2, 1 << 14, 1 << 16
_MAKE_OR_REMOVE = sum(1 << bit for bit in range(4, 14))
_CONNECT_TCP, _SIGNALS_AND_ABSTRACT_SOCKETS = 0b10, 0b11

_CALL_NAMES = ("architecture", "seccomp", "socket", "connect", "listen", "sendto", "sendmsg", "sendmmsg")
_CALL_NUMBERS = {
    "x86_64": (0xC000003E, 317, 41, 42, 50, 44, 46, 307),
    "aarch64": (0xC00000B7, 277, 198, 203, 201, 206, 211, 269),
}
_IO_URING_SETUP, _FIRST_X32_CALL, _MSG_FASTOPEN = 425, 1 << 30, 0x20000000
_SET_FILTER, _NEW_LISTENER, _UNINTERRUPTED = 1, 1 << 3, 1 << 5
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_ALLOW, _REFUSE, _NOTIFY = ((_RETURN, 0, 0, action) for action in (0x7FFF0000, 0x0005000D, 0x7FC00000))

_Instruction = tuple[int, int, int, int]


def abi() -> int:
    """The kernel's version of Landlock. Below 1 if it has none."""
    return int(ctypes.CDLL(None).syscall(_CREATE_RULESET, None, 0, 1)) if sys.platform == "linux" else 0


def system_calls() -> dict[str, int]:
    """Empty on a processor whose numbers are not known."""
    return dict(zip(_CALL_NAMES, _CALL_NUMBERS.get(os.uname().machine, ()), strict=False))


def can_filter_connections() -> bool:
    return abi() >= _NETWORK_ABI and bool(system_calls())


def _when(test: int, value: int, *block: _Instruction) -> list[_Instruction]:
    """Run `block`, which must end in a return, if the test holds for the loaded value."""
    return [(test, 0, len(block), value), *block]


def _argument(index: int) -> _Instruction:
    return (_LOAD, 0, 0, 16 + 8 * index)


def _socket_filter(*, supervised: bool) -> list[_Instruction]:
    """Refuses what Landlock would let through: UDP, Multipath TCP, TCP Fast Open and io_uring."""
    calls = system_calls()
    protocol = [_argument(2), *_when(_IF_EQUAL, 0, _ALLOW), *_when(_IF_EQUAL, _socket.IPPROTO_TCP, _ALLOW), _REFUSE]
    only_tcp = [_argument(1), (_AND, 0, 0, 0xF), *_when(_IF_EQUAL, _socket.SOCK_STREAM, *protocol), _REFUSE]
    families = [_argument(0), *_when(_IF_EQUAL, _socket.AF_UNIX, _ALLOW), *_when(_IF_EQUAL, _socket.AF_NETLINK, _ALLOW)]
    checks = [*_when(_IF_AT_LEAST, _FIRST_X32_CALL, _REFUSE), *_when(_IF_EQUAL, _IO_URING_SETUP, _REFUSE)]
    if supervised:
        families += [*_when(_IF_EQUAL, _socket.AF_INET, *only_tcp), *_when(_IF_EQUAL, _socket.AF_INET6, *only_tcp)]
        checks += [*_when(_IF_EQUAL, calls["connect"], _NOTIFY), *_when(_IF_EQUAL, calls["listen"], _NOTIFY)]
        for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            checks += _when(
                _IF_EQUAL, calls[name], _argument(flags), *_when(_IF_ANY_BIT, _MSG_FASTOPEN, _REFUSE), _ALLOW
            )
    checks += _when(_IF_EQUAL, calls["socket"], *families, _REFUSE)
    load_architecture, load_call = (_LOAD, 0, 0, 4), (_LOAD, 0, 0, 0)
    return [load_architecture, *_when(_IF_EQUAL, calls["architecture"], load_call, *checks, _ALLOW), _REFUSE]


def _install_filter(libc: ctypes.CDLL, *, supervised: bool) -> int:
    """Returns the descriptor for the supervisor, 0 without one, or -1."""
    instructions = _socket_filter(supervised=supervised)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *one) for one in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    flags = _NEW_LISTENER | _UNINTERRUPTED if supervised else 0
    return int(libc.syscall(system_calls()["seccomp"], _SET_FILTER, flags, program))


def _or_exit(result: int) -> int:
    if result < 0:
        sys.exit(f"Landlock could not confine the command: {os.strerror(ctypes.get_errno())}.")
    return result


def _restrict_sockets(libc: ctypes.CDLL, supervisor: str | None) -> None:
    if supervisor and can_filter_connections():
        channel = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        channel.connect(f"\0{supervisor}")
        # It fails where another program already supervises this process. The command then has no network at all.
        if (descriptor := _install_filter(libc, supervised=True)) >= 0:
            channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptor))])
            os.close(descriptor)
            return
    _or_exit(_install_filter(libc, supervised=False))


def _confine(rules: list[str]) -> None:
    libc, version = ctypes.CDLL(None, use_errno=True), abi()
    has_any_network = "n" in rules
    _or_exit(libc.prctl(_NO_NEW_PRIVS, 1, 0, 0, 0))
    if not has_any_network:
        _restrict_sockets(libc, next((rule[1:] for rule in rules if rule[0] == "s"), None))
    sockets = _RESOLVE_UNIX if version >= _UNIX_SOCKETS_ABI else 0
    read = _READ_FILE | (sockets if has_any_network else 0)
    write = _READ_FILE | _WRITE_FILE | _TRUNCATE | sockets
    network = _CONNECT_TCP if version >= _NETWORK_ABI and not has_any_network else 0
    scopes = _SIGNALS_AND_ABSTRACT_SOCKETS if version >= _SCOPES_ABI else 0
    handled = struct.pack("QQQ", write | _MAKE_OR_REMOVE, network, scopes)
    ruleset = _or_exit(libc.syscall(_CREATE_RULESET, handled, len(handled), 0))
    for kind, path in ((rule[0], rule[1:]) for rule in rules if rule[0] in "rw"):
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        rights = read if kind == "r" else write | (_MAKE_OR_REMOVE if os.path.isdir(place) else 0)  # noqa: PTH112
        libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, place), 0)  # A rule that fails grants nothing.
        os.close(place)
    _or_exit(libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)))
    _or_exit(libc.syscall(_RESTRICT_SELF, ruleset, 0))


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
