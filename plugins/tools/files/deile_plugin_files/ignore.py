"""Collects the ignore patterns that apply to a directory.

ripgrep reads the ignore files below the directory that it searches. This module supplies those above it, and does the
filtering for a listing of one directory, which ripgrep cannot produce. Paths are relative to `root`.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from deile_plugin_files.globs import Glob, escape

_IGNORE_FILES = (".gitignore", ".ignore", ".rgignore")  # Lowest priority first.


def inherited_patterns(root: Path, directory: str) -> list[str]:
    """The patterns from the ignore files above `directory`, rewritten to be relative to `root`.

    If they ignore `directory` itself, none are returned, because it was asked for by name.
    """
    patterns = list(_read_patterns(root / ".git/info/exclude", ""))
    parent = ""
    for name in Path(directory).parts:
        patterns += _patterns_in(root, parent)
        if _is_ignored([Glob(pattern) for pattern in patterns], parent + name, is_directory=True):
            return []
        parent += f"{name}/"
        if os.path.lexists(root / parent / ".git"):  # Ignore files do not reach into a nested repository.
            patterns = []
    return patterns


def list_directory(root: Path, directory: str, inherited: Sequence[str], *, hidden: bool) -> list[os.DirEntry[str]]:
    """The entries of `directory` that are not ignored."""
    prefix = f"{directory}/" if directory else ""
    globs = [Glob(pattern) for pattern in (*inherited, *_patterns_in(root, prefix))]
    entries = []
    with suppress(OSError), os.scandir(root / directory) as found:
        for entry in found:
            if entry.name == ".git" or (entry.name.startswith(".") and not hidden):
                continue
            if not _is_ignored(globs, prefix + entry.name, is_directory=entry.is_dir(follow_symlinks=False)):
                entries.append(entry)
    return entries


def _patterns_in(root: Path, prefix: str) -> list[str]:
    return [pattern for name in _IGNORE_FILES for pattern in _read_patterns(root / prefix / name, prefix)]


def _read_patterns(file: Path, prefix: str) -> Iterator[str]:
    """The patterns of an ignore file in the directory `prefix`, anchored at the root."""
    text = ""
    with suppress(OSError):
        if file.is_file():
            text = file.read_text("utf-8", "surrogateescape")
    for line in text.split("\n"):
        if not line.endswith("\\ "):  # Git keeps a trailing space only if it is escaped.
            line = line.rstrip()
        pattern = line.removeprefix("!")
        if line.startswith("#") or not pattern.strip("/"):
            continue
        negation = "!" if line.startswith("!") else ""
        any_depth = "" if "/" in pattern[:-1] else "**/"
        yield f"{negation}/{escape(prefix)}{any_depth}{pattern.removeprefix('/')}"


def _is_ignored(globs: Sequence[Glob], path: str, *, is_directory: bool) -> bool:
    """The last pattern that matches decides."""
    for glob in reversed(globs):
        if glob.matches(path, is_directory=is_directory):
            return not glob.negated
    return False
