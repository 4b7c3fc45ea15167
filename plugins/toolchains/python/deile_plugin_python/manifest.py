"""What a project declares in pyproject.toml, setup.cfg and setup.py."""

import re
from collections.abc import Iterator
from functools import cached_property

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from deile.api import ProjectDirectory, UsageError
from deile_plugin_python.files import Table, read_ini, read_toml, strings, table, tables
from deile_plugin_python.requirements import parse_requirement
from deile_plugin_python.setup_script import SetupScript

_NATIVE_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".rs", ".f90")
_NATIVE_BUILD = re.compile(r"ext[_-]modules|rust_extensions|cffi_modules|maturin|mesonpy|scikit_build")


class Manifest:
    def __init__(self, project: ProjectDirectory) -> None:
        """Raises `UsageError` for a file that is broken."""
        self.project = project
        self.pyproject = read_toml(project, "pyproject.toml")
        self.setup_cfg = read_ini(project, "setup.cfg")
        self.pipfile = read_toml(project, "Pipfile")
        self.script = SetupScript(project.read("setup.py"))
        self.metadata = table(self.pyproject, "project")
        self.poetry = self.tool("poetry")
        for text in self.standard_requirements:
            if not parse_requirement(text):
                raise UsageError(f"pyproject.toml has a requirement that is not valid: {text!r}.")

    def tool(self, *keys: str) -> Table:
        return table(self.pyproject, "tool", *keys)

    @property
    def is_package(self) -> bool:
        """Whether installing the project itself is possible, and could matter to its tests."""
        if self.tool("uv").get("package") is False or self.poetry.get("package-mode") is False:
            return False
        if "setup" in self.project.read("setup.py") or "name" in table(self.setup_cfg, "metadata"):
            return True
        is_described = bool(self.metadata or self.poetry or self.tool("flit"))
        needs_building = self.metadata.keys() & {"dynamic", "scripts", "entry-points"} or self.tool("setuptools")
        return is_described and bool("build-system" in self.pyproject or needs_building)

    @property
    def has_native_code(self) -> bool:
        build_files = self.project.read("setup.py") + self.project.read("pyproject.toml")
        if not self.is_package or not _NATIVE_BUILD.search(build_files):
            return False
        return any(path.endswith(_NATIVE_SOURCES) for path in self.project.files)

    @cached_property
    def requires_python(self) -> SpecifierSet:
        declared = [
            *strings(self.metadata.get("requires-python")),
            *strings(table(self.setup_cfg, "options").get("python_requires")),
            *self.script.strings("python_requires"),
            *map(_from_poetry_range, strings(table(self.poetry, "dependencies").get("python"))),
        ]
        try:
            return SpecifierSet(declared[0] if declared else "")
        except InvalidSpecifier as error:
            if "requires-python" in self.metadata:
                raise UsageError(f"pyproject.toml has a requires-python that is not valid: {declared[0]!r}.") from error
            return SpecifierSet()

    @property
    def standard_requirements(self) -> list[str]:
        """The requirements in pyproject.toml's standard tables, which a lock file must satisfy."""
        lists = [
            self.metadata.get("dependencies"),
            *table(self.metadata, "optional-dependencies").values(),
            *table(self.pyproject, "dependency-groups").values(),
            self.tool("uv").get("dev-dependencies"),
        ]
        return [text for value in lists for text in strings(value)]

    @property
    def build_requirements(self) -> list[str]:
        return strings(table(self.pyproject, "build-system").get("requires")) + self.script.strings("setup_requires")

    @property
    def runtime_requirements(self) -> list[str]:
        return [
            *strings(self.metadata.get("dependencies")),
            *strings(table(self.setup_cfg, "options").get("install_requires")),
            *self.script.strings("install_requires"),
            *strings(self.tool("flit", "metadata").get("requires")),
            *_pipfile_requirements(table(self.pipfile, "packages")),
        ]

    @property
    def name(self) -> str:
        """The project's name. Empty if only setup.py states it."""
        tables = (table(self.pyproject, "project"), self.poetry, table(self.setup_cfg, "metadata"))
        return canonicalize_name(next((str(found["name"]) for found in tables if "name" in found), ""))

    @cached_property
    def extras(self) -> dict[str, list[str]]:
        dynamic = dict.fromkeys(self.tool("setuptools", "dynamic", "optional-dependencies"))
        declared = {
            **dynamic,
            **self.script.mapping("extras_require"),
            **table(self.setup_cfg, "options.extras_require"),
            **self.tool("flit", "metadata", "requires-extra"),
            **table(self.poetry, "extras"),
            **table(self.metadata, "optional-dependencies"),
        }
        return {canonicalize_name(name): strings(value) for name, value in declared.items()}

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """Requirements for development, by the group's name. Poetry installs its own groups."""
        declared = table(self.pyproject, "dependency-groups")
        standard: Table = {canonicalize_name(name): entries for name, entries in declared.items()}
        groups: dict[str, list[str]] = {name: list(_expand_group(standard, name, set())) for name in standard}
        others = [
            *self.tool("pdm", "dev-dependencies").items(),
            ("dev", self.tool("uv").get("dev-dependencies")),
            ("dev", list(_pipfile_requirements(table(self.pipfile, "dev-packages")))),
            ("test", table(self.setup_cfg, "options").get("tests_require")),
            ("test", self.script.strings("tests_require")),
        ]
        for name, value in others:
            if requirements := strings(value):
                groups.setdefault(canonicalize_name(name), []).extend(requirements)
        return groups

    @property
    def poetry_tables(self) -> list[Table]:
        groups = [table(group, "dependencies") for group in table(self.poetry, "group").values()]
        return [table(self.poetry, "dependencies"), table(self.poetry, "dev-dependencies"), *groups]

    @property
    def workspace_members(self) -> list[str]:
        return [glob.removeprefix("./").rstrip("/") for glob in strings(self.tool("uv", "workspace").get("members"))]


def _expand_group(groups: Table, name: str, seen: set[str]) -> Iterator[str]:
    if name in seen:
        return
    seen.add(name)
    if name not in groups:
        raise UsageError(f"pyproject.toml includes the dependency group {name!r}, which it does not define.")
    yield from strings(groups[name])
    for entry in tables(groups[name]):
        yield from _expand_group(groups, canonicalize_name(str(entry.get("include-group"))), seen)


def _from_poetry_range(text: str) -> str:
    """Converts Poetry's version range to a standard one. Of `A || B`, it takes the last, usually the newest."""
    newest = re.sub(r"(?<=[\d*])\s+(?=[<>!=])", ",", text.split("|")[-1].strip())
    newest = re.sub(r"\^\s*", ">=", newest)
    newest = re.sub(r"~\s*(\d+\.\d+)(\.\d+)?", lambda match: f"~={match[1]}{match[2] or '.0'}", newest)
    return f"=={newest.removesuffix('.*')}.*" if newest[:1].isdigit() else newest


def _pipfile_requirements(packages: Table) -> Iterator[str]:
    for name, value in packages.items():
        details = table(value) or {"version": value}
        if "path" in details:
            yield f"-e {details['path']}"
            continue
        extras = ",".join(strings(details.get("extras")))
        version = str(details.get("version", "*"))
        if "git" in details:
            version = f" @ git+{details['git']}@{details.get('ref', 'HEAD')}"
        marker = f" ; {details['markers']}" if "markers" in details else ""
        if extras:
            name += f"[{extras}]"
        if version == "*":
            version = ""
        yield f"{name}{version}{marker}"
