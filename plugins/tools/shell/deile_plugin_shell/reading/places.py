"""The files that a command's words lead to."""

import glob
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from deile.api import Read, ToolContext
from deile_plugin_shell.reading.words import Word

_MOST_FILES = 5000


def is_special(path: Path) -> bool:
    """Such a path means one thing to the command and another to us, as /proc/self/cwd and /dev/tcp do."""
    return os.path.normpath(path).lstrip("/").startswith(("dev/", "proc/"))


def sways_commands(path: Path) -> bool:
    """Whether making this file changes what the rest of the line, which was judged without it, will do.

    Under a wildcard, a name like an option becomes one. A HEAD makes git take its folder, and config, for a repository.
    """
    name = Path(os.path.realpath(path)).name
    return name.startswith("-") or name.upper() == "HEAD"


class Places:
    """For one command line, which may look at only so many files before it is simply asked about."""

    def __init__(self, context: ToolContext) -> None:
        self.context, self._left = context, _MOST_FILES

    def expand(self, word: Word, folder: Path) -> list[str] | None:
        """The arguments that the word becomes, or None if they cannot be told."""
        if word.value is None or word.pattern is None:
            return None if word.value is None else [word.value]
        matches = [""]
        for index, step in enumerate(word.pattern.split("/")):
            if step.startswith(".") and step != ".." and fnmatchcase("..", step):
                return None  # Whether it matches the parent depends on the version of bash.
            patterns = [f"{glob.escape(match)}/{step}" if index else step for match in matches]
            matches = [match for pattern in patterns for match in glob.glob(pattern, root_dir=folder)]  # noqa: PTH207
            matches = matches if index or step else [""]
            if not self._spend(len(matches)):
                return None
        return sorted(matches) or [word.value]

    def all_readable(self, path: Path) -> bool:
        """Whether a search through `path` would meet nothing that needs a question."""
        return all(self._spend(1) and self.context.allows(Read(found)) for found in _under(path))

    def _spend(self, files: int) -> bool:
        self._left -= files
        return self._left >= 0


def _under(path: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(path):
        if folder.endswith("/.git"):
            folders[:] = set(folders) - {"objects"}
        yield from (Path(folder, name) for name in (*files, *folders))
