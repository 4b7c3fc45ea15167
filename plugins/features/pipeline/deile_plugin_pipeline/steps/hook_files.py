"""Finding the commit hooks that the user's git would run on the base, and installing them in a checkout."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from deile.api import Git
from deile_plugin_pipeline.user_git import UserGit

_NAMES = ("pre-commit", "prepare-commit-msg", "commit-msg")
_DEFAULT = Path(".git/hooks")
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
    """The hooks and what lies beside them, by their path in a checkout."""

    @classmethod
    async def find(cls, user: UserGit, mirror: Git, base: str) -> Hooks:
        directory, source = await _locate(user)
        if directory.is_absolute():
            return cls(directory, frozenset(name for name in _NAMES if os.access(directory / name, os.X_OK)))
        if directory != _DEFAULT:
            files = await _in_work_tree(user, mirror, base, directory)
        elif source and any((source / name).exists() for name in _NAMES):
            paths = [path for path in source.rglob("*") if path.is_file() and path.suffix != ".sample"]
            files = {directory / path.relative_to(source): await _read(user, mirror, base, path) for path in paths}
        else:
            files = {}
        names = {name for name in _NAMES if (file := files.get(directory / name)) and file.executable}
        return cls(directory, frozenset(name for name in names if _root(directory) / name in files), files)

    async def install(self, checkout: Git) -> None:
        """Replace the change's version in the work tree, but not in the index. Only for a fresh checkout."""
        if self.directory.is_absolute():
            return
        paths = _scope(self.directory)
        if self.directory != _DEFAULT:
            tracked = await checkout("--literal-pathspecs", "ls-files", "-z", "--", *map(str, paths))
            await checkout("update-index", "--skip-worktree", "-z", "--stdin", stdin=os.fsencode(tracked))
        for path in paths:
            _clear(checkout.folder, path)
        for path, file in self.files.items():
            target = checkout.folder / path
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(file.content)
            target.chmod(0o755 if file.executable else 0o644)


async def _locate(user: UserGit) -> tuple[Path, Path | None]:
    """Where the hooks go in a checkout of ours, and where the user has them."""
    if not user.checkout:
        configured = Path(os.path.normpath(Path(user.config.get("core.hookspath", _DEFAULT)).expanduser()))
        return _DEFAULT if ".." in configured.parts else configured, None
    found = await user.git("rev-parse", "--git-common-dir", "--git-path", "hooks")
    git_directory, source = ((user.checkout / line).resolve() for line in found.split("\n"))
    if source.is_relative_to(git_directory):
        return _DEFAULT, source
    return source.relative_to(user.checkout) if source.is_relative_to(user.checkout) else source, source


def _root(directory: Path) -> Path:
    return directory.parent if directory.name == _HUSKY_STUBS else directory


def _scope(directory: Path) -> list[Path]:
    """The paths that belong to the hooks."""
    root = _root(directory)
    return [root] if root.parts else [directory / name for name in _NAMES]


async def _in_work_tree(user: UserGit, mirror: Git, base: str, directory: Path) -> dict[Path, HookFile]:
    """The base's files, and those that a tool such as Husky generated beside them in the user's checkout."""
    files, scope = {}, [str(path) for path in _scope(directory)]
    if user.checkout:
        for name in (await user.git("--literal-pathspecs", "ls-files", "--others", "-z", "--", *scope)).split("\0"):
            if (user.checkout / name).is_file():
                files[Path(name)] = await _read(user, mirror, base, user.checkout / name)
    for name in (await mirror("ls-tree", "-r", "--name-only", "-z", base, "--", *scope)).split("\0"):
        if name and (file := await _on_base(mirror, base, Path(name))):
            files[Path(name)] = file
    return files


async def _read(user: UserGit, mirror: Git, base: str, path: Path) -> HookFile:
    """For a link to a tracked script, the base's version of that script."""
    real = path.resolve()
    in_checkout = user.checkout and real.is_relative_to(user.checkout) and real.relative_to(user.checkout)
    if in_checkout and path.is_symlink() and (file := await _on_base(mirror, base, in_checkout)):
        return file
    return HookFile(real.read_bytes(), os.access(real, os.X_OK))


async def _on_base(mirror: Git, base: str, path: Path) -> HookFile | None:
    query = os.fsencode(f"{base}:{path}\n")
    found = await mirror.attempt("cat-file", "--batch=%(objecttype)", "--follow-symlinks", stdin=query)
    kind, _, content = found.stdout.partition(b"\n")
    if kind != b"blob":
        return None
    entry = await mirror("ls-tree", base, "--", str(path))
    return HookFile(content[:-1], executable=not entry.startswith("100644"))


def _clear(checkout: Path, path: Path) -> None:
    """Remove a path, and any link on the way to it: the change could point one out of the checkout."""
    for step in [*reversed(path.parents), path][1:]:
        if (checkout / step).is_symlink() or (checkout / step).is_file():
            (checkout / step).unlink()
    shutil.rmtree(checkout / path, ignore_errors=True)
