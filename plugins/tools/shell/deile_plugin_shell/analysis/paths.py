"""Finds the files that a command's arguments refer to."""

import glob
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from deile.api import Read, ToolContext
from deile_plugin_shell.analysis.words import Word

_MAX_FILES = 5000


def is_special(path: Path) -> bool:
    """Whether the path can mean something else to the command than to DEILE, as /proc/self/cwd and /dev/tcp do."""
    return os.path.normpath(path).lstrip("/").startswith(("dev/", "proc/"))


def affects_later_commands(path: Path) -> bool:
    """Whether creating this file could change what the rest of the command line does.

    A wildcard turns a file named like an option into that option. A file named HEAD makes git treat its directory as a
    repository, and obey the config there.
    """
    name = Path(os.path.realpath(path)).name
    return name.startswith("-") or name.upper() == "HEAD"


class PathResolver:
    """Expands the paths of one command line. After `_MAX_FILES` files it gives up, and the command needs approval."""

    def __init__(self, context: ToolContext) -> None:
        self.context = context
        self._files_left = _MAX_FILES

    def expand(self, word: Word, directory: Path) -> list[str] | None:
        """The arguments that bash would expand the word to, or None if they cannot be determined."""
        if word.value is None:
            return None
        if word.pattern is None:
            return [word.value]
        matches = [""]
        for index, component in enumerate(word.pattern.split("/")):
            if component.startswith(".") and component != ".." and fnmatchcase("..", component):
                return None  # Whether it matches the parent depends on the version of bash.
            patterns = [f"{glob.escape(match)}/{component}" if index else component for match in matches]
            matches = []
            for pattern in patterns:
                matches += glob.glob(pattern, root_dir=directory)  # noqa: PTH207
            if index == 0 and not component:  # The word is an absolute path.
                matches = [""]
            if not self._within_limit(len(matches)):
                return None
        return sorted(matches) or [word.value]

    def all_readable(self, path: Path) -> bool:
        """Whether everything under `path` may be read without approval."""
        return all(self._within_limit(1) and self.context.allows(Read(found)) for found in _walk(path))

    def _within_limit(self, files: int) -> bool:
        self._files_left -= files
        return self._files_left >= 0


def _walk(path: Path) -> Iterator[Path]:
    """Yield everything under `path`, except the many files in `.git/objects`."""
    for directory, subdirectories, files in os.walk(path):
        if directory.endswith("/.git"):
            subdirectories[:] = set(subdirectories) - {"objects"}
        yield from (Path(directory, name) for name in (*files, *subdirectories))
