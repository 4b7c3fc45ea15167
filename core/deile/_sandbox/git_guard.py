"""Keeps commands from leaving anything in `.git` that the user's own git would later run outside the sandbox.

Where the sandbox can, it makes the hooks and the configuration read-only. That cannot cover a file or a repository that
does not exist yet, so after each command the guard also looks for such changes, and takes them back.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from deile._sandbox.git_files import CONFIG_NAMES, GitFile, GitFiles, git_directories
from deile._sandbox.sandbox import Sandbox
from deile._system.files import write_atomically
from deile._system.git import Git

_HARMLESS_CONFIG = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)\n.*"
    r"|core\.(sparsecheckout(cone)?|autocrlf)\n.*|extensions\.(objectformat|refstorage|worktreeconfig)\n.*"
    r"|user\.(name|email)\n.*|lfs\.repositoryformatversion\n.*|remote\..+\.fetch\n.*|submodule\..+\.active\n.*"
    r"|branch\..+\.remote\n[\w.-]+|branch\..+\.(merge|rebase|description|vscode-merge-base)\n.*"
)
_NEW_SUBMODULE = re.compile(r"submodule\..+\.url\n(?!\w+::).*")
_NEW_REPOSITORY = re.compile(r"remote\..+\.url\n(?!\w+::).*|core\.worktree\n.*")
_EXEC_LINE = re.compile(rb"^(?=[ \t]*(exec|x)\s)", re.MULTILINE)


class GitGuard:
    def __init__(self, git: Git) -> None:
        """`git` runs in the root of the work tree, outside the sandbox."""
        self._git = git
        self._root = git.folder
        self._files = GitFiles(git)
        self._before: dict[Path, GitFile] | None = None
        self._sandbox: Sandbox | None = None
        self._config_was_writable = False
        self.work_tree_paths: Sequence[Path] = ()
        """Files and directories in the work tree that git runs, or reads as configuration. They need not exist."""
        self._absent: list[Path] = []

    async def protect(self, sandbox: Sandbox, *, only_git: bool = False) -> Sandbox:
        """Note how things stand, and return a sandbox for the next command.

        A command that runs `only_git` may record a branch's upstream, and check out hooks that the repository tracks.
        """
        if sandbox.backend is None:
            return sandbox
        if self._before is None:
            self._before = await self._files.read()
            self._config_was_writable = False
        self._config_was_writable |= only_git or sandbox.backend == "landlock"
        work_tree_paths = [] if only_git else [path for path in self.work_tree_paths if path.resolve() == path]
        self._absent = [path for path in work_tree_paths if not path.exists()]
        dot_git = self._root / ".git"
        directories = [path for path in git_directories(self._root) if sandbox.access(path) == "write"]
        names = ("hooks", *(() if only_git else CONFIG_NAMES))
        read_only = [directory / name for directory in directories for name in names]
        read_only = [path for path in read_only if path in self._before and not path.is_symlink()]
        read_only += [path for path in work_tree_paths if path not in self._absent]
        if dot_git.is_file() and not dot_git.is_symlink():
            read_only.append(dot_git)
        # As a mount of its own, a git directory cannot be moved aside for another one.
        writable = (*sandbox.writable, *directories)
        protected = replace(sandbox, writable=writable, read_only=(*sandbox.read_only, *read_only))
        if self._sandbox is None or protected != self._sandbox:  # The earlier one has already worked out its rules.
            self._sandbox = protected
        return self._sandbox

    async def revert(self, *, keep_watching: bool = False) -> list[str]:
        """Take back the unsafe changes since `protect`, keeping each as `NAME.refused`. Returns messages about them."""
        before, sandbox = self._before, self._sandbox
        if before is None or sandbox is None:
            return []
        after = await self._files.read()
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
        self._before = await self._files.read() if keep_watching else None
        return messages

    async def _safe_version(self, path: Path, file: GitFile | None, old: GitFile | None) -> GitFile | None:
        """What the path should hold. None if it should not exist."""
        if file is None:
            was_deleted = not os.path.lexists(path)
            return old if was_deleted and (path.name == "config" or "hooks" in path.parts[-2:]) else None
        if stat.S_ISDIR(file.mode):
            return file
        if not stat.S_ISREG(file.mode) or path.parent.name == "hooks":
            return old
        if path.name in CONFIG_NAMES:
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

    async def _safe_config(self, file: GitFile, old: GitFile | None) -> GitFile | None:
        entries = await self._config_entries(file)
        if entries is None:
            return old
        old_entries = (await self._config_entries(old) if old else None) or []
        old_keys = {entry.partition("\n")[0] for entry in old_entries}

        def is_harmless(entry: str) -> bool:
            if _NEW_SUBMODULE.fullmatch(entry):
                return entry.partition("\n")[0] not in old_keys
            return bool(_HARMLESS_CONFIG.fullmatch(entry) or (old is None and _NEW_REPOSITORY.fullmatch(entry)))

        if all(map(is_harmless, set(entries) ^ set(old_entries))):
            return file
        return old or replace(file, content=b"".join(map(_config_text, filter(is_harmless, entries))))

    async def _config_entries(self, file: GitFile) -> list[str] | None:
        """Each is a key, a line break and a value. None if git cannot read the file."""
        outside = replace(self._git, folder=Path("/"))
        done = await outside.attempt("config", "--file=-", "--no-includes", "--list", "-z", stdin=file.content)
        return os.fsdecode(done.stdout).split("\0")[:-1] if done.ok else None


def _refuse(path: Path, safe: GitFile | None) -> str:
    kept = f" The changed file is kept as {path.name}.refused." if os.path.lexists(path) else ""
    _replace(path, safe)
    return f"DEILE refused a change to {path}, made while a command ran, because it decides what git runs.{kept}"


def _could_write(sandbox: Sandbox, path: Path) -> bool:
    """If a command could not have changed the file, the user did."""
    directory = path.parent.resolve()
    if sandbox.backend == "landlock":
        return any(map(directory.is_relative_to, (sandbox.scratch, *sandbox.writable)))
    return sandbox.access(directory) == "write"


def _replace(path: Path, file: GitFile | None) -> None:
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
