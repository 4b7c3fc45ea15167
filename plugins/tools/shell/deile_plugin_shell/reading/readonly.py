"""The commands that plainly only read. An option that is not listed here is taken to do more."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from deile_plugin_shell.reading.options import Options
from deile_plugin_shell.reading.places import Places, is_special
from deile_plugin_shell.reading.words import Word
from deile_plugin_shell.reading.wrappers import GIT, program_of

_DIGITS = "0123456789"
_NO_FILES = {"echo", "true", "false", ":", "pwd", "exit", "sleep", "basename", "dirname", "tr", "uname", "whoami"}
_NO_FILES |= {"which", "type"}
_BY_ARGUMENTS = {
    "set": r"([-+][eux]+ |[-+][eux]*o pipefail )+",
    "command": r"-[vV] .*",
    "printf": r"(?!-)([^%]|%%|%[-\d.]*+[sdqfx])*+",
    "wait": r"",
}
_SEARCH = "ignore-case line-number count files-with-matches fixed-strings word-regexp invert-match only-matching color"
_FILES = {
    "cat": Options("AbeEnstTv", "number"),
    "cmp": Options("bls"),
    "cut": Options("sb:c:d:f:", "delimiter= fields= characters="),
    "diff": Options("abBiqsuwyU:", "brief unified color"),
    "du": Options("abchkmsxd:", "max-depth= summarize human-readable"),
    "grep": Options(
        f"abcEFGhHiIlLnoPqrsvwxzZe:m:A:B:C:{_DIGITS}",
        f"{_SEARCH} recursive extended-regexp quiet regexp= include= exclude= exclude-dir=",
    ),
    "head": Options(f"qvn:c:{_DIGITS}", "lines= bytes="),
    "ls": Options("1aAdFGhilnprRsStU", "all almost-all human-readable color group-directories-first"),
    "nl": Options("b:w:"),
    "od": Options("bcdxvA:N:t:"),
    "readlink": Options("efmn"),
    "realpath": Options("ems"),
    "rg": Options(
        "cFHiIlnNoPqsSuUvwxe:g:m:t:A:B:C:M:T:",
        f"{_SEARCH}= files hidden no-ignore no-heading smart-case regexp= glob= type= max-count= context=",
    ),
    "sed": Options("n"),
    "sha256sum": Options(),
    "sort": Options("bdfghnrsuVk:t:", "reverse unique numeric-sort"),
    "stat": Options("c:", "format="),
    "tail": Options(f"qvn:c:{_DIGITS}", "lines= bytes="),
    "uniq": Options("cdiu", "count"),
    "wc": Options("clLmw", "lines words bytes chars"),
}
_HISTORY = Options(
    f"bpsuwzMRUin:S:G:{_DIGITS}",
    "oneline stat shortstat numstat name-only name-status summary patch no-patch graph decorate all abbrev-commit"
    " format pretty date since until after before author grep max-count skip reverse follow first-parent merges"
    " no-merges cached staged unified word-diff check color no-color diff-filter exit-code quiet merge-base"
    " no-ext-diff ignore-all-space",
)
_GIT = {
    "blame": Options("eswL:"),
    "branch": Options("arv", "all remotes list show-current verbose"),
    "diff": _HISTORY,
    "log": _HISTORY,
    "ls-files": Options("cdmosz", "cached deleted modified others stage exclude-standard"),
    "merge-base": Options("", "is-ancestor"),
    "remote": Options("v", "verbose"),
    "rev-parse": Options("q", "abbrev-ref short verify quiet show-toplevel git-dir is-inside-work-tree"),
    "show": _HISTORY,
    "show-ref": Options("q", "verify quiet heads tags"),
    "stash": Options(),
    "status": Options("bsuz", "short branch porcelain untracked-files ignored"),
    "worktree": Options("", "porcelain"),
}
_FIND_FLAGS = re.compile(r"[()!]|-(a|o|and|or|not|print0?|prune|empty|depth|xdev|ls|quit|executable)")
_FIND_TESTS = re.compile(r"-(i?name|i?path|i?regex|type|m(ax|in)depth|size|[acm](time|min)|perm|user|printf)")


@dataclass
class Reading:
    harmless: bool = False
    paths: list[Path] = field(default_factory=list)


def reading(words: Sequence[Word], folder: Path | None, places: Places) -> Reading:
    """Whether the command only reads, and what it is known to read even if it may do more."""
    program, context = program_of(words[0]), places.context
    if program in _NO_FILES:
        found = Reading(not any(word.pattern for word in words))
    elif program in _BY_ARGUMENTS:
        own = words[1:2] if program == "printf" else words[1:]
        typed = "".join(f"{word.literal} " for word in own)
        found = Reading(all(word.literal for word in own) and bool(re.fullmatch(_BY_ARGUMENTS[program], typed)))
    elif folder and program in (*_FILES, "git", "find", "test", "["):
        expanded = [places.expand(word, folder) for word in words[1:]]
        found = _with_files(program, [text for texts in expanded for text in texts or ["-"]], folder, places)
        found.paths = [path for path in found.paths if str(path) != os.devnull]
        found.harmless &= None not in expanded and not any(map(is_special, found.paths))
    else:
        return Reading()
    # A program of that name which the project provides is the project's code.
    provided = Path(shutil.which(program, path=context.app.env.get("PATH")) or "/")
    found.harmless &= words[0].literal == program and provided.is_absolute()
    found.harmless &= not provided.is_relative_to(context.root)
    return found


def _with_files(program: str, arguments: list[str], folder: Path, places: Places) -> Reading:
    if program == "git":
        return _git(arguments, folder, places.context.root)
    if program == "find":
        return _find(arguments, folder)
    if program in ("test", "["):
        return _test(arguments[:-1] if program == "[" else arguments, folder)
    parsed = _FILES[program].parse(arguments)
    options, names, harmless = parsed.options.keys(), parsed.operands, parsed.understood
    if program == "sed":
        harmless &= bool(names and re.fullmatch(r"((\d+|\$)(,(\d+|\$))?p;?)+", names[0]))
    if program in ("sed", "grep", "rg") and not options & {"e", "regexp", "f", "file", "files"}:
        names = names[1:]
    paths = [folder / name for name in (*names, *parsed.late) if name != "-"]
    if program == "uniq":
        harmless &= len(names) < 2  # The second is its output.
    elif program == "diff":
        harmless &= not any(map(os.path.isdir, paths))
    elif (program == "rg" and "files" not in options) or (program == "grep" and options & {"r", "recursive"}):
        harmless = harmless and all(map(places.all_readable, paths if names else [folder]))
    return Reading(harmless, paths)


def _find(arguments: list[str], folder: Path) -> Reading:
    starts = list(takewhile(lambda text: not text.startswith("-") and text not in ("(", "!"), arguments))
    paths, rest = [folder / start for start in starts], iter(arguments[len(starts) :])
    for text in rest:
        if _FIND_TESTS.fullmatch(text):
            next(rest, None)
        elif not _FIND_FLAGS.fullmatch(text):
            return Reading(False, paths)
    return Reading(True, paths)


def _test(arguments: list[str], folder: Path) -> Reading:
    match arguments[arguments[:1] == ["!"] :]:
        case ["-d" | "-e" | "-f" | "-L" | "-r" | "-s" | "-w" | "-x", name]:
            return Reading(True, [folder / name])
        case ["-n" | "-z", _] | [_, "=" | "==" | "!=", _]:
            return Reading(True)
    return Reading()


def _git(arguments: list[str], folder: Path, root: Path) -> Reading:
    leading = GIT.parse(arguments, first_operand_ends=True)
    action, *rest = leading.operands or [""]
    if action not in _GIT:
        return Reading()
    folder, parsed = folder / leading.options.get("C", ""), _GIT[action].parse(rest)
    names = parsed.operands
    paths = [folder, *(folder / name for name in names)]
    paths += [folder / name.split(":", count)[-1] for name in names for count in (1, 2) if ":" in name]
    own = arguments[: -len(leading.operands)]
    harmless = parsed.understood and leading.options.keys() <= {"C", "no-pager", "P"}
    harmless &= sum(bool(re.match(r"-\w*C", text)) for text in own) < 2
    harmless &= not any(name.startswith("-") for name in names)
    harmless &= names == {"branch": [], "remote": [], "stash": ["list"], "worktree": ["list"]}.get(action, names)
    # Outside a repository, `git diff` compares any two folders.
    real = [Path(os.path.realpath(path)) for path in paths]
    harmless &= (root / ".git").exists() and all(path.is_relative_to(root) for path in real)
    # Git takes a folder with a HEAD for a repository, whose config anyone may have written and can start programs.
    between = [place for place in (real[0], *real[0].parents) if place.is_relative_to(root)]
    return Reading(harmless and not any(os.path.lexists(place / "HEAD") for place in between), paths)
