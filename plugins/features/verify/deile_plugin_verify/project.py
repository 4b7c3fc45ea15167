"""A checkout as toolchains see it."""

import fnmatch
import os
import posixpath
import re
import subprocess
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from deile.internal import find_program
from deile_plugin_verify.documented import documented_commands
from deile_plugin_verify.paths import within

_INSTALLED = {".git", "node_modules", "__pycache__", ".tox", ".nox", ".worktrees"}
# Files that mark a directory as a virtual environment, a build directory or another repository.
_NOT_SOURCES = ("pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt", ".git")
_MAX_FILES = 500_000
_MAX_FILE_BYTES = 50_000_000
_PROBE_TIMEOUT_S = 60


@dataclass(frozen=True)
class Project:
    root: Path
    env: Mapping[str, str] = field(repr=False)
    is_working_copy: bool = False
    has_custom_setup: bool = False
    max_files: int = _MAX_FILES
    """In a larger project, only the files nearest to the root are seen."""
    probe_timeout_s: float = _PROBE_TIMEOUT_S
    slow_probes: list[str] = field(default_factory=list, repr=False)
    """The programs that were stopped at that timeout."""
    probes: dict[tuple[str, ...], str | None] = field(default_factory=dict, repr=False)

    @cached_property
    def files(self) -> Sequence[str]:
        found: list[str] = []
        pending = deque([""])
        while pending and len(found) < self.max_files:
            prefix = pending.popleft()
            try:
                entries = list(os.scandir(f"{self.root}/{prefix}"))
            except OSError:
                continue
            if prefix and any(entry.name in _NOT_SOURCES for entry in entries):
                continue
            names = [entry.name for entry in entries if not _leads_to_directory(entry)]
            # One huge directory must leave room for those beside it.
            found += [prefix + name for name in (sorted(names)[: self.max_files // 4] if prefix else names)]
            directories = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
            pending += [f"{prefix}{name}/" for name in sorted(directories) if name not in _INSTALLED]
        return sorted(found)

    def files_named(self, pattern: str) -> list[str]:
        """The files whose name, without its directory, matches a glob."""
        if not set(pattern) & set("*?["):
            return list(self._files_by_name.get(pattern, ()))
        names = filter(re.compile(fnmatch.translate(pattern)).match, self._files_by_name)
        return sorted(path for name in names for path in self._files_by_name[name])

    @cached_property
    def _files_by_name(self) -> Mapping[str, Sequence[str]]:
        by_name = defaultdict(list)
        for path in self.files:
            by_name[path.rpartition("/")[2]].append(path)
        return by_name

    @cached_property
    def documented(self) -> Sequence[tuple[str, str]]:
        return documented_commands(self.files, self.read)

    def read(self, name: str) -> str:
        path = Path(os.path.realpath(self.root / name))
        is_project_file = path.is_relative_to(self.root) and path.is_file()
        if not is_project_file or path.stat().st_size > _MAX_FILE_BYTES:
            return ""
        return path.read_text("utf-8-sig", errors="replace")

    def probe(self, *argv: str) -> str | None:
        if argv not in self.probes:
            self.probes[argv] = self._run(argv)
        return self.probes[argv]

    def _run(self, argv: Sequence[str]) -> str | None:
        # It runs unconfined, so it must not be a program that a model or a change could have written.
        places = [Path(place) for place in os.get_exec_path(self.env)]
        outside = [place for place in places if place.is_absolute() and not place.resolve().is_relative_to(self.root)]
        path = os.pathsep.join(map(str, outside))
        program = None if "/" in argv[0] else find_program(argv[0], path)
        if not program:
            return None
        try:
            done = subprocess.run(
                [program, *argv[1:]],
                cwd="/",
                env={**self.env, "PATH": path},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=self.probe_timeout_s,
                check=True,
            )
        except subprocess.TimeoutExpired:
            self.slow_probes.append(argv[0])
            return None
        except (OSError, subprocess.SubprocessError):
            return None
        return done.stdout.decode(errors="replace")


def _leads_to_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads to itself, or to where we may not look.
        return False


@dataclass(frozen=True)
class Directory:
    """Implements `ProjectDirectory`."""

    project: Project
    name: str
    """From the project's root, which is the empty string."""

    @property
    def path(self) -> Path:
        return self.project.root / self.name

    @cached_property
    def files(self) -> Sequence[str]:
        if not self.name:
            return self.project.files
        relative = (within(path, self.name) for path in self.project.files)
        return [path for path in relative if path]

    @property
    def documented_commands(self) -> Sequence[str]:
        return [command for directory, command in self.project.documented if directory == self.name]

    @property
    def env(self) -> Mapping[str, str]:
        return self.project.env

    @property
    def is_working_copy(self) -> bool:
        return self.project.is_working_copy

    @property
    def has_custom_setup(self) -> bool:
        return self.project.has_custom_setup

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def read(self, name: str) -> str:
        return self.project.read(posixpath.join(self.name, name))

    def probe(self, *argv: str) -> str | None:
        return self.project.probe(*argv)
