"""Finding and parsing Markdown files with YAML front matter, the format of skills and personas."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, BeforeValidator, StringConstraints, ValidationError, model_validator

from deile.api import UsageError
from deile.internal import first_line, one_line, read_text

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# Other agents accept `description: Use when: ...` and `argument-hint: [a] [b]`, which are not valid YAML.
_UNQUOTED_PROSE = re.compile(
    r"^(?P<key>description|argument-hint):[ \t]++(?P<value>[^|>'\"\n].*)$(?!\n[ \t]+\S)", re.MULTILINE | re.IGNORECASE
)
_MAX_FRONT_MATTER_CHARACTERS = 10_000
_MAX_BODY_CHARACTERS = 100_000

Strings = Annotated[
    tuple[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]
"""A list of strings, or a single string."""
CommaSeparated = Annotated[
    Strings, BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)
]
"""A list of strings, or one string with commas between them."""


class FrontMatter(BaseModel, frozen=True):
    """The base class for front matter. Undeclared keys are ignored, so no file can grant a tool or choose a model."""

    @model_validator(mode="before")
    @classmethod
    def _normalise_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        return {re.sub("[- ]", "_", str(key).lower()): value for key, value in data.items() if value != ""}


class Document(FrontMatter, frozen=True):
    name: str
    description: str = ""
    body: str

    @property
    def summary(self) -> str:
        return one_line(self.description, 400) or first_line(self.body.lstrip("# "))

    @classmethod
    def parse(cls, text: str, default_name: str, source: object) -> Self:
        """Parse a document's text. If it is invalid, raises a `UsageError` that names `source`."""
        try:
            front_matter, body = _split_front_matter(text.lstrip())
            if not 0 < len(body) <= _MAX_BODY_CHARACTERS:
                raise ValueError(f"its text must have from 1 to {_MAX_BODY_CHARACTERS:,} characters")
            document = cls.model_validate({"name": default_name, **_parse_front_matter(front_matter), "body": body})
            if not re.fullmatch(r"[^\W_][\w-]{0,63}", document.name):
                raise ValueError("a name must be up to 64 letters, digits and hyphens")
            return document
        except ValidationError as error:
            first_error = error.errors()[0]
            reason = f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg'].removeprefix('Value error, ')}"
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 2 if error.problem_mark else 1  # YAML counts from 0, after the `---`.
            reason = f"line {line}: {error.problem}"
            if "alias" in str(error.context):
                reason += ". Put a value that starts with * in quotes"
        except (ValueError, RecursionError, yaml.YAMLError) as error:
            reason = str(error)
        raise UsageError(f"{source} cannot be used: {reason}.")

    @classmethod
    def load(cls, path: Path, default_name: str, confined_to: Path | None) -> Self:
        """Read and parse a file.

        With `confined_to`, a link must lead to Markdown inside it, so an untrusted project cannot leak files.
        """
        if confined_to:
            target = Path(os.path.realpath(path))
            if target.suffix.lower() != path.suffix.lower() or not target.is_relative_to(confined_to):
                raise UsageError(
                    f"{path} is a link, and not to Markdown in this project. Run `deile trust` to allow it."
                )
        return cls.parse(read_text(path, errors="replace"), re.sub(r"[ .]+", "-", default_name), path)


def _split_front_matter(text: str) -> tuple[str, str]:
    """The front matter, which may be empty, and the body."""
    match = _FRONT_MATTER.match(text)
    if match:
        return match[1], text[match.end() :].strip()
    if re.match(r"---[ \t]*\n", text):
        raise ValueError("its front matter has no closing ---")
    return "", text.strip()


@lru_cache(256)
def _parse_front_matter(text: str) -> Mapping[str, Any]:
    if len(text) > _MAX_FRONT_MATTER_CHARACTERS:
        raise ValueError(f"its front matter is longer than {_MAX_FRONT_MATTER_CHARACTERS:,} characters")
    text = text.replace("\xa0", " ")  # Text from a web page has no-break spaces, which YAML takes for letters.
    # BaseLoader reads every value as text, so the keyword `no` does not become False.
    fields = yaml.load(_UNQUOTED_PROSE.sub(_quote_value, text), yaml.BaseLoader) or {}
    if not isinstance(fields, dict):
        raise ValueError("its front matter is not a list of `key: value` lines")
    return fields


def _quote_value(line: re.Match[str]) -> str:
    escaped = line["value"].replace("'", "''")
    return f"{line['key']}: '{escaped}'"


def find_documents(directory: Path, depth: int = 0) -> Iterator[tuple[Path, str]]:
    """Each `NAME.md` and `NAME/SKILL.md` with its NAME, searching `depth` levels of subdirectories."""
    for path in _visible_entries(directory):
        skill_files = [entry for entry in _visible_entries(path) if entry.name.lower() == "skill.md"]
        if skill_files:
            yield skill_files[0], path.name
        elif path.suffix.lower() == ".md" and path.stem.lower() != "readme":
            yield path, path.stem
        elif depth:
            yield from find_documents(path, depth - 1)


def _visible_entries(directory: Path) -> list[Path]:
    """The directory's entries, without hidden ones. Empty if the path is not a readable directory."""
    try:
        return sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    except OSError:
        return []
