"""Reads package.json, and finds the packages of a workspace."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from typing import Any

from deile.api import ProjectDirectory, UsageError

DEPENDENCY_FIELDS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")


@dataclass(frozen=True)
class Package:
    directory: str
    """Relative to the project directory, and empty for that directory itself."""
    manifest: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.manifest.get("name", ""))

    @property
    def scripts(self) -> dict[str, str]:
        scripts = self.manifest.get("scripts") or {}
        return {name: text for name, text in scripts.items() if isinstance(text, str)}

    @property
    def declared(self) -> list[tuple[str, str]]:
        """The name and version range of each dependency."""
        tables = [self.manifest.get(field) or {} for field in DEPENDENCY_FIELDS]
        return [(name, str(version)) for table in tables for name, version in table.items()]

    @property
    def has_test_script(self) -> bool:
        """Whether the package has a real `test` script.

        The script that `npm init` writes does not count, nor one that only prints a message.
        """
        script = self.scripts.get("test", "").strip()
        return not re.fullmatch(r"(echo\b[^&|;]*)?(&&|;)?\s*(exit \d+|true)?", script)

    def depends_on(self, name: str) -> bool:
        return any(name == declared for declared, _ in self.declared)

    def path(self, name: str) -> str:
        return posixpath.join(self.directory, name)


def read_json(project: ProjectDirectory, path: str) -> dict[str, Any]:
    try:
        content = json.loads(project.read(path))
    except json.JSONDecodeError as error:
        position = f"line {error.lineno}, column {error.colno}"
        raise UsageError(f"{path} is not valid JSON: {error.msg} ({position}). Fix the file.") from error
    if not isinstance(content, dict):
        raise UsageError(f"{path} must hold a JSON object. Fix the file.")
    return content


def read_package(project: ProjectDirectory, directory: str = "") -> Package:
    path = posixpath.join(directory, "package.json")
    manifest = read_json(project, path)
    for field in ("scripts", *DEPENDENCY_FIELDS):
        if not isinstance(manifest.get(field) or {}, dict):
            raise UsageError(f"In {path}, `{field}` must be an object. Fix the file.")
    return Package(directory, manifest)


def nested_package_directories(project: ProjectDirectory) -> list[str]:
    return [posixpath.dirname(path) for path in project.files if path.endswith("/package.json")]


def workspace_members(project: ProjectDirectory, root: Package) -> list[Package]:
    """The packages of the workspace. Each member comes after the members that it depends on."""
    patterns = list(_workspace_patterns(project, root))
    included = [pattern for pattern in patterns if not pattern.startswith("!")]
    excluded = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    members = {
        directory: read_package(project, directory)
        for directory in nested_package_directories(project)
        if _matches_any(directory, included) and not _matches_any(directory, excluded)
    }
    depends_on_directories = {
        directory: [other.directory for other in members.values() if member.depends_on(other.name)]
        for directory, member in members.items()
    }
    try:
        return [members[directory] for directory in TopologicalSorter(depends_on_directories).static_order()]
    except CycleError:
        return list(members.values())


def _workspace_patterns(project: ProjectDirectory, root: Package) -> Iterator[str]:
    declared = root.manifest.get("workspaces") or []
    if isinstance(declared, dict):
        declared = declared.get("packages") or []
    if not isinstance(declared, list):
        raise UsageError("In package.json, `workspaces` must be a list. Fix the file.")
    yield from map(str, declared)

    without_comments = re.sub(r"(?m)(^| )#.*", "", project.read("pnpm-workspace.yaml"))
    # The value of the top-level key `packages:`, up to the next top-level key.
    section = re.search(r"(?m)^packages:(.*(?:\n(?:[\s-].*)?)*?)(?=\n\w|\Z)", without_comments)
    if section:
        yield from (word for word in re.findall(r"""[^\s'",\[\]]+""", section[1]) if word != "-")


def _matches_any(directory: str, patterns: list[str]) -> bool:
    return any(_matches(directory.split("/"), posixpath.normpath(pattern).split("/")) for pattern in patterns)


def _matches(parts: list[str], pattern: list[str]) -> bool:
    if not pattern:
        return not parts
    if pattern[0] == "**":
        return any(_matches(parts[start:], pattern[1:]) for start in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
