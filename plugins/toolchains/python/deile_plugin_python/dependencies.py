"""Lists the dependencies that a project declares or locks, normalised so that spelling and order do not matter."""

import json
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from deile_plugin_python.files import tables
from deile_plugin_python.locks import LOCK_FILES, read_lock
from deile_plugin_python.manifest import Manifest
from deile_plugin_python.needs import Needs
from deile_plugin_python.requirements import REQUIREMENTS_FILE, parse_requirement, read_requirement_files
from deile_plugin_python.task_runners import TaskEnvironment


def declared_dependencies(manifest: Manifest, tasks: TaskEnvironment, needs: Needs) -> frozenset[str]:
    project = manifest.project
    files = [path for path in project.files if REQUIREMENTS_FILE.fullmatch(path)]
    from_files = read_requirement_files(project, [*files, *needs.from_files.files])
    requirements = [
        *from_files.packages,
        *from_files.other,
        *tasks.requirements,
        *tasks.conditional,
        *manifest.build_requirements,
        *manifest.runtime_requirements,
    ]
    for group in (*manifest.extras.values(), *manifest.groups.values()):
        requirements += group
    return frozenset([*map(_normalised, requirements), *_from_tools(manifest), *_locked(manifest)])


def _normalised(text: str) -> str:
    requirement = parse_requirement(text)
    if not requirement:
        return text
    requirement.name = canonicalize_name(requirement.name)
    requirement.marker = None
    return str(requirement)


def _from_tools(manifest: Manifest) -> Iterator[str]:
    """What Poetry, uv and Pipenv declare. Indexes count too, since another index can serve different code."""
    for declared in (*manifest.poetry_tables, manifest.tool("uv", "sources")):
        for name, value in declared.items():
            if name != "python":
                details = value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
                yield f"{canonicalize_name(name)} {details}"
    indexes = (manifest.tool("uv").get("index"), manifest.poetry.get("source"), manifest.pipfile.get("source"))
    for configured in indexes:
        for index in tables(configured):
            if "url" in index:
                yield f"the index {index['url']}"


def _locked(manifest: Manifest) -> Iterator[str]:
    for name in LOCK_FILES:
        for package in read_lock(manifest.project, name):
            if not package.directory:
                yield f"{package.name}=={package.version} {package.address}".strip()
