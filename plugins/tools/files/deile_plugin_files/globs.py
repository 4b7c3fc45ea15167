"""Globs in the syntax of .gitignore. The libraries are imported on use, because every session loads the file tools."""

import re
from contextlib import suppress
from typing import Self

from deile.api import ToolError


class Glob:
    """One line of an ignore file. A malformed one matches nothing, as in git."""

    def __init__(self, line: str) -> None:
        from pathspec import GitIgnoreSpec

        self.negated = line.startswith("!")
        self._regex: re.Pattern[str] | None = None
        if line.endswith("/**"):  # This means everything inside a directory, and not the directory itself.
            line += "/*"
        with suppress(re.error, ValueError):
            for pattern in GitIgnoreSpec.from_lines([line]).patterns:
                self._regex = pattern.regex

    @classmethod
    def from_user(cls, pattern: str) -> Self:
        """Parse a tool's argument. Without a slash, it matches a name at any depth. `!` and `#` are not special."""
        if "/" in pattern:
            return cls("/" + pattern.removeprefix("./").removeprefix("/"))
        return cls(f"**/{pattern}")

    def matches(self, path: str, *, is_directory: bool = False) -> bool:
        """Whether the pattern matches this path itself. pathspec alone would also accept a match of a parent."""
        if self._regex is None:
            return False
        subject = f"{path}/" if is_directory else path
        return any(match.end() >= len(path) for match in self._regex.finditer(subject))


def expand_braces(pattern: str) -> list[str]:
    """Turn `*.{ts,tsx}` into `*.ts` and `*.tsx`."""
    if "{" not in pattern:
        return [pattern]
    import bracex

    try:
        return bracex.expand(pattern, keep_escapes=True)
    except bracex.ExpansionLimitException:
        raise ToolError("The glob has too many alternatives in braces. Use a simpler one.") from None


def escape(name: str) -> str:
    return re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", name)
