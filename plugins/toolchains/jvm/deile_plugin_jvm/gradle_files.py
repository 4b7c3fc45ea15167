"""Reads Gradle's build files. They are code and are not run, so only literal values are found."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any

from deile.api import ProjectDirectory, UsageError

BUILD_FILE = re.compile(
    r"\.gradle(\.kts)?$|\.versions\.toml$|\.lockfile$|(^|/)gradle(-wrapper)?\.properties$|^buildSrc/"
)
OUTPUT = re.compile(r"(^|/)(\.gradle|build)/")
COORDINATES = re.compile(r"""["']([\w.-]+:[\w.-]+)(?::([^"'\s]+))?["']""")
NAMED_COORDINATES = re.compile(
    r"""group\s*[:=]\s*["'](.+?)["']\s*,\s*name\s*[:=]\s*["'](.+?)["'](?:\s*,\s*version\s*[:=]\s*([^\s,)]+))?"""
)
PLUGIN = re.compile(r"""\b(?:id|kotlin)[ (]*["']([\w.-]+)["'][ )]*version[ (]*["']([^"']+)""")
LOCKED = re.compile(r"^([\w.-]+:[\w.-]+):([^=\s]+)", re.MULTILINE)


def build_files(project: ProjectDirectory) -> list[str]:
    return [file for file in project.files if BUILD_FILE.search(file) and not OUTPUT.search(file)]


def dependencies(project: ProjectDirectory) -> frozenset[str]:
    found: list[tuple[str, str]] = []
    for file in build_files(project):
        text = project.read(file)
        if file.endswith(".toml"):
            found += _catalog_entries(file, text)
        elif file.endswith(".lockfile"):
            found += LOCKED.findall(text)
        elif file.endswith((".gradle", ".kts")):
            found += COORDINATES.findall(text) + PLUGIN.findall(text)
            for group, name, version in NAMED_COORDINATES.findall(text):
                found.append((f"{group}:{name}", version.strip("\"'")))
    return frozenset(f"{name} {version}".strip() for name, version in found)


def _catalog_entries(file: str, text: str) -> Iterator[tuple[str, str]]:
    """The name and version of each library and plugin in a version catalog, such as libs.versions.toml."""
    try:
        catalog: dict[str, Any] = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from error
    for entry in (*catalog.get("libraries", {}).values(), *catalog.get("plugins", {}).values()):
        if not isinstance(entry, dict):
            name, _, version = str(entry).rpartition(":")
            yield name, version
            continue
        stated = entry.get("version", "")
        if isinstance(stated, dict) and "ref" in stated:
            stated = catalog.get("versions", {}).get(stated["ref"], "")
        name = entry.get("module") or entry.get("id") or f"{entry.get('group')}:{entry.get('name')}"
        yield name, str(stated)
