"""Markdown files with front matter."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, BeforeValidator, StringConstraints, ValidationError, model_validator

from deile.api import UsageError, first_line, one_line, read_text

_FRONT = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# Other agents accept `description: Use when: ...` and `argument-hint: [a] [b]`, which are not YAML.
_PROSE = re.compile(r"^(description|argument-hint):[ \t]++([^|>'\"\n].*)$(?!\n[ \t]+\S)", re.MULTILINE | re.IGNORECASE)
_FRONT_CHARACTERS, _BODY_CHARACTERS = 10_000, 100_000

Words = Annotated[
    tuple[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]
Listed = Annotated[Words, BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)]


class Fields(BaseModel, frozen=True):
    """A key that is not declared is ignored, so that no file can grant a tool or choose a model."""

    @model_validator(mode="before")
    @classmethod
    def _plain_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        return {re.sub("[- ]", "_", str(key).lower()): value for key, value in data.items() if value != ""}


class Document(Fields, frozen=True):
    name: str
    description: str = ""
    body: str

    @property
    def summary(self) -> str:
        return one_line(self.description, 400) or first_line(self.body.lstrip("# "))

    @classmethod
    def parse(cls, text: str, name: str, source: object) -> Self:
        """Raises `UsageError`, naming `source`."""
        front = _FRONT.match(text := text.lstrip())
        try:
            if not front and re.match(r"---[ \t]*\n", text):
                raise ValueError("its front matter has no closing ---")
            body = text[front.end() if front else 0 :].strip()
            if not 0 < len(body) <= _BODY_CHARACTERS:
                raise ValueError(f"its text must have from 1 to {_BODY_CHARACTERS:,} characters")
            document = cls.model_validate({"name": name, **_fields(front[1] if front else ""), "body": body})
            if not re.fullmatch(r"[^\W_][\w-]{0,63}", document.name):
                raise ValueError("a name has up to 64 letters, digits and hyphens")
            return document
        except ValidationError as error:
            fault = error.errors()[0]
            reason = f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}"
        except yaml.MarkedYAMLError as error:
            reason = f"line {error.problem_mark.line + 2 if error.problem_mark else 1}: {error.problem}"
            reason += ". Put a value that starts with * in quotes" * ("alias" in str(error.context))
        except (ValueError, RecursionError, yaml.YAMLError) as error:
            reason = str(error)
        raise UsageError(f"{source} cannot be used: {reason}.")

    @classmethod
    def load(cls, path: Path, name: str, fence: Path | None) -> Self:
        """A cloned project must not show the model other files, so its own stay inside `fence`."""
        if fence and not (
            path.suffix.lower() == (real := Path(os.path.realpath(path))).suffix.lower() and real.is_relative_to(fence)
        ):
            raise UsageError(
                f"{path} is a link that leads away from the project's Markdown. `deile trust` allows that."
            )
        return cls.parse(read_text(path), re.sub(r"[ .]+", "-", name), path)


@lru_cache(256)
def _fields(front: str) -> Mapping[str, Any]:
    if len(front) > _FRONT_CHARACTERS:
        raise ValueError(f"its front matter is longer than {_FRONT_CHARACTERS:,} characters")
    quoted = _PROSE.sub(lambda line: "{}: '{}'".format(line[1], line[2].replace("'", "''")), front)
    fields = yaml.load(quoted, yaml.BaseLoader) or {}  # Every value is text, so the keyword `no` stays a word.
    if not isinstance(fields, dict):
        raise ValueError("its front matter is not a list of `key: value` lines")
    return fields


def entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    return []


def markdown_in(folder: Path, depth: int = 0) -> Iterator[tuple[Path, str]]:
    """Each `NAME.md` and `NAME/SKILL.md`, with its name, down to `depth` folders below."""
    for path in entries(folder):
        if main := next((inner for inner in entries(path) if inner.name.lower() == "skill.md"), None):
            yield main, path.name
        elif path.suffix.lower() == ".md" and path.stem.lower() != "readme":
            yield path, path.stem
        elif depth:
            yield from markdown_in(path, depth - 1)
