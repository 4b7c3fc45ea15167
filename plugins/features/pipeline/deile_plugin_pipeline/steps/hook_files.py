"""Finding the commit hooks that the user's git would run on the base, and installing them in a checkout."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from deile.api import Git
from deile_plugin_pipeline.user_git import UserGit

_HOOK_NAMES = ("pre-commit", "prepare-commit-msg", "commit-msg")
_DEFAULT_DIRECTORY = Path(".git/hooks")
_HUSKY_STUBS = "_"  # Husky generates a stub here for every hook. Each runs the script of its name one directory up.


@dataclass(frozen=True)
class HookFile:
    content: bytes
    executable: bool


@dataclass(frozen=True)
class Hooks:
    directory: Path
    """The value for core.hooksPath. If it is absolute, the hooks run where they are."""
    names: frozenset[str] = frozenset()
    files: Mapping[Path, HookFile] = field(default_factory=dict)
    """The hooks and the other files in their directory, by their path in a checkout."""

    @classmethod
    async def find(cls, user: UserGit, mirror: Git, base: str) -> Hooks:
        directory, source = await _locate(user)
        if directory.is_absolute():
            return cls(directory, frozenset(name for name in _HOOK_NAMES if os.access(directory / name, os.X_OK)))
        if directory != _DEFAULT_DIRECTORY:
            files = await _in_work_tree(user, mirror, base, directory)
        elif source and any((source / name).exists() for name in _HOOK_NAMES):
            paths = [path for path in source.rglob("*") if path.is_file() and path.suffix != ".sample"]
            files = {directory / path.relative_to(source): await _read(user, mirror, base, path) for path in paths}
        else:
            files = {}
        executables = {path for path, file in files.items() if file.executable}
        names = [
            name
            for name in _HOOK_NAMES
            if directory / name in executables and _script_directory(directory) / name in files
        ]
        return cls(directory, frozenset(names), files)

    @property
    def outside_paths(self) -> list[Path]:
        """What the sandbox must show for hooks that run where they are: their directory, and what it links to."""
        if not self.directory.is_absolute():
            return []
        return [path.resolve() for path in (self.directory, *(self.directory / name for name in self.names))]

    async def install(self, checkout: Git) -> None:
        """In a fresh checkout, replace the change's hooks with these. The index keeps the change's versions."""
        if self.directory.is_absolute():
            return
        paths = _hook_paths(self.directory)
        if self.directory != _DEFAULT_DIRECTORY:
            tracked = await checkout("--literal-pathspecs", "ls-files", "-z", "--", *map(str, paths))
            await checkout("update-index", "--skip-worktree", "-z", "--stdin", stdin=os.fsencode(tracked))
        for path in paths:
            _remove(checkout.folder, path)
        for path, file in self.files.items():
            target = checkout.folder / path
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(file.content)
            target.chmod(0o755 if file.executable else 0o644)


async def _locate(user: UserGit) -> tuple[Path, Path | None]:
    """The directory for the hooks in our own checkouts, and the directory in which the user has them."""
    if not user.checkout:
        configured = Path(os.path.normpath(Path(user.config.get("core.hookspath", _DEFAULT_DIRECTORY)).expanduser()))
        directory = _DEFAULT_DIRECTORY if ".." in configured.parts else configured
        return directory.resolve() if directory.is_absolute() else directory, None
    output = await user.git("rev-parse", "--git-common-dir", "--git-path", "hooks")
    git_directory, source = ((user.checkout / line).resolve() for line in output.split("\n"))
    if source.is_relative_to(git_directory):
        return _DEFAULT_DIRECTORY, source
    if source.is_relative_to(user.checkout):
        return source.relative_to(user.checkout), source
    return source, source


def _script_directory(directory: Path) -> Path:
    """The directory that holds the real hook scripts."""
    return directory.parent if directory.name == _HUSKY_STUBS else directory


def _hook_paths(directory: Path) -> list[Path]:
    """The paths that belong to the hooks."""
    root = _script_directory(directory)
    return [root] if root.parts else [directory / name for name in _HOOK_NAMES]


async def _in_work_tree(user: UserGit, mirror: Git, base: str, directory: Path) -> dict[Path, HookFile]:
    """The base's files, and those that a tool such as Husky generated beside them in the user's checkout."""
    files = {}
    pathspecs = [str(path) for path in _hook_paths(directory)]
    if user.checkout:
        for name in (await user.git("--literal-pathspecs", "ls-files", "--others", "-z", "--", *pathspecs)).split("\0"):
            if (user.checkout / name).is_file():
                files[Path(name)] = await _read(user, mirror, base, user.checkout / name)
    for name in (await mirror("ls-tree", "-r", "--name-only", "-z", base, "--", *pathspecs)).split("\0"):
        if name and (file := await _on_base(mirror, base, Path(name))):
            files[Path(name)] = file
    return files


async def _read(user: UserGit, mirror: Git, base: str, path: Path) -> HookFile:
    """Read one of the user's hook files. For a link to a tracked script, read the base's version of that script."""
    real = path.resolve()
    if user.checkout and path.is_symlink() and real.is_relative_to(user.checkout):
        on_base = await _on_base(mirror, base, real.relative_to(user.checkout))
        if on_base:
            return on_base
    return HookFile(real.read_bytes(), os.access(real, os.X_OK))


async def _on_base(mirror: Git, base: str, path: Path) -> HookFile | None:
    query = os.fsencode(f"{base}:{path}\n")
    output = await mirror.attempt("cat-file", "--batch=%(objecttype)", "--follow-symlinks", stdin=query)
    object_type, _, content = output.stdout.partition(b"\n")
    if object_type != b"blob":
        return None
    entry = await mirror("ls-tree", base, "--", str(path))
    return HookFile(content[:-1], executable=not entry.startswith("100644"))


def _remove(checkout: Path, path: Path) -> None:
    """Remove a path, and any link on the way to it: the change could point one out of the checkout."""
    for step in [*reversed(path.parents), path][1:]:
        if (checkout / step).is_symlink() or (checkout / step).is_file():
            (checkout / step).unlink()
    shutil.rmtree(checkout / path, ignore_errors=True)
