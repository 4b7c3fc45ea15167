"""Keeps commands from leaving anything in `.git` that the user's own git would later run outside the sandbox.

Where the sandbox can, it makes the hooks and the configuration read-only. That cannot cover a file or a repository that
does not exist yet, so after each command the guard also looks for such changes, and takes them back.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from deile._sandbox.sandbox import Sandbox
from deile._system.files import write_atomically
from deile._system.git import Git

_CONFIGS = ("config", "config.worktree")
_REBASE_FILES = {"rebase-merge": ("git-rebase-todo", "strategy"), "sequencer": ("opts",)}
_HARMLESS_CONFIG = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)\n.*"
    r"|core\.(sparsecheckout(cone)?|autocrlf)\n.*|extensions\.(objectformat|refstorage|worktreeconfig)\n.*"
    r"|user\.(name|email)\n.*|lfs\.repositoryformatversion\n.*|remote\..+\.fetch\n.*|submodule\..+\.active\n.*"
    r"|branch\..+\.(remote|pushremote)\n[\w.-]+|branch\..+\.(merge|rebase|description|vscode-merge-base)\n.*"
)
_HARMLESS_IF_NEW = re.compile(r"(remote|submodule)\..+\.url\n(?!\w+::).*|core\.worktree\n.*")
_EXEC_LINE = re.compile(rb"^(?=[ \t]*(exec|x)\s)", re.MULTILINE)
_GITLINK_MODE = (0o160000).to_bytes(4)
_MAX_FILE_BYTES = 10_000_000


@dataclass(frozen=True)
class _File:
    mode: int
    content: bytes
    """For a symbolic link, its target."""


class GitGuard:
    def __init__(self, git: Git) -> None:
        """`git` runs in the root of the work tree, outside the sandbox."""
        self._git = git
        self._root = git.folder
        self._before: dict[Path, _File] | None = None
        self._sandbox: Sandbox | None = None
        self._config_was_writable = False
        self.work_tree_paths: Sequence[Path] = ()
        """Files and directories in the work tree that git runs, or reads as configuration. They need not exist."""
        self._absent: list[Path] = []
        self._submodules: dict[Path, tuple[object, list[Path]]] = {}
        """For each work tree: the status of its index when it was read, and the repositories that it lists."""

    async def protect(self, sandbox: Sandbox, *, only_git: bool = False) -> Sandbox:
        """Note how things stand, and return a sandbox for the next command.

        A command that runs `only_git` may record a branch's upstream, and check out hooks that the repository tracks.
        """
        if sandbox.backend is None:
            return sandbox
        if self._before is None:
            self._before = await self._read_files()
            self._config_was_writable = False
        self._config_was_writable |= only_git or sandbox.backend == "landlock"
        work_tree_paths = [] if only_git else [path for path in self.work_tree_paths if path.resolve() == path]
        self._absent = [path for path in work_tree_paths if not path.exists()]
        dot_git = self._root / ".git"
        directories = [path for path in _git_directories(self._root) if sandbox.access(path) == "write"]
        names = ("hooks", *(() if only_git else _CONFIGS))
        read_only = [directory / name for directory in directories for name in names]
        read_only = [path for path in read_only if path in self._before and not path.is_symlink()]
        read_only += [path for path in work_tree_paths if path not in self._absent]
        if dot_git.is_file() and not dot_git.is_symlink():
            read_only.append(dot_git)
        # As a mount of its own, a git directory cannot be moved aside for another one.
        writable = (*sandbox.writable, *directories)
        self._sandbox = replace(sandbox, writable=writable, read_only=(*sandbox.read_only, *read_only))
        return self._sandbox

    async def revert(self, *, keep_watching: bool = False) -> list[str]:
        """Take back the unsafe changes since `protect`, keeping each as `NAME.refused`. Returns messages about them."""
        before, sandbox = self._before, self._sandbox
        if before is None or sandbox is None:
            return []
        after = await self._read_files()
        messages = [
            _refuse(path, None) for path in self._absent if os.path.lexists(path) and _could_write(sandbox, path)
        ]
        for path in sorted({*before, *after}) if after != before else ():  # A directory comes before its files.
            file, old = after.get(path), before.get(path)
            if file == old or not _could_write(sandbox, path):
                continue
            if (safe := await self._safe_version(path, file, old)) == file:
                continue
            if path in sandbox.read_only and not self._config_was_writable:
                # The user wrote it first. But that lifted its protection, so a command may have written it afterwards.
                messages.append(
                    f"{path} changed while a command ran. If you did not change it, read it before using git."
                )
                continue
            with suppress(FileNotFoundError, NotADirectoryError):  # Its whole repository is gone.
                messages.append(_refuse(path, safe))
        self._before = await self._read_files() if keep_watching else None
        return messages

    async def _safe_version(self, path: Path, file: _File | None, old: _File | None) -> _File | None:
        """What the path should hold. None if it should not exist."""
        if file is None:
            was_deleted = not os.path.lexists(path)
            return old if was_deleted and (path.name == "config" or "hooks" in path.parts[-2:]) else None
        if stat.S_ISDIR(file.mode):
            return file
        if not stat.S_ISREG(file.mode) or path.parent.name == "hooks":
            return old
        if path.name in _CONFIGS:
            return await self._safe_config(file, old)
        if path.name == "git-rebase-todo":
            already_there = set(old.content.splitlines()) if old else set()
            lines = file.content.splitlines(keepends=True)
            kept = [line if line.rstrip() in already_there else _EXEC_LINE.sub(b"# ", line) for line in lines]
            return replace(file, content=b"".join(kept))
        if path.name == "commondir":
            is_worktree = path.parent.parent.name == "worktrees" and file.content.strip() == b"../.."
            return file if is_worktree else old
        return old if b"/" in file.content else file  # A merge strategy with a slash in its name is a program's path.

    async def _safe_config(self, file: _File, old: _File | None) -> _File | None:
        entries = await self._config_entries(file)
        if entries is None:
            return old
        old_entries = (await self._config_entries(old) if old else None) or []
        old_keys = {entry.partition("\n")[0] for entry in old_entries}

        def is_harmless(entry: str) -> bool:
            is_new = entry.partition("\n")[0] not in old_keys
            return bool(_HARMLESS_CONFIG.fullmatch(entry) or (is_new and _HARMLESS_IF_NEW.fullmatch(entry)))

        if all(map(is_harmless, set(entries) ^ set(old_entries))):
            return file
        return old or replace(file, content=b"".join(map(_config_text, filter(is_harmless, entries))))

    async def _config_entries(self, file: _File) -> list[str] | None:
        """Each is a key, a line break and a value. None if git cannot read the file."""
        outside = replace(self._git, folder=Path("/"))
        done = await outside.attempt("config", "--file=-", "--no-includes", "--list", "-z", stdin=file.content)
        return os.fsdecode(done.stdout).split("\0")[:-1] if done.ok else None

    async def _read_files(self) -> dict[Path, _File]:
        """The files that can make git run a program, in this repository, its worktrees and its submodules."""
        directories: set[Path] = set()
        work_trees = [self._root]
        for work_tree in work_trees:
            found = _git_directories(work_tree)
            if found and found[0] not in directories:
                work_trees += await self._list_submodules(work_tree, found[0] / "index")
            directories.update(found)
        if os.path.lexists(self._root / "HEAD"):  # If .git is broken, git takes such a directory for the repository.
            directories.add(self._root)
        paths = [path for directory in directories for path in _guarded_paths(directory)]
        return {path: file for path in paths if (file := _read(path))}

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


def _refuse(path: Path, safe: _File | None) -> str:
    kept = f" The changed file is kept as {path.name}.refused." if os.path.lexists(path) else ""
    _replace(path, safe)
    return f"DEILE refused a change to {path}, made while a command ran, because it decides what git runs.{kept}"


def _could_write(sandbox: Sandbox, path: Path) -> bool:
    """If a command could not have changed the file, the user did."""
    directory = path.parent.resolve()
    if sandbox.backend == "landlock":
        return any(map(directory.is_relative_to, (sandbox.scratch, *sandbox.writable)))
    return sandbox.access(directory) == "write"


def _git_directories(work_tree: Path) -> list[Path]:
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
    yield from (directory / name for name in (*_CONFIGS, "commondir", "hooks") if name in names)
    if "hooks" in names and not (directory / "hooks").is_symlink():
        hooks = [name for name in _names(directory / "hooks") if not name.endswith((".sample", ".refused"))]
        yield from (directory / "hooks" / name for name in hooks)
    for parent in names & _REBASE_FILES.keys():
        yield from (directory / parent / name for name in _REBASE_FILES[parent])
    for parent in names & {"worktrees", "modules"}:
        yield from _guarded_paths_below(directory / parent)


def _guarded_paths_below(parent: Path) -> Iterator[Path]:
    """A submodule's name may have slashes, so its git directory can be at any depth."""
    for directory in (parent / name for name in _names(parent)):
        if os.path.lexists(directory / "HEAD") and not directory.is_symlink():
            yield from _guarded_paths(directory)
        elif not directory.is_symlink():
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


