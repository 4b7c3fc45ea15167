"""Finds the installed tools inside hidden directories, such as the user's home, so that they can stay readable."""

import functools
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROGRAM_DIRECTORIES = ("bin", "sbin", "shims")
_SIGNS_IN_A_REPOSITORY = ("shims", "Cellar", "bin/cache")  # Some version managers and SDKs are git clones.
_SIGNS = (*_SIGNS_IN_A_REPOSITORY, "lib", "lib64", "libexec", "pkg/tool", "tools/image")
_MAX_LINKS = 20


def tool_paths(search_path: str, others: tuple[str, ...], hidden: tuple[Path, ...]) -> frozenset[Path]:
    """What must be readable for the programs on `search_path` to run, and for `others` to be found.

    The answer is remembered for up to a minute, because a pipeline builds many sandboxes for each issue.
    """
    return _find(search_path, others, hidden, int(time.monotonic()) // 60)


@functools.lru_cache(16)
def _find(search_path: str, others: tuple[str, ...], hidden: tuple[Path, ...], _minute: int) -> frozenset[Path]:
    existing = map(Path, filter(os.path.exists, others))
    found = {*_installations(search_path, hidden), *(step for path in existing for step in _resolution(path))}
    return frozenset(path for path in found if _is_inside(path, hidden) and os.path.lexists(path))


def _installations(search_path: str, hidden: tuple[Path, ...]) -> set[Path]:
    found: set[Path] = set()
    pending = [Path(name) for name in search_path.split(os.pathsep) if name.startswith("/")]
    scanned: set[Path] = set()
    while pending:
        *links, directory = _resolution(pending.pop())
        found.update(links)
        if directory in scanned:
            continue
        scanned.add(directory)
        installation = _installation(directory, hidden)
        found.add(installation)
        programs = list(_links_out_of(directory, hidden))
        if installation == directory and _is_inside(directory, hidden):
            programs += _interpreters(directory)
        for program in programs:
            *links, target = _resolution(program)
            found.update(links)
            if _is_inside(target, hidden) and target.is_file():
                found.add(target)
                if program.parent.name in _PROGRAM_DIRECTORIES and program.parent != directory:
                    pending.append(program.parent)  # A virtual environment, whose interpreter is a link out of it.
                if target.parent.name in _PROGRAM_DIRECTORIES:
                    pending.append(target.parent)
                elif "node_modules" in target.parts:
                    found.add(_installation(target.parent, hidden))
                elif _is_installation(target.parent, hidden):
                    found.add(target.parent)
    return found


def _interpreters(directory: Path) -> Iterator[Path]:
    """The programs that its scripts name in their first lines."""
    for script in directory.glob("*"):
        with suppress(OSError):
            if script.is_file():
                with script.open("rb") as file:
                    if match := re.match(rb"#! ?(/[^\s\0]+)", file.read(256)):
                        yield Path(os.fsdecode(match[1]))


def _links_out_of(directory: Path, hidden: tuple[Path, ...]) -> Iterator[Path]:
    """Its symbolic links that can lead into a hidden directory. A system directory has hundreds that do not."""
    prefixes = ("",) if _is_inside(directory, hidden) else tuple(f"{path}/" for path in hidden)
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_symlink() and os.readlink(entry).startswith(prefixes):  # noqa: PTH115  Path is slower.
                yield Path(entry)


def _installation(directory: Path, hidden: tuple[Path, ...]) -> Path:
    """The directory that holds the programs in `directory` together with their libraries."""
    if "node_modules" in directory.parts:
        return Path(*directory.parts[: directory.parts.index("node_modules") + 1])
    if directory.name in _PROGRAM_DIRECTORIES and _is_installation(directory.parent, hidden):
        return directory.parent
    return directory


def _is_installation(directory: Path, hidden: tuple[Path, ...]) -> bool:
    """Whether it looks like one tool's own directory, and not like the user's projects or dotfiles."""
    if directory in hidden or directory.name == ".local":
        return False
    signs = _SIGNS_IN_A_REPOSITORY if os.path.lexists(directory / ".git") else _SIGNS
    return any(os.path.lexists(directory / name) for name in signs)


def _resolution(path: Path) -> list[Path]:
    """Each symbolic link that is followed on the way to `path`, and last the real path."""
    links: list[Path] = []
    current, remaining = Path("/"), list(path.parts[1:])
    while remaining:
        name = remaining.pop(0)
        current = current.parent if name == ".." else current / name
        if len(links) < _MAX_LINKS and os.path.islink(current):  # noqa: PTH114  Path.is_symlink can raise.
            links.append(current)
            remaining[:0] = (current.parent / current.readlink()).parts[1:]
            current = Path("/")
    return [*links, current]


def _is_inside(path: Path, directories: tuple[Path, ...]) -> bool:
    return path not in directories and any(map(path.is_relative_to, directories))
