"""A checkout as toolchains see it."""

import os
import posixpath
import subprocess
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
    probes: dict[tuple[str, ...], str | None] = field(default_factory=dict, repr=False)

    @cached_property
    def files(self) -> Sequence[str]:
        found: list[str] = []
        for place, directories, names in os.walk(self.root):
            relative = os.path.relpath(place, self.root)
            if relative != "." and any(marker in names or marker in directories for marker in _NOT_SOURCES):
                directories.clear()
                continue
            directories[:] = [name for name in directories if name not in _INSTALLED]
            found += names if relative == "." else [f"{relative}/{name}" for name in names]
            if len(found) > _MAX_FILES:
                break
        return sorted(found)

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
                timeout=_PROBE_TIMEOUT_S,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return done.stdout.decode(errors="replace")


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