def _read(path: Path) -> _File | None:
    try:
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return _File(status.st_mode, bytes(path.readlink()))
        if stat.S_ISREG(status.st_mode) and status.st_size > _MAX_FILE_BYTES:
            return _File(0, b"%d" % status.st_ctime_ns)
        return _File(status.st_mode, path.read_bytes() if stat.S_ISREG(status.st_mode) else b"")
    except OSError:
        return None


def _replace(path: Path, file: _File | None) -> None:
    refused = path.with_name(f"{path.name}.refused")
    if refused.is_dir() and not refused.is_symlink():
        refused = path.with_name(f"{path.name}.{os.urandom(4).hex()}.refused")
    path.parent.chmod(path.parent.stat().st_mode | stat.S_IRWXU)  # The command may have made it read-only.
    if os.path.lexists(path):
        path.replace(refused)
    if file and stat.S_ISLNK(file.mode):
        path.symlink_to(os.fsdecode(file.content))
    elif file and stat.S_ISDIR(file.mode):
        path.mkdir()
    elif file and stat.S_ISREG(file.mode):
        write_atomically(path, file.content, mode=stat.S_IMODE(file.mode))


def _config_text(entry: str) -> bytes:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'

    key, _, value = entry.partition("\n")
    group, _, name = key.rpartition(".")
    section, _, subsection = group.partition(".")
    header = f"{section} {quoted(subsection)}" if subsection else section
    return os.fsencode(f"[{header}]\n\t{name} = {quoted(value)}\n")
