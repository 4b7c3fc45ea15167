"""Reads the lock files of uv and Poetry."""

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from deile.api import ProjectDirectory
from deile_plugin_python.files import read_toml, table, tables
from deile_plugin_python.manifest import Manifest

LOCK_FILES = ("uv.lock", "poetry.lock")


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: str
    directory: str
    """Its directory if the package is in this repository, and otherwise empty."""
    is_editable: bool
    address: str
    """Its URL or path if the package does not come from an index, and otherwise empty."""


def read_lock(project: ProjectDirectory, name: str) -> Iterator[LockedPackage]:
    for package in tables(read_toml(project, name).get("package")):
        source = table(package, "source")
        directory = source.get("editable") or source.get("virtual") or source.get("directory") or ""
        address = source.get("git") or source.get("url") or source.get("path") or ""
        if source.get("type") == "directory":
            directory = address
            address = ""
        yield LockedPackage(
            name=canonicalize_name(str(package.get("name", ""))),
            version=str(package.get("version", "")),
            directory=str(directory),
            is_editable=bool(source.keys() & {"editable", "virtual"} or package.get("develop")),
            address=f"{address} {source.get('resolved_reference', '')}".strip(),
        )


def satisfies(lock: list[LockedPackage], manifest: Manifest) -> bool:
    """Whether the lock has an accepted version of every requirement."""
    for requirement in map(Requirement, manifest.standard_requirements):
        locked = [package for package in lock if package.name == canonicalize_name(requirement.name)]
        if not any(_accepts(requirement, package) for package in locked):
            return False
    return True


def _accepts(requirement: Requirement, package: LockedPackage) -> bool:
    try:
        return bool(package.directory) or requirement.specifier.contains(package.version, prereleases=True)
    except InvalidVersion:
        return False
