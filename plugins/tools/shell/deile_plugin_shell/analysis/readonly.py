"""Recognises commands that certainly only read. Any option that is not listed here is assumed to do more."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from deile_plugin_shell.analysis.options import Options
from deile_plugin_shell.analysis.paths import PathResolver, is_special
from deile_plugin_shell.analysis.words import Word
from deile_plugin_shell.analysis.wrappers import GIT_OPTIONS, program_name

_DIGITS = "0123456789"
_PROGRAMS_WITHOUT_FILES = {
    *("echo", "true", "false", ":", "pwd", "exit", "sleep"),
    *("basename", "dirname", "tr", "uname", "whoami", "which", "type"),
}
# These are harmless if their arguments, each followed by a space, match the expression.
_SAFE_ARGUMENTS = {
    "set": r"([-+][eux]+ |[-+][eux]*o pipefail )+",
    "command": r"-[vV] .*",
    "printf": r"(?!-)([^%]|%%|%[-\d.]*+[sdqfx])*+",
    "wait": r"",
}
_SEARCH_OPTIONS = (
    "ignore-case line-number count files-with-matches fixed-strings word-regexp invert-match only-matching color"
)
_FILE_READERS = {
    "cat": Options("AbeEnstTv", "number"),
    "cmp": Options("bls"),
    "cut": Options("sb:c:d:f:", "delimiter= fields= characters="),
    "diff": Options("abBiqsuwyU:", "brief unified color"),
    "du": Options("abchkmsxd:", "max-depth= summarize human-readable"),
    "grep": Options(
        f"abcEFGhHiIlLnoPqrsvwxzZe:m:A:B:C:{_DIGITS}",
        f"{_SEARCH_OPTIONS} recursive extended-regexp quiet regexp= include= exclude= exclude-dir=",
    ),
    "head": Options(f"qvn:c:{_DIGITS}", "lines= bytes="),
    "ls": Options("1aAdFGhilnprRsStU", "all almost-all human-readable color group-directories-first"),
    "nl": Options("b:w:"),
    "od": Options("bcdxvA:N:t:"),
    "readlink": Options("efmn"),
    "realpath": Options("ems"),
    "rg": Options(
        "cFHiIlnNoPqsSuUvwxe:g:m:t:A:B:C:M:T:",
        f"{_SEARCH_OPTIONS}= files hidden no-ignore no-heading smart-case regexp= glob= type= max-count= context=",
    ),
    "sed": Options("n"),
    "sha256sum": Options(),
    "sort": Options("bdfghnrsuVk:t:", "reverse unique numeric-sort"),
    "stat": Options("c:", "format="),
    "tail": Options(f"qvn:c:{_DIGITS}", "lines= bytes="),
    "uniq": Options("cdiu", "count"),
    "wc": Options("clLmw", "lines words bytes chars"),
}
_GIT_HISTORY_OPTIONS = Options(
    f"bpsuwzMRUin:S:G:{_DIGITS}",
    "oneline stat shortstat numstat name-only name-status summary patch no-patch graph decorate all abbrev-commit"
    " format pretty date since until after before author grep max-count skip reverse follow first-parent merges"
    " no-merges cached staged unified word-diff check color no-color diff-filter exit-code quiet merge-base"
    " no-ext-diff ignore-all-space",
)
_GIT_SUBCOMMANDS = {
    "blame": Options("eswL:"),
    "branch": Options("arv", "all remotes list show-current verbose"),
    "diff": _GIT_HISTORY_OPTIONS,
    "log": _GIT_HISTORY_OPTIONS,
    "ls-files": Options("cdmosz", "cached deleted modified others stage exclude-standard"),
    "merge-base": Options("", "is-ancestor"),
    "remote": Options("v", "verbose"),
    "rev-parse": Options("q", "abbrev-ref short verify quiet show-toplevel git-dir is-inside-work-tree"),
    "show": _GIT_HISTORY_OPTIONS,
    "show-ref": Options("q", "verify quiet heads tags"),
    "stash": Options(),
    "status": Options("bsuz", "short branch porcelain untracked-files ignored"),
    "worktree": Options("", "porcelain"),
}
# With any other operands, these subcommands change something.
_GIT_LISTING_OPERANDS = {"branch": [], "remote": [], "stash": ["list"], "worktree": ["list"]}
_FIND_FLAGS = re.compile(r"[()!]|-(a|o|and|or|not|print0?|prune|empty|depth|xdev|ls|quit|executable)")
_FIND_TESTS = re.compile(r"-(i?name|i?path|i?regex|type|m(ax|in)depth|size|[acm](time|min)|perm|user|printf)")


@dataclass
class ReadOnlyCheck:
    """Whether a command only reads (`harmless`), and the paths that it is known to read."""

    harmless: bool = False
    paths: list[Path] = field(default_factory=list)
    searched: list[Path] = field(default_factory=list)
    """The paths from whose files, at any depth, it prints lines."""


def check_read_only(words: Sequence[Word], directory: Path | None, resolver: PathResolver) -> ReadOnlyCheck:
    """Whether the command only reads, and which paths it is known to read in either case."""
    program = program_name(words[0])
    context = resolver.context
    if program in _PROGRAMS_WITHOUT_FILES:
        check = ReadOnlyCheck(harmless=not any(word.pattern for word in words))  # A wildcard reads a directory.
    elif program in _SAFE_ARGUMENTS:
        arguments = words[1:2] if program == "printf" else words[1:]  # Only printf's format can do harm.
        typed = "".join(f"{word.literal} " for word in arguments)
        all_literal = all(word.literal for word in arguments)
        check = ReadOnlyCheck(all_literal and bool(re.fullmatch(_SAFE_ARGUMENTS[program], typed)))
    elif directory and program in (*_FILE_READERS, "git", "find", "test", "["):
        expanded = [resolver.expand(word, directory) for word in words[1:]]
        # "-" holds the place of a word that cannot be expanded, and is never taken for a path.
        texts = [text for expansion in expanded for text in expansion or ["-"]]
        check = _check_file_reader(program, texts, directory, resolver)
        check.paths = [path for path in check.paths if str(path) != os.devnull]
        check.harmless &= None not in expanded and not any(map(is_special, check.paths))
    else:
        return ReadOnlyCheck()
    # A program of the same name inside the project is the project's code, and can do anything.
    location = Path(shutil.which(program, path=context.app.env.get("PATH")) or "/")
    check.harmless &= words[0].literal == program and location.is_absolute()
    check.harmless &= not location.is_relative_to(context.root)
    return check


def _check_file_reader(program: str, arguments: list[str], directory: Path, resolver: PathResolver) -> ReadOnlyCheck:
    if program == "git":
        return _check_git(arguments, directory, resolver.context.root)
    if program == "find":
        return check_find(arguments, directory)
    if program in ("test", "["):
        return _check_test(arguments[:-1] if program == "[" else arguments, directory)
    parsed = _FILE_READERS[program].parse(arguments)
    options = parsed.options.keys()
    names = parsed.operands
    harmless = parsed.all_known
    if program == "sed":  # Only scripts that print ranges of lines.
        harmless &= bool(names and re.fullmatch(r"((\d+|\$)(,(\d+|\$))?p;?)+", names[0]))
    if program in ("sed", "grep", "rg") and not options & {"e", "regexp", "f", "file", "files"}:
        names = names[1:]  # The first operand is the pattern or the script.
    paths = [directory / name for name in (*names, *parsed.trailing_values) if name != "-"]
    if program == "uniq":
        harmless &= len(names) < 2  # A second operand is the output file.
    elif program == "diff":  # With a directory, it would read files that are not listed in `paths`.
        harmless &= not any(map(os.path.isdir, paths))
    elif (program == "rg" and "files" not in options) or (program == "grep" and options & {"r", "R", "recursive"}):
        # A recursive search prints from every file below, so all of them must be readable without approval.
        searched = paths if names else [directory]
        harmless = harmless and all(map(resolver.all_readable, searched))
        if program == "rg" and not options & {"hidden", "u", "."}:
            searched = _without_hidden_entries(searched)
        return ReadOnlyCheck(harmless, paths, searched)
    return ReadOnlyCheck(harmless, paths)


def _without_hidden_entries(paths: list[Path]) -> list[Path]:
    """So that a rule for `.env` does not refuse a search that skips it."""
    return [entry for path in paths for entry in (path.glob("[!.]*") if os.path.isdir(path) else [path])]  # noqa: PTH112


def check_find(arguments: list[str], directory: Path) -> ReadOnlyCheck:
    starts = list(takewhile(lambda text: not text.startswith("-") and text not in ("(", "!"), arguments))
    paths = [directory / start for start in starts]
    rest = iter(arguments[len(starts) :])
    for text in rest:
        if _FIND_TESTS.fullmatch(text):
            next(rest, None)  # Skip the test's value.
        elif not _FIND_FLAGS.fullmatch(text):
            return ReadOnlyCheck(False, paths)
    return ReadOnlyCheck(True, paths)


def _check_test(arguments: list[str], directory: Path) -> ReadOnlyCheck:
    if arguments[:1] == ["!"]:
        arguments = arguments[1:]
    match arguments:
        case ["-d" | "-e" | "-f" | "-L" | "-r" | "-s" | "-w" | "-x", name]:
            return ReadOnlyCheck(True, [directory / name])
        case ["-n" | "-z", _] | [_, "=" | "==" | "!=", _]:
            return ReadOnlyCheck(True)
    return ReadOnlyCheck()


def _check_git(arguments: list[str], directory: Path, root: Path) -> ReadOnlyCheck:
    leading = GIT_OPTIONS.parse(arguments, first_operand_ends=True)
    subcommand, *rest = leading.operands or [""]
    directory = directory / leading.options.get("C", "")
    if subcommand == "grep":
        named = [directory / name for name in rest[1:] if os.path.lexists(directory / name)]
        return ReadOnlyCheck(searched=_without_hidden_entries(named or [directory]))
    if subcommand not in _GIT_SUBCOMMANDS:
        return ReadOnlyCheck()
    parsed = _GIT_SUBCOMMANDS[subcommand].parse(rest)
    names = parsed.operands
    paths = [directory, *(directory / name for name in names)]
    # REVISION:PATH and :STAGE:PATH name a file too.
    paths += [directory / name.split(":", count)[-1] for name in names for count in (1, 2) if ":" in name]
    global_options = arguments[: -len(leading.operands)]
    harmless = parsed.all_known and leading.options.keys() <= {"C", "no-pager", "P"}
    harmless &= sum(bool(re.match(r"-\w*C", text)) for text in global_options) < 2  # Several -C options add up.
    harmless &= not any(name.startswith("-") for name in names)
    if subcommand in _GIT_LISTING_OPERANDS:
        harmless &= names == _GIT_LISTING_OPERANDS[subcommand]
    # Outside a repository, `git diff` compares any two directories.
    real = [Path(os.path.realpath(path)) for path in paths]
    harmless &= (root / ".git").exists() and all(path.is_relative_to(root) for path in real)
    # Git treats a directory with a HEAD as a repository. Anyone may have written its config, which can start programs.
    ancestors = [parent for parent in (real[0], *real[0].parents) if parent.is_relative_to(root)]
    harmless &= not any(os.path.lexists(parent / "HEAD") for parent in ancestors)
    return ReadOnlyCheck(harmless, paths)
