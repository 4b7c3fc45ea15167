"""Finds the command inside a program that runs other commands, such as `env`, `xargs`, `find -exec` or `bash -c`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from deile.api import ToolError
from deile_plugin_shell.analysis.options import Options
from deile_plugin_shell.analysis.syntax import MAX_DEPTH, TOO_DEEP
from deile_plugin_shell.analysis.variables import assigned_name, is_sensitive
from deile_plugin_shell.analysis.words import Word

GIT_OPTIONS = Options("C:c:pP", "no-pager paginate git-dir= work-tree= namespace= bare no-optional-locks version help")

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
_SHELL_OPTIONS = Options("ceuxvnlo:", "login noprofile norc version")
_KEYWORDS = {"!", "{", "}", "]]", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function"}
_KEYWORDS |= {"if", "in", "select", "then", "until", "while"}
_DECLARING_BUILTINS = {
    "export",
    "declare",
    "typeset",
    "local",
    "readonly",
    "unset",
    "read",
    "mapfile",
    "readarray",
    "getopts",
}
_ARITHMETIC = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}
_XARGS_ARGUMENTS = Word("")  # Stands for the unknown arguments that xargs will append.


@dataclass
class Unwrapped:
    """What a command really runs, once wrappers such as `env` or `sudo` are removed."""

    layers: list[list[Word]] = field(default_factory=list)
    """The whole command, then what remains after removing each wrapper."""
    commands: list[list[Word]] = field(default_factory=list)
    """The commands that `find` or `xargs` would run."""
    script: str | None = None
    """The text that is passed to a shell, to `eval` or to `trap`."""
    equivalents: list[list[Word]] = field(default_factory=list)
    """Simpler ways to write the command, such as `git push` for `git -C dir push`."""
    opaque: bool = False
    """True if the text does not show what will run."""

    @property
    def variants(self) -> Iterator[str]:
        """Every spelling of the command that deny rules should be matched against."""
        for name, *arguments in (*self.layers, *self.equivalents):
            for program in (name.plain, program_name(name)):
                yield " ".join([program, *(word.plain for word in arguments)]).strip()


def program_name(name: Word) -> str:
    return name.plain.rpartition("/")[2]


def unwrap(words: Sequence[Word]) -> Unwrapped:
    result = Unwrapped()
    rest = list(words)
    while rest:
        if len(result.layers) > MAX_DEPTH:
            raise ToolError(TOO_DEEP)
        result.layers.append(rest)
        name, *arguments = rest
        result.opaque |= (name.literal is None and name.text != "[[") or name.text in _KEYWORDS
        # A name with `..` hides the program: `ls/../../bin/rm` would match the rule `ls*`.
        result.opaque |= bool(re.search(r"[^./]\.*/+(\./+)*\.\./", name.plain))
        if program_name(name) in _WRAPPERS:
            rest = _wrapped_command(program_name(name), arguments, result)
        else:  # The grammar takes `coproc x` and `time { x; }` for plain commands.
            rest = arguments if name.text in _KEYWORDS else []
    name, *arguments = result.layers[-1]
    program = program_name(name)
    if program in _SHELLS:
        _unwrap_shell(arguments, result)
    elif program in ("eval", "trap"):
        texts = arguments[1:] if arguments and arguments[0].plain == "--" else arguments
        if program == "trap":  # The other arguments are signals.
            texts = texts[:1]
        result.opaque |= any(word.literal is None for word in texts)
        result.script = " ".join(word.plain for word in texts)
    elif program == "find":
        _unwrap_find(arguments, result)
    elif program == "git":
        _unwrap_git(name, arguments, result)
    result.opaque |= _may_evaluate_arguments(program, arguments)
    return result


def _wrapped_command(wrapper: str, arguments: list[Word], result: Unwrapped) -> list[Word]:
    """The command that `wrapper` runs, or an empty list if there is nothing more to unwrap. Updates `result`."""
    parsed = _WRAPPERS[wrapper].parse([word.plain for word in arguments], first_operand_ends=True)
    start = len(arguments) - len(parsed.operands)
    if wrapper == "timeout":  # Its first operand is the duration.
        start += 1
    assignments = list(takewhile(lambda word: "=" in word.plain or word.plain == "-", arguments[start:]))
    start += len(assignments)
    result.opaque |= not parsed.all_known or any(map(is_sensitive, assignments))
    result.opaque |= any(word.literal is None for word in arguments[:start])
    rest = arguments[start:]
    if wrapper == "command" and parsed.options.keys() & {"v", "V"}:  # These only print where the program is.
        return []
    if wrapper == "xargs" and rest:
        result.commands.append([*_mask_placeholder(rest, parsed.options.get("I")), _XARGS_ARGUMENTS])
        return []
    return rest


def _unwrap_shell(arguments: list[Word], result: Unwrapped) -> None:
    parsed = _SHELL_OPTIONS.parse([word.plain for word in arguments], first_operand_ends=True)
    leading = arguments[: len(arguments) - len(parsed.operands) + 1]
    first = parsed.operands[0] if parsed.operands else "-"
    script_is_on_stdin = first.startswith(("-", "+", "/dev/", "/proc/")) and "version" not in parsed.options
    result.opaque |= script_is_on_stdin or not parsed.all_known or any(word.literal is None for word in leading)
    if "c" in parsed.options and parsed.operands:
        result.script = first if leading[-1].value is not None else first.strip("'\"")


def _unwrap_find(arguments: list[Word], result: Unwrapped) -> None:
    rest = iter(arguments)
    for word in rest:
        if word.plain in ("-exec", "-execdir", "-ok", "-okdir"):
            command = list(takewhile(lambda word: word.plain not in (";", "+"), rest))
            if command:
                result.commands.append(_mask_placeholder(command, "{}"))


def _unwrap_git(name: Word, arguments: list[Word], result: Unwrapped) -> None:
    parsed = GIT_OPTIONS.parse([word.plain for word in arguments], first_operand_ends=True)
    start = len(arguments) - len(parsed.operands)
    result.equivalents.append([name, *arguments[start:]])
    result.opaque |= not parsed.all_known or any(word.literal is None for word in arguments[: start + 1])
    result.opaque |= any(word.plain.lower().startswith("alias.") for word in arguments[:start])


def _mask_placeholder(command: list[Word], placeholder: str | None) -> list[Word]:
    """Mark the words that contain the placeholder as having an unknown value."""
    return [Word(word.text) if placeholder and placeholder in word.plain else word for word in command]


def _may_evaluate_arguments(builtin: str, arguments: list[Word]) -> bool:
    """Whether a builtin treats text as a variable's name or as arithmetic, where `a[$(command)]` runs a command."""
    texts = [word.plain for word in arguments]
    if builtin in ("test", "[", "[["):
        return "-v" in texts or (builtin == "[[" and not _ARITHMETIC.isdisjoint(texts))
    if builtin in _DECLARING_BUILTINS:
        return not all(map(_is_plain_declaration, arguments))
    if builtin in ("printf", "wait"):
        return any(re.match(r"-\w*[vp]", text) for text in texts[:2])
    return builtin == "let"


def _is_plain_declaration(word: Word) -> bool:
    """Whether an argument of `export`, `declare` or the like is safe: no array, subscript or variable like PATH."""
    if assigned_name(word):
        return not is_sensitive(word) and not re.search(r"""=['"\\]*\(""", word.text)
    return bool(re.fullmatch(r"-[rxfvgaAdpst]+|[^-+\[=][^\[=]*|", word.literal or "[")) and not is_sensitive(word)
