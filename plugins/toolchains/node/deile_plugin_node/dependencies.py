"""What a project declares in package.json and pins in its lock files."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from deile.api import ProjectDirectory
from deile_plugin_node.packages import Package, read_json

NPM_LOCK_FILES = ("npm-shrinkwrap.json", "package-lock.json")
# The groups are the name and the version.
PNPM_LOCK_ENTRY = re.compile(r"(?m)^  '?/?((?:@[^/\s]+/)?[^@/\s']+)[@/]([^\s'(]+?)(?:[(_].*)?'?:$")
# The groups are the name, the requested range and the version.
YARN_LOCK_ENTRY = re.compile(r'(?m)^"?(@?[^@\s"]+)@(.*):\n  version:? "?([^"\n]+)')


def dependencies(project: ProjectDirectory, packages: Sequence[Package]) -> frozenset[str]:
    own_names = {package.name for package in packages[1:]}
    found = [*_npm_locked(project), *_pnpm_locked(project), *_yarn_locked(project)]
    for package in packages:
        found += [(name, version) for name, version in package.declared if name not in own_names]

    root = packages[0].manifest
    pnpm = root.get("pnpm")
    pnpm_overrides = pnpm.get("overrides") if isinstance(pnpm, dict) else None
    for overrides in (root.get("overrides"), root.get("resolutions"), pnpm_overrides):
        found += _overridden(overrides)
    return frozenset(f"{name}@{version}" for name, version in found)


def _overridden(overrides: object) -> Iterator[tuple[str, str]]:
    if isinstance(overrides, dict):
        for name, value in overrides.items():
            if isinstance(value, str):
                yield name, value
            else:
                yield from _overridden(value)


def _npm_locked(project: ProjectDirectory) -> Iterator[tuple[str, str]]:
    for path in filter(project.has, NPM_LOCK_FILES):
        lock = read_json(project, path)
        for location, entry in _entries(lock, "packages"):
            if "node_modules/" in location and not entry.get("link"):
                yield location.rpartition("node_modules/")[2], _version_or_source(entry)
        if "packages" not in lock:
            yield from _npm_locked_v1(lock)


def _npm_locked_v1(parent: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Version 1 of npm's lock file nests each package's dependencies under it."""
    for name, entry in _entries(parent, "dependencies"):
        yield name, _version_or_source(entry)
        yield from _npm_locked_v1(entry)


def _entries(parent: dict[str, Any], field: str) -> list[tuple[str, dict[str, Any]]]:
    table = parent.get(field)
    if not isinstance(table, dict):
        return []
    return [(name, entry) for name, entry in table.items() if isinstance(entry, dict)]


def _version_or_source(entry: dict[str, Any]) -> str:
    """The version of a package from a registry. For any other package, only its URL identifies the code."""
    version = str(entry.get("version", ""))
    source = str(entry.get("resolved") or "")
    from_registry = not source or source.endswith(f"-{version}.tgz")
    return version if from_registry else source


def _pnpm_locked(project: ProjectDirectory) -> Iterator[tuple[str, str]]:
    _, _, after_heading = _read_trimmed(project, "pnpm-lock.yaml").partition("\npackages:\n")
    packages_section, _, _ = after_heading.partition("\nsnapshots:\n")
    yield from PNPM_LOCK_ENTRY.findall(packages_section)


def _yarn_locked(project: ProjectDirectory) -> Iterator[tuple[str, str]]:
    for name, version_range, version in YARN_LOCK_ENTRY.findall(_read_trimmed(project, "yarn.lock")):
        if "workspace:" not in version_range:
            yield name, version


def _read_trimmed(project: ProjectDirectory, path: str) -> str:
    return "\n".join(line.rstrip() for line in project.read(path).split("\n"))
