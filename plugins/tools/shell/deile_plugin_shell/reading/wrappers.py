"""Programs whose work is to run another command."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from deile.api import ToolError
from deile_plugin_shell.reading.options import Options
from deile_plugin_shell.reading.syntax import DEEPEST, TOO_DEEP
from deile_plugin_shell.reading.variables import assigned, steers
from deile_plugin_shell.reading.words import Word

GIT = Options("C:c:pP", "no-pager paginate git-dir= work-tree= namespace= bare no-optional-locks version help")

_WRAPPERS = {
    "builtin": Options(),
    "busybox": Options(),
    "command": Options("pvV"),
    "doas": Options("nu:"),
    "env": Options("i0vu:", "ignore-environment null unset="),
    "exec": Options("cla:"),
    "ionice": Options("tc:n:"),
    "nice": Options("n:0123456789", "adjustment="),
    "nohup": Options(),
    "setsid": Options("cfw", "ctty fork wait"),
    "stdbuf": Options("i:o:e:", "input= output= error="),
    "sudo": Options("AbEHknPSu:g:p:", "user= group= preserve-env non-interactive"),
    "time": Options("pvf:", "portability verbose format="),
    "timeout": Options("vk:s:", "foreground preserve-status verbose kill-after= signal="),
    "xargs": Options("0rtxd:E:I:L:n:P:s:", "null no-run-if-empty verbose delimiter= max-args= max-procs="),
}
_SHELLS = {"bash", "sh", "dash", "ash", "ksh", "zsh"}
_SHELL = Options("ceuxvnlo:", "login noprofile norc version")
_KEYWORDS = {"!", "{", "}", "]]", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function"}
_KEYWORDS |= {"if", "in", "select", "then", "until", "while"}
_DECLARES = {"export", "declare", "typeset", "local", "readonly", "unset", "read", "mapfile", "readarray", "getopts"}
_ARITHMETIC = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}
_MORE = Word("")  # The arguments that xargs will add.


@dataclass
class Unwrapped:
    layers: list[list[Word]] = field(default_factory=list)
    """The command, then what is left of it as each wrapper comes off."""
    commands: list[list[Word]] = field(default_factory=list)
    """What it runs on the files or the input that it finds."""
    script: str | None = None
    """The text that it hands to a shell."""
    same: list[list[Word]] = field(default_factory=list)
    """Plainer ways to write it."""
    opaque: bool = False

    @property
    def variants(self) -> Iterator[str]:
        for name, *arguments in (*self.layers, *self.same):
            for program in (name.plain, program_of(name)):
                yield " ".join([program, *(word.plain for word in arguments)]).strip()


def program_of(name: Word) -> str:
    return name.plain.rpartition("/")[2]


def unwrap(words: Sequence[Word]) -> Unwrapped:
    found, rest = Unwrapped(), list(words)
    while rest:
        if len(found.layers) > DEEPEST:
            raise ToolError(TOO_DEEP)
        found.layers.append(rest)
        name, *arguments = rest
        found.opaque |= (name.literal is None and name.text != "[[") or name.text in _KEYWORDS
        found.opaque |= bool(re.search(r"[^./]\.*/+(\./+)*\.\./", name.plain))  # `ls/../../bin/rm` passes for `ls*`.
        if program_of(name) in _WRAPPERS:
            rest = _inside(program_of(name), arguments, found)
        else:  # The grammar takes `coproc x` and `time { x; }` for plain commands.
            rest = arguments if name.text in _KEYWORDS else []
    name, *arguments = found.layers[-1]
    program = program_of(name)
    if program in _SHELLS:
        _shell(arguments, found)
    elif program in ("eval", "trap"):
        texts = arguments[arguments[0].plain == "--" :] if arguments else []
        texts = texts if program == "eval" else texts[:1]
        found.opaque |= any(word.literal is None for word in texts)
        found.script = " ".join(word.plain for word in texts)
    elif program == "find":
        _find(arguments, found)
    elif program == "git":
        _git(name, arguments, found)
    found.opaque |= _evaluates(program, arguments)
    return found


def _inside(wrapper: str, arguments: list[Word], found: Unwrapped) -> list[Word]:
    parsed = _WRAPPERS[wrapper].parse([word.plain for word in arguments], first_operand_ends=True)
    start = len(arguments) - len(parsed.operands) + (wrapper == "timeout")
    settings = list(takewhile(lambda word: "=" in word.plain or word.plain == "-", arguments[start:]))
    start += len(settings)
    found.opaque |= not parsed.understood or any(map(steers, settings))
    found.opaque |= any(word.literal is None for word in arguments[:start])
    rest = arguments[start:]
    if wrapper == "command" and parsed.options.keys() & {"v", "V"}:
        return []
    if wrapper == "xargs" and rest:
        found.commands.append([*_filled(rest, parsed.options.get("I")), _MORE])
        return []
    return rest


def _shell(arguments: list[Word], found: Unwrapped) -> None:
    parsed = _SHELL.parse([word.plain for word in arguments], first_operand_ends=True)
    own = arguments[: len(arguments) - len(parsed.operands) + 1]
    first = parsed.operands[0] if parsed.operands else "-"
    from_input = first.startswith(("-", "+", "/dev/", "/proc/")) and "version" not in parsed.options
    found.opaque |= from_input or not parsed.understood or any(word.literal is None for word in own)
    if "c" in parsed.options and parsed.operands:
        found.script = first if own[-1].value is not None else first.strip("'\"")


def _find(arguments: list[Word], found: Unwrapped) -> None:
    rest = iter(arguments)
    for word in rest:
        if word.plain in ("-exec", "-execdir", "-ok", "-okdir"):
            command = list(takewhile(lambda word: word.plain not in (";", "+"), rest))
            found.commands += [_filled(command, "{}")] if command else []


def _git(name: Word, arguments: list[Word], found: Unwrapped) -> None:
    parsed = GIT.parse([word.plain for word in arguments], first_operand_ends=True)
    start = len(arguments) - len(parsed.operands)
    found.same.append([name, *arguments[start:]])
    found.opaque |= not parsed.understood or any(word.literal is None for word in arguments[: start + 1])
    found.opaque |= any(word.plain.lower().startswith("alias.") for word in arguments[:start])


def _filled(command: list[Word], placeholder: str | None) -> list[Word]:
    return [Word(word.text) if placeholder and placeholder in word.plain else word for word in command]


def _evaluates(builtin: str, arguments: list[Word]) -> bool:
    """Whether it takes text as a variable's name or as arithmetic. Either way, `a[$(command)]` runs the command."""
    texts = [word.plain for word in arguments]
    if builtin in ("test", "[", "[["):
        return "-v" in texts or (builtin == "[[" and not _ARITHMETIC.isdisjoint(texts))
    if builtin in _DECLARES:
        return not all(map(_is_plain_declaration, arguments))
    if builtin in ("printf", "wait"):
        return any(re.match(r"-\w*[vp]", text) for text in texts[:2])
    return builtin == "let"


def _is_plain_declaration(word: Word) -> bool:
    if assigned(word):
        return not steers(word) and not re.search(r"""=['"\\]*\(""", word.text)
    return bool(re.fullmatch(r"-[rxfvgaAdpst]+|[^-+\[=][^\[=]*|", word.literal or "[")) and not steers(word)
