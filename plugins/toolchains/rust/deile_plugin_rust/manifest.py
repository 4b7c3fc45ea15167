"""Reads Cargo.toml and Cargo.lock."""

import posixpath
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatch
from typing import Any

from deile.api import ProjectDirectory, UsageError

Table = dict[str, Any]


def read_toml(project: ProjectDirectory, file: str) -> Table:
    try:
        return tomllib.loads(project.read(file))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from error


def table(parent: Table, *keys: str) -> Table:
    """The table under these keys. Empty if it is missing or has the wrong type, which Cargo itself will report."""
    for key in keys:
        child = parent.get(key)
        parent = child if isinstance(child, dict) else {}
    return parent


def array(parent: Table, key: str) -> list[Any]:
    """The array under this key. Empty if it is missing or has the wrong type, which Cargo itself will report."""
    child = parent.get(key)
    return child if isinstance(child, list) else []


def in_directory(directory: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(directory, name))


def _nested_crates(project: ProjectDirectory) -> list[str]:
    return [posixpath.dirname(file) for file in project.files if file.endswith("/Cargo.toml")]


def read_members(project: ProjectDirectory) -> dict[str, Table]:
    """The manifests of the root (".") and of its workspace's members, by directory."""
    members = {".": read_toml(project, "Cargo.toml")}
    if "workspace" not in members["."]:
        return members
    workspace = table(members["."], "workspace")
    patterns = [posixpath.normpath(str(pattern)) for pattern in array(workspace, "members")]
    excluded = tuple(f"{posixpath.normpath(str(path))}/" for path in array(workspace, "exclude"))
    nested = [directory for directory in _nested_crates(project) if not f"{directory}/".startswith(excluded)]
    listed = [directory for directory in nested if any(_matches(directory, pattern) for pattern in patterns)]
    pending = [".", *listed]
    while pending:
        directory = pending.pop()
        manifest = read_toml(project, in_directory(directory, "Cargo.toml"))
        members[directory] = manifest
        # A path dependency inside the workspace is a member too.
        paths = {in_directory(directory, str(spec["path"])) for _, spec in _declared(manifest) if "path" in spec}
        pending += sorted(paths.intersection(nested) - members.keys())
    return members


def _matches(directory: str, pattern: str) -> bool:
    return fnmatch(directory, pattern) and ("**" in pattern or directory.count("/") == pattern.count("/"))


def _declared(manifest: Table) -> Iterator[tuple[str, Table]]:
    """The name and specification of each dependency and patch in a manifest."""
    targets = [table(manifest, "target", platform) for platform in table(manifest, "target")]
    sections = [
        table(owner, kind)
        for owner in (manifest, table(manifest, "workspace"), *targets)
        for kind in ("dependencies", "dev-dependencies", "build-dependencies")
    ]
    sections += [table(manifest, "patch", registry) for registry in table(manifest, "patch")]
    for section in sections:
        for name, spec in section.items():
            yield name, spec if isinstance(spec, dict) else {"version": spec}


def dependencies(project: ProjectDirectory, members: dict[str, Table]) -> frozenset[str]:
    """Crates from outside the repository."""
    found = set()
    for manifest in members.values():
        for name, spec in _declared(manifest):
            if "path" not in spec and "workspace" not in spec:
                origin = [spec[key] for key in ("version", "registry", "git", "branch", "tag", "rev") if key in spec]
                found.add(" ".join(map(str, [spec.get("package", name), *origin])))
    for package in array(read_toml(project, "Cargo.lock"), "package"):
        source = package.get("source")
        if source:
            locked = f"{package.get('name')} {package.get('version')}"
            found.add(f"{locked} {source}" if source.startswith("git+") else locked)
    return frozenset(found)


def minimum_rust(members: dict[str, Table]) -> str:
    packages = [table(members["."], "workspace", "package"), *(table(each, "package") for each in members.values())]
    declared = [package.get("rust-version") for package in packages]
    stated = [version for version in declared if isinstance(version, str)]
    return max(stated, key=lambda version: [int(part) for part in version.split(".") if part.isdigit()], default="")


def pinned_channel(project: ProjectDirectory) -> str:
    """The toolchain that rustup must use here, if the project names one."""
    legacy = project.read("rust-toolchain").strip()
    if legacy and "[" not in legacy:
        return legacy
    settings = read_toml(project, "rust-toolchain" if legacy else "rust-toolchain.toml")
    return str(table(settings, "toolchain").get("channel", ""))
