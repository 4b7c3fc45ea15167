"""Each distribution declares the libraries that it imports, so that it can be installed on its own."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
SOURCES = {
    ROOT / "core": [*ROOT.glob("core/deile/_*/*.py"), *ROOT.glob("support/*/*.py")],
    **{package.parent: list(package.rglob("*.py")) for package in ROOT.glob("plugins/*/*/deile_plugin_*")},
}
SDKS = {"anthropic", "openai", "google-genai", "mcp", "agent-client-protocol", "opentelemetry-sdk"}


def requirements(project):
    table = tomllib.loads((project / "pyproject.toml").read_text())["project"]
    extras = [line for lines in table.get("optional-dependencies", {}).values() for line in lines]
    return [Requirement(line) for line in [*table["dependencies"], *extras]]


def imported_libraries(files):
    names = set()
    for file in (file for file in files if "preload" not in file.parts):  # Those run in the project under test.
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names.add(node.module.partition(".")[0])
    names = {"pydantic" if name == "pydantic_core" else name for name in names}  # pydantic pins its own core.
    return {name for name in names - sys.stdlib_module_names if not name.startswith("deile")}


def test_every_imported_library_is_declared():
    providers = packages_distributions()
    undeclared = []
    for project, files in SOURCES.items():
        declared = {canonicalize_name(requirement.name) for requirement in requirements(project)}
        for library in sorted(imported_libraries(files)):
            if declared.isdisjoint(map(canonicalize_name, providers.get(library, [library]))):
                undeclared.append(f"{project.name}: {library}")

    assert undeclared == []


def test_every_library_has_a_lower_bound_and_every_sdk_an_upper_one():
    unbounded = []
    for project in SOURCES:
        for requirement in requirements(project):
            needed = {">=", "<"} if requirement.name in SDKS else {">="}
            operators = {specifier.operator for specifier in requirement.specifier}
            if operators != {"=="} and not needed <= operators:
                unbounded.append(f"{project.name}: {requirement}")

    assert unbounded == []
