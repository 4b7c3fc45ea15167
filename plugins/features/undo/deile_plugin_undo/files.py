"""Decides which of a project's files undo copies, and notices the loss of those that it does not."""

# ruff: noqa: PTH118, PTH208  Building a Path for each of many thousands of files would take longer than its `lstat`.

import os
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePath

from deile.api import Settings
from deile_plugin_undo import MAX_FILE_MB, MAX_FILES, MAX_SIZE_MB

GENERATED_DIRECTORIES = ("node_modules", ".venv", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox")
"""These can be made again. They are never copied, and deleting one needs no approval."""
_VIRTUAL_ENVIRONMENT = frozenset(
    {"pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "etc", "man", ".gitignore", ".lock", "CACHEDIR.TAG"}
)
_BUILD_OUTPUT = re.compile(
    r"(^|/)(build|dist|target|coverage|htmlcov|\.cache|\.gradle|\.next|\.idea|[^/]+\.egg-info)(/|$)"
    r"|(\.(log|o|pyc|class|swp|tsbuildinfo)|(^|/)\.(coverage|DS_Store|eslintcache))$"
)
"""Ignored paths that tools rewrite all the time. They are copied only for a command that names them."""
_SMALL_FILE_BYTES = 1_000_000
_MAX_IGNORED_FILE_BYTES = 10_000_000
_MAX_IGNORED_BYTES = 50_000_000
_MAX_IGNORED_FILES = 1_000
_MAX_WATCHED_FILES = 20_000


@dataclass(frozen=True)
class Limits:
    file_bytes: float
    total_bytes: float
    files: int

    @classmethod
    def of(cls, settings: Settings) -> "Limits":
        return cls(settings[MAX_FILE_MB] * 1e6, settings[MAX_SIZE_MB] * 1e6, settings[MAX_FILES])

    def over_total(self, sizes: Mapping[str, int]) -> set[str]:
        """The files to leave out so that the rest fit: all large ones, and then the heaviest top-level directories."""
        left_out = set()
        if sum(sizes.values()) > self.total_bytes:
            left_out = {path for path, size in sizes.items() if size > min(_SMALL_FILE_BYTES, self.total_bytes / 100)}
        shares: dict[str, float] = {}
        for path in sizes.keys() - left_out:
            top = path.partition("/")[0]
            shares[top] = shares.get(top, 0) + max(sizes[path] / self.total_bytes, 1 / self.files)
        total = 0.0
        too_heavy = set()
        for top in sorted(shares, key=lambda top: (shares[top], top)):
            total += shares[top]
            if total > 1:
                too_heavy.add(top)
        return left_out | {path for path in sizes if path.partition("/")[0] in too_heavy}


@dataclass
class Survey:
    """What is under some paths before a step. Paths are relative to the project's root, unless they are outside it."""

    covered: set[str] = field(default_factory=set)
    """The files to copy."""
    covered_bytes: int = 0
    uncovered: dict[str, os.stat_result | None] = field(default_factory=dict)
    """What is not copied, with its status. None stands for a path of which only the deletion is worth a mention."""
    generated: set[str] = field(default_factory=set)
    """Those of `uncovered` that can be made again."""
    directories: dict[str, int] = field(default_factory=dict)
    """Each directory's permissions."""
    empty_directories: set[str] = field(default_factory=set)
    has_hard_links: bool = False

    def add(self, other: "Survey") -> None:
        self.covered |= other.covered
        self.uncovered = {
            path: status for path, status in (other.uncovered | self.uncovered).items() if path not in self.covered
        }
        self.generated |= other.generated
        self.directories |= other.directories
        self.empty_directories |= other.empty_directories

    def lost(self, root: Path) -> list[str]:
        """The uncovered paths that have been deleted or changed since. Caches are not worth a mention."""
        lost = []
        for path, old in self.uncovered.items():
            new = lstat(os.path.join(root, path))
            if path in self.generated and "cache" in PurePath(path).name:
                continue
            if new is None or (old and (old.st_size, old.st_mtime_ns) != (new.st_size, new.st_mtime_ns)):
                lost.append(path)
        return sorted(lost)


def lstat(path: str | Path) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def is_within(path: str, roots: Collection[str]) -> bool:
    """Whether `path` is one of `roots`, or is inside one."""
    while path and path not in roots:
        path = path.rpartition("/")[0]
    return bool(path) or "." in roots


def parents(paths: Iterable[str]) -> set[str]:
    directories = {path.rpartition("/")[0] for path in paths} - {""}
    return directories | parents(directories) if directories else set()


class Surveyor:
    def __init__(self, root: Path, deile_home: Path, limits: Limits) -> None:
        self._root = root
        self._deile_home = deile_home
        self._limits = limits

    def named(self, paths: Iterable[str]) -> Survey:
        """Survey the paths that a tool call names. Ignored files are covered like any others."""
        survey = Survey()
        files: dict[str, os.stat_result] = {}
        for path in paths:
            files |= self._files(path, survey, self._limits.files)
        sizes = {path: status.st_size for path, status in files.items() if self._can_copy(path, status)}
        survey.covered = sizes.keys() - self._limits.over_total(sizes)
        survey.covered_bytes = sum(sizes[path] for path in survey.covered)
        survey.uncovered |= {path: status for path, status in files.items() if path not in survey.covered}
        survey.has_hard_links = any(status.st_nlink > 1 for status in files.values())
        return survey

    def leftovers(self, paths: Iterable[str], skipped: Collection[str]) -> Survey:
        """Survey the paths that a snapshot lacks. Small ignored files are covered, unless there are many together."""
        survey = Survey()
        files: dict[str, os.stat_result] = {}
        for path in (*paths, ".git"):
            if len(files) < 5 * _MAX_WATCHED_FILES:
                files |= self._files(path, survey, _MAX_WATCHED_FILES, skip_build_output=True)
        small = {
            path: status.st_size
            for path, status in files.items()
            if status.st_size <= _MAX_IGNORED_FILE_BYTES and path not in skipped and self._can_copy(path, status)
        }
        counts: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        for path, size in small.items():
            counts[_top_directory(path)] += 1
            sizes[_top_directory(path)] += size
        max_bytes = min(_MAX_IGNORED_BYTES, self._limits.total_bytes)
        fitting = {top for top in counts if counts[top] <= _MAX_IGNORED_FILES and sizes[top] <= max_bytes}
        survey.covered = {path for path in small if _top_directory(path) in fitting}
        survey.uncovered |= {path: status for path, status in files.items() if path not in survey.covered}
        return survey

    def _can_copy(self, path: str, status: os.stat_result) -> bool:
        if stat.S_ISLNK(status.st_mode):
            return True
        return status.st_size <= self._limits.file_bytes and os.access(os.path.join(self._root, path), os.R_OK)

    def _files(
        self, path: str, survey: Survey, limit: int, *, skip_build_output: bool = False
    ) -> dict[str, os.stat_result]:
        """The files and links at or under `path`. If they are more than `limit`, it is uncovered as a whole."""
        files = dict(islice(self._walk(path, survey, skip_build_output), limit + 1))
        if len(files) <= limit:
            return files
        survey.uncovered[path] = None
        return {}

    def _walk(self, top: str, survey: Survey, skip_build_output: bool) -> Iterator[tuple[str, os.stat_result]]:
        """Yield files and links. Directories, and what is never copied, are added to `survey`."""
        pending = [top]
        while pending:
            path = pending.pop()
            status = lstat(os.path.join(self._root, path))
            if status is None or stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
                continue
            directory = self._root / path if stat.S_ISDIR(status.st_mode) else None
            if (directory and self._is_generated(directory)) or (skip_build_output and _BUILD_OUTPUT.search(path)):
                survey.generated.add(path)
                survey.uncovered[path] = None
            elif path.startswith("/") or ".git" in path.split("/") or directory == self._deile_home:
                survey.uncovered[path] = None if directory else status
            elif directory is None:
                yield path, status
            elif os.access(directory, os.R_OK | os.X_OK):
                survey.directories[path] = stat.S_IMODE(status.st_mode)
                entries = [f"{path}/{name}".removeprefix("./") for name in os.listdir(directory)]
                if not entries:
                    survey.empty_directories.add(path)
                pending += entries
            else:
                survey.uncovered[path] = None

    def _is_generated(self, directory: Path) -> bool:
        if directory == self._root:
            return False
        if directory.name in GENERATED_DIRECTORIES:
            return True
        if os.path.lexists(directory / "pyvenv.cfg"):  # Some people keep their code inside one.
            return os.access(directory, os.R_OK) and _VIRTUAL_ENVIRONMENT.issuperset(os.listdir(directory))
        return os.path.lexists(directory / "CACHEDIR.TAG")


def _top_directory(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""
