"""Reads the files that can make git run a program: in a repository, its worktrees and its submodules."""

import os
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from deile._system.git import Git

CONFIG_NAMES = ("config", "config.worktree")
_REBASE_FILES = {"rebase-merge": ("git-rebase-todo", "strategy"), "sequencer": ("opts",)}
_GITLINK_MODE = (0o160000).to_bytes(4)
_MAX_FILE_BYTES = 10_000_000
_CLOCK_TICK_NS = 1_000_000_000


@dataclass(frozen=True)
class GitFile:
    mode: int
    content: bytes
    """For a symbolic link, its target."""


class GitFiles:
    def __init__(self, git: Git) -> None:
        self._git = git
        self._root = git.folder
        self._files: dict[Path, GitFile] = {}
        self._statuses: dict[str, tuple[int, int]] = {}
        """While these paths keep their status, `_files` is current."""
        self._submodules: dict[Path, tuple[object, list[Path]]] = {}
        """For each work tree: the status of its index when it was read, and the repositories that it lists."""

    async def read(self) -> dict[Path, GitFile]:
        if self._statuses and all(_status(path) == status for path, status in self._statuses.items()):
            return self._files
        began = time.time_ns()
        directories: set[Path] = set()
        work_trees = [self._root]
        for work_tree in work_trees:
            found = git_directories(work_tree)
            if found and found[0] not in directories:
                work_trees += await self._list_submodules(work_tree, found[0] / "index")
            directories.update(found)
        if os.path.lexists(self._root / "HEAD"):  # If .git is broken, git takes such a directory for the repository.
            directories.add(self._root)
        paths = [path for directory in directories for path in _guarded_paths(directory)]
        self._files = {path: file for path in paths if (file := _read(path))}
        watched = [*paths, *directories, *(directory / "index" for directory in directories)]
        watched += [work_tree / name for work_tree in work_trees for name in (".git", "HEAD")]
        statuses = {str(path): _status(str(path)) for path in watched}
        # A second change within one tick of the file system's clock would leave the same status.
        is_settled = all(changed < began - _CLOCK_TICK_NS for _, changed in statuses.values())
        self._statuses = statuses if is_settled else {}
        return self._files

    async def _list_submodules(self, work_tree: Path, index: Path) -> list[Path]:
        try:
            status = index.stat()
        except OSError:
            return []
        version = (status.st_ino, status.st_ctime_ns)
        if self._submodules.get(work_tree, (None,))[0] != version:
            names = []
            is_split = any(index.parent.glob("sharedindex.*"))
            if stat.S_ISREG(status.st_mode) and (is_split or _GITLINK_MODE in index.read_bytes()):
                listed = await replace(self._git, folder=work_tree).attempt("ls-files", "--stage", "-z")
                entries = os.fsdecode(listed.stdout).split("\0")
                names = [entry.partition("\t")[2] for entry in entries if entry.startswith("160000 ")]
            self._submodules[work_tree] = (version, [work_tree / name for name in names])
        return self._submodules[work_tree][1]


def git_directories(work_tree: Path) -> list[Path]:
    """The git directory of a work tree, and then the common one if it is a linked worktree."""
    directory = work_tree / ".git"
    try:
        if directory.is_file():
            directory = (work_tree / os.fsdecode(directory.read_bytes()).removeprefix("gitdir:").strip()).resolve()
        elif directory.is_symlink():
            directory = directory.resolve()
        if not directory.is_dir():
            return []
    except (OSError, ValueError, RuntimeError):
        return []
    return [directory, directory.parent.parent] if directory.parent.name == "worktrees" else [directory]


def _guarded_paths(directory: Path) -> Iterator[Path]:
    names = _names(directory)
    yield from (directory / name for name in (*CONFIG_NAMES, "commondir", "hooks") if name in names)
    if "hooks" in names and not (directory / "hooks").is_symlink():
        hooks = [name for name in _names(directory / "hooks") if not name.endswith((".sample", ".refused"))]
        yield from (directory / "hooks" / name for name in hooks)
    for parent in names & _REBASE_FILES.keys():
        yield directory / parent
        yield from (directory / parent / name for name in _REBASE_FILES[parent])
    for parent in names & {"worktrees", "modules"}:
        yield from _guarded_paths_below(directory / parent)


def _guarded_paths_below(parent: Path) -> Iterator[Path]:
    """A submodule's name may have slashes, so its git directory can be at any depth."""
    yield parent
    for directory in (parent / name for name in _names(parent)):
        if directory.is_symlink():
            yield directory
        elif os.path.lexists(directory / "HEAD"):
            yield from (directory, *_guarded_paths(directory))
        elif directory.is_dir():
            yield from _guarded_paths_below(directory)


def _names(directory: Path) -> set[str]:
    """In lower case too, because some file systems ignore case."""
    try:
        if not os.access(directory, os.R_OK):  # Git can use a directory that a command has made impossible to list.
            directory.chmod(directory.stat().st_mode | stat.S_IRWXU)
        names = os.listdir(directory)  # noqa: PTH208  Path.iterdir is slower, and this runs for each command.
    except OSError:
        return set()
    return {*names, *map(str.lower, names)}


def _status(path: str) -> tuple[int, int]:
    """The inode and the time of its last change, which a program cannot set."""
    try:
        status = os.lstat(path)
    except OSError:
        return 0, 0
    return status.st_ino, status.st_ctime_ns


def _read(path: Path) -> GitFile | None:
    try:
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return GitFile(status.st_mode, bytes(path.readlink()))
        if stat.S_ISREG(status.st_mode) and status.st_size > _MAX_FILE_BYTES:
            return GitFile(0, b"%d" % status.st_ctime_ns)
        return GitFile(status.st_mode, path.read_bytes() if stat.S_ISREG(status.st_mode) else b"")
    except OSError:
        return None
