"""Ignore files, read as ripgrep reads them. Every path and pattern here starts from one top folder."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_FILES = (".gitignore", ".ignore", ".rgignore")  # Weakest first, whatever their depth.
_INHERITED = -1


class Rule(NamedTuple):
    rank: int
    keeps: bool
    folders_only: bool
    pattern: re.Pattern[str]


def compile_glob(pattern: str) -> re.Pattern[str]:
    """As in .gitignore, a pattern without a slash matches a name at any depth."""
    from wcmatch import glob  # Every session loads the tools, and few need this.

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.CASE
    anchored = pattern.removeprefix("./").removeprefix("/") if "/" in pattern else f"**/{pattern}"
    return re.compile("|".join(glob.translate(re.sub(r"/\*\*$", "/**/*", anchored), flags=flags)[0]) or "(?!)")


def literal(name: str) -> str:
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", name)


def inherited(top: Path, start: str) -> list[str]:
    """The patterns that the folders above `start` lay on it. Empty if they ignore it: it was asked for by name."""
    patterns = list(_patterns(top / ".git/info/exclude", ""))
    folder = ""
    for part in Path(start).parts:
        patterns += [pattern for name in _FILES for pattern in _patterns(top / folder / name, folder)]
        if _ignored(_rules(patterns, _INHERITED), folder + part, is_folder=True):
            return []
        folder += f"{part}/"
        if os.path.lexists(top / folder / ".git"):
            patterns = []
    return patterns


def walk(
    top: Path, start: str, patterns: Sequence[str], *, hidden: bool, deep: bool
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """What is not ignored in `start`, by path. Links are not followed."""
    pending = [(f"{start}/" if start else "", _rules(patterns, _INHERITED))]
    while pending:
        folder, rules = pending.pop()
        entries = {}
        with suppress(OSError), os.scandir(top / folder) as found:
            entries = {entry.name: entry for entry in found}
        if ".git" in entries:  # A .gitignore does not reach into another repository.
            rules = [rule for rule in rules if rule.rank != _FILES.index(".gitignore")]
        for rank, name in enumerate(_FILES):
            if name in entries:
                added = _rules(_patterns(top / folder / name, folder), rank)
                rules = sorted([*rules, *added], key=lambda rule: rule.rank)
        for name, entry in entries.items():
            is_folder = entry.is_dir(follow_symlinks=False)
            if name == ".git" or (name[0] == "." and not hidden) or _ignored(rules, folder + name, is_folder=is_folder):
                continue
            yield folder + name, entry
            if is_folder and deep:
                pending.append((f"{folder}{name}/", rules))


def _patterns(file: Path, folder: str) -> Iterator[str]:
    """The lines of an ignore file in `folder`, rewritten to start from the top."""
    text = ""
    with suppress(OSError):
        text = file.read_text("utf-8", "surrogateescape") if file.is_file() else ""
    for line in text.split("\n"):
        line = line if line.endswith("\\ ") else line.rstrip()
        sign, pattern = ("!", line[1:]) if line.startswith("!") else ("", line)
        if pattern.strip("/") and not line.startswith("#"):
            depth = "" if "/" in pattern[:-1] else "**/"
            yield f"{sign}/{literal(folder)}{depth}{pattern.removeprefix('/')}"


def _rules(patterns: Iterable[str], rank: int) -> list[Rule]:
    return [
        Rule(rank, text.startswith("!"), text.endswith("/"), compile_glob(text.removeprefix("!").removesuffix("/")))
        for text in patterns
    ]


def _ignored(rules: Sequence[Rule], path: str, *, is_folder: bool) -> bool:
    for rule in reversed(rules):
        if (is_folder or not rule.folders_only) and rule.pattern.match(path):
            return not rule.keeps
    return False
