"""Triggers: the conditions under which a skill is sent to the model automatically."""

import functools
import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath

from pydantic import field_validator

from deile_plugin_skills.documents import CommaSeparated, FrontMatter, Strings

HEAD_BYTES = 4096
_TIME_LIMIT_S = 0.25
_EXTENSIONS = {
    "python": "py pyi",
    "typescript": "ts tsx mts",
    "javascript": "js jsx mjs cjs",
    "bash": "sh",
    "csharp": "cs",
    "kotlin": "kt",
    "markdown": "md",
    "ruby": "rb",
    "rust": "rs",
    "yaml": "yml",
}
_LANGUAGE_BY_EXTENSION = {
    extension: language for language, extensions in _EXTENSIONS.items() for extension in extensions.split()
}
_FENCE_LANGUAGE = re.compile(r"^[ \t]*+(?:```|~~~)[`~]*+[ \t]*+([\w+#-]+)", re.MULTILINE)


class PatternTooSlow(ValueError):
    """Matching a trigger's glob or regular expression exceeded the time limit."""


@dataclass(frozen=True)
class TriggerInput:
    """What triggers are matched against."""

    text: str
    file_heads: Mapping[str, str]
    """The start of each file that the message mentions or a tool has used, by path."""
    languages: set[str]
    """The languages of those files, and of the text's code fences."""

    @classmethod
    def build(
        cls, text: str, file_heads: Mapping[str, str], extension_map: Mapping[str, str], basename_map: Mapping[str, str]
    ) -> "TriggerInput":
        by_extension = dict(_LANGUAGE_BY_EXTENSION)
        by_extension |= {extension.lower().lstrip("."): language for extension, language in extension_map.items()}
        by_basename = {name.lower(): language for name, language in basename_map.items()}
        names = _FENCE_LANGUAGE.findall(text.lower())
        for path in file_heads:
            file = PurePath(path.lower())
            names.append(by_basename.get(file.name) or file.suffix.removeprefix(".") or file.name)
        # A trigger may use either the short form (`rs`) or the language's name (`rust`).
        languages = {form.lower() for name in names for form in (name, by_extension.get(name, name))}
        return cls(text, file_heads, languages)


class Triggers(FrontMatter, frozen=True, extra="forbid"):
    file_globs: Strings = ()
    code_block_langs: CommaSeparated = ()
    keywords: CommaSeparated = ()
    file_content_patterns: Strings = ()

    @field_validator("file_content_patterns")
    @classmethod
    def _validate_patterns(cls, patterns: Sequence[str]) -> Sequence[str]:
        for pattern in patterns:
            _check_pattern(pattern)
        return patterns

    @field_validator("file_globs")
    @classmethod
    def _validate_globs(cls, globs: tuple[str, ...]) -> tuple[str, ...]:
        _matches_globs(globs, "")  # Raises ValueError for a malformed glob.
        return globs

    def match(self, trigger_input: TriggerInput) -> bool:
        """Whether any trigger matches. Raises `PatternTooSlow` if a pattern exceeds the time limit."""
        text = trigger_input.text.casefold()
        for keyword in map(str.casefold, self.keywords):
            if keyword in text and re.search(rf"(?<!\w){re.escape(keyword)}(?!\w)", text):
                return True
        if trigger_input.languages.intersection(map(str.lower, self.code_block_langs)):
            return True
        return any(
            _matches_globs(self.file_globs, path)
            or any(_search(pattern, head) for pattern in self.file_content_patterns)
            for path, head in trigger_input.file_heads.items()
        )


@functools.lru_cache(4096)
def _matches_globs(globs: tuple[str, ...], path: str) -> bool:
    if not globs:
        return False
    from pathspec import GitIgnoreSpec

    spec = GitIgnoreSpec.from_lines(glob.casefold() for glob in globs)
    with _time_limit(", ".join(globs)):
        return spec.match_file(path.casefold())


def _search(pattern: str, text: str) -> bool:
    with _time_limit(pattern):
        return bool(re.search(pattern, text, re.MULTILINE))


@functools.cache
def _check_pattern(pattern: str) -> None:
    """Reject a pattern that is invalid, or that backtracks on a long run of one character.

    A slow pattern that passes this check still hits the time limit when it is used.
    """
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"{pattern} is not a regular expression ({error})") from None
    for character in {*pattern, "a", "0", " "}:
        _search(pattern, character * 40 + "\0")


@contextmanager
def _time_limit(pattern: str) -> Iterator[None]:
    """Raise `PatternTooSlow` if the block takes too long.

    Only a signal can interrupt `re`. The timer counts CPU time, so a busy machine does not set it off.
    """

    def expire(*_: object) -> None:
        raise PatternTooSlow(f"the pattern {pattern} is too slow. Remove nested repeats, such as (a+)+")

    previous_handler = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, _TIME_LIMIT_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)
