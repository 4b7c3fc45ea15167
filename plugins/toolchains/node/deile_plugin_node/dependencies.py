"""What a project declares in package.json and pins in its lock files."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from deile.api import ProjectDirectory
from deile_plugin_node.packages import Package, read_json

NPM_LOCK_FILES = ("npm-shrinkwrap.json", "package-lock.json")


def dependencies(project: ProjectDirectory, packages: Sequence[Package]) -> frozenset[str]:
    own_names = {package.name for package in packages[1:]}
    found = [*_npm_locked(project), *_pnpm_locked(project), *_yarn_locked(project)]
    for package in packages:
        found += [(name, version) for name, version in package.declared if name not in own_names]

    root = packages[0].manifest
    pnpm = root.get("pnpm")
    for overrides in (root.get("overrides"), root.get("resolutions"), isinstance(pnpm, dict) and pnpm.get("overrides")):
        found += _overridden(overrides)
    return frozenset(f"{name}@{version}" for name, version in found)


def _overridden(overrides: object) -> Iterator[tuple[str, str]]:
    if isinstance(overrides, dict):
        for name, value in overrides.items():
            yield from [(name, value)] if isinstance(value, str) else _overridden(value)


def _npm_locked(project: ProjectDirectory) -> Iterator[tuple[str, str]]:
    for path in filter(project.has, NPM_LOCK_FILES):
        lock = read_json(project, path)
        for location, entry in _entries(lock, "packages"):
            if "node_modules/" in location and not entry.get("link"):
                yield location.rpartition("node_modules/")[2], _version_or_source(entry)
        if "packages" not in lock:
            yield from _npm_locked_in_first_format(lock)


def _npm_locked_in_first_format(parent: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, entry in _entries(parent, "dependencies"):
        yield name, _version_or_source(entry)
        yield from _npm_locked_in_first_format(entry)


def _entries(parent: dict[str, Any], field: str) -> list[tuple[str, dict[str, Any]]]:
    table = parent.get(field)
    if not isinstance(table, dict):
        return []
    return [(name, entry) for name, entry in table.items() if isinstance(entry, dict)]


def _version_or_source(entry: dict[str, Any]) -> str:
    """A version says nothing about a package that does not come from a registry."""
    version, source = str(entry.get("version", "")), str(entry.get("resolved") or "")
    from_registry = not source or source.endswith(f"-{version}.tgz")
    return version if from_registry else source


def _pnpm_locked(project: ProjectDirectory) -> Iterator[tuple[str, str]]:
    packages = _read_trimmed(project, "pnpm-lock.yaml").partition("\npackages:\n")[2].partition("\nsnapshots:\n")[0]
    for match in re.finditer(r"(?m)^  '?/?((?:@[^/\s]+/)?[^@/\s']+)[@/]([^\s'(]+?)(?:[(_].*)?'?:$", packages):
        yield match[1], match[2]


def _yarn_locked(project: ProjectDirectory) -> Iterator[tuple[str, str]]:
    for match in re.finditer(
        r'(?m)^"?(@?[^@\s"]+)@(.*):\n  version:? "?([^"\n]+)', _read_trimmed(project, "yarn.lock")
    ):
        if "workspace:" not in match[2]:
            yield match[1], match[3]


def _read_trimmed(project: ProjectDirectory, path: str) -> str:
    return "\n".join(line.rstrip() for line in project.read(path).split("\n"))
