"""What makes a skill arrive by itself."""

import functools
import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath

from pydantic import field_validator

from deile_plugin_skills.documents import Fields, Listed, Words

HEAD_BYTES = 4096
_PATIENCE_S = 0.25
_LANGUAGES = {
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
_BY_ENDING = {ending: language for language, endings in _LANGUAGES.items() for ending in endings.split()}


class TooSlow(ValueError):
    pass


@dataclass(frozen=True)
class Occasion:
    text: str
    heads: Mapping[str, str]
    """The files in play, each with its start."""
    languages: set[str]


def occasion(text: str, heads: Mapping[str, str], endings: Mapping[str, str], names: Mapping[str, str]) -> Occasion:
    """A language is in play by a code fence, or by a file that is written in it."""
    by_ending = _BY_ENDING | {ending.lower().lstrip("."): language for ending, language in endings.items()}
    by_name = {name.lower(): language for name, language in names.items()}
    files = [PurePath(path.lower()) for path in heads]
    words = re.findall(r"^[ \t]*+(?:```|~~~)[`~]*+[ \t]*+([\w+#-]+)", text.lower(), re.MULTILINE)
    words += [by_name.get(file.name) or file.suffix[1:] or file.name for file in files]
    return Occasion(text, heads, {form.lower() for word in words for form in (word, by_ending.get(word, word))})


class Triggers(Fields, frozen=True, extra="forbid"):
    file_globs: Words = ()
    code_block_langs: Listed = ()
    keywords: Listed = ()
    file_content_patterns: Words = ()

    @field_validator("file_content_patterns")
    @classmethod
    def _quick(cls, patterns: Sequence[str]) -> Sequence[str]:
        for pattern in patterns:
            _probe(pattern)
        return patterns

    @field_validator("file_globs")
    @classmethod
    def _well_formed(cls, globs: tuple[str, ...]) -> tuple[str, ...]:
        _matches_path(globs, "")
        return globs

    def fire(self, now: Occasion) -> bool:
        """Raises `TooSlow`."""
        text = now.text.casefold()
        words = (word for word in map(str.casefold, self.keywords) if word in text)
        if any(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text) for word in words):
            return True
        if now.languages.intersection(map(str.lower, self.code_block_langs)):
            return True
        return any(
            _matches_path(self.file_globs, path) or any(_finds(one, head) for one in self.file_content_patterns)
            for path, head in now.heads.items()
        )


@functools.lru_cache(4096)
def _matches_path(globs: tuple[str, ...], path: str) -> bool:
    if not globs:
        return False
    from pathspec import GitIgnoreSpec

    spec = GitIgnoreSpec.from_lines(glob.casefold() for glob in globs)
    with _briefly(", ".join(globs)):
        return spec.match_file(path.casefold())


def _finds(pattern: str, text: str) -> bool:
    with _briefly(pattern):
        return bool(re.search(pattern, text, re.MULTILINE))


@functools.cache
def _probe(pattern: str) -> None:
    """Backtracking shows on a long run of one character that almost matches. What this misses is caught in use."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"{pattern} is not a regular expression ({error})") from None
    for character in {*pattern, *"a0 "}:
        _finds(pattern, character * 40 + "\0")


@contextmanager
def _briefly(pattern: str) -> Iterator[None]:
    """Only a signal interrupts `re`. The timer counts processor time, so a busy machine fails nothing."""

    def expire(*_: object) -> None:
        raise TooSlow(f"the pattern {pattern} is too slow. Take out repeats inside repeats, as in (a+)+")

    before = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, _PATIENCE_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
