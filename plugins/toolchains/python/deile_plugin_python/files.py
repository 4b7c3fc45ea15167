"""Reads TOML and INI files, whose values may have any type."""

import configparser
import tomllib
from collections.abc import Mapping
from typing import Any

from deile.api import ProjectDirectory, UsageError

Table = Mapping[str, Any]


def read_toml(project: ProjectDirectory, name: str) -> Table:
    try:
        return tomllib.loads(project.read(name))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{name} is not valid TOML: {error}.") from error


def read_ini(project: ProjectDirectory, name: str) -> Table:
    return parse_ini(project.read(name), name)


def parse_ini(text: str, name: str) -> Table:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text, name)
    except configparser.Error as error:
        raise UsageError(f"{name} is not a valid INI file: {' '.join(str(error).split())}.") from error
    return {section: dict(parser[section]) for section in parser.sections()}


def table(value: object, *keys: str) -> Table:
    """The table under these keys. Empty if there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value if isinstance(value, Mapping) else {}


def tables(value: object) -> list[Table]:
    return [item for item in value if isinstance(item, Mapping)] if isinstance(value, list) else []


def strings(value: object) -> list[str]:
    """The strings in a list, or the lines of a text without comments."""
    if isinstance(value, str):
        lines = (line.partition(" #")[0].strip() for line in value.replace("\\\n", " ").splitlines())
        return [line for line in lines if line and not line.startswith("#")]
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
