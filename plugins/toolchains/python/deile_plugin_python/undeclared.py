"""Decides which imports are neither declared by a Python project nor its own modules."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath

from deile.api import ProjectDirectory, UndeclaredImport, UsageError
from deile_plugin_python import MARKERS
from deile_plugin_python.distributions import likely_modules, second_look, simplified
from deile_plugin_python.files import table
from deile_plugin_python.manifest import Manifest
from deile_plugin_python.requirements import REQUIREMENTS_FILE, name_of, read_requirement_files

# Samples, other people's code and the project's own tools have environments that no manifest describes.
_NOT_CHECKED = re.compile(
    r"(^|/)(\.[^/]+|_?vendor(ed)?|third[-_]?party|fixtures?|test[-_]?data|tests?/(.*/)?(data|cases|\w*apps))/"
    r"|^(docs?\w*|examples?|samples?|demos?|bench\w*|scripts?|tools?|ci|bin|misc|contrib|notebooks?|fuzz\w*)/"
    r"|^(setup|noxfile|tasks|fabfile|dodo|toxfile|\w*build\w*)\.py$"
)
_TEST_CODE = re.compile(r"(^|/)(_?tests?|_?testing|test_[^/]*|[^/]*_tests?|conftest|pytest_?plugin)(/|\.py$)")
_FOR_DEVELOPMENT = re.compile(
    r"(?<![a-z])((py|unit)?test(s|ing)?|dev(el|elop|elopment)?|docs?|lint(ing|ers?)?|typ(es|ing|echeck)|mypy|ci|local"
    r"|bench\w*|style|format|release|coverage)(?![a-z])",
    re.IGNORECASE,
)
# Files that can declare packages in a form that is not parsed here. Any word in one counts.
_OTHER_DECLARATIONS = re.compile(
    r"(.*/)?([^/]*(environment|conda)[^/]*\.ya?ml|meta\.yaml|pixi\.toml|[^/]*req[^/]*\.in|requirements/[^/]+\.in"
    r"|[^/]*Dockerfile[^/]*|[^/]*\.nix|manifest\.json|BUILD(\.bazel)?)"
)
_TEST_DECLARATIONS = re.compile(
    r"(tox|hatch|pyproject)\.toml|tox\.ini|setup\.cfg|noxfile\.py|Makefile|\.git[hl].*\.ya?ml"
)
_INLINE_METADATA = re.compile(r"^# /// script$", re.MULTILINE)
_MODULE_SOURCES = (".py", ".pyi", ".pyx", ".so", ".c", ".cc", ".cpp", ".rs", ".proto", ".in")


@dataclass
class _Declared:
    """Requirements in pip's syntax."""

    runtime: list[str] = field(default_factory=list)
    development: list[str] = field(default_factory=list)

    def add(self, purpose: str, requirements: Collection[str]) -> None:
        """Adds the requirements to the development or the runtime list, judging by `purpose`.

        `purpose` is the name of an extra, a group or a file.
        """
        (self.development if _FOR_DEVELOPMENT.search(purpose) else self.runtime).extend(requirements)


@dataclass(frozen=True)
class _Subdirectory:
    """Implements `ProjectDirectory`, for a package inside the repository."""

    root: ProjectDirectory
    name: str
    documented_commands: Sequence[str] = ()
    is_working_copy: bool = False
    has_custom_setup: bool = False

    @property
    def path(self) -> Path:
        return self.root.path / self.name

    @property
    def files(self) -> Sequence[str]:
        prefix = posixpath.join(self.name, "")
        return [path.removeprefix(prefix) for path in self.root.files if path.startswith(prefix)]

    @property
    def env(self) -> Mapping[str, str]:
        return self.root.env

    def has(self, name: str) -> bool:
        return self.root.has(posixpath.join(self.name, name))

    def read(self, name: str) -> str:
        return self.root.read(posixpath.join(self.name, name))

    def probe(self, *argv: str) -> str | None:
        return self.root.probe(*argv)


def undeclared_imports(root: ProjectDirectory, imports: Mapping[str, Collection[str]]) -> Iterator[UndeclaredImport]:
    own = _own_modules(root.files)
    marked = {posixpath.dirname(path) for path in root.files if posixpath.basename(path) in MARKERS}

    @cache
    def declared_for(directories: tuple[str, ...]) -> tuple[_Declared, set[str], set[str]] | None:
        try:
            declared = _read_declared([_Subdirectory(root, directory) for directory in directories])
        except UsageError:
            return None
        if root.has_custom_setup and not declared.runtime:
            return None  # The user's own commands install what this project needs.
        return declared, likely_modules(declared.runtime), likely_modules(declared.development)

    for path, names in imports.items():
        parents = [str(parent) for parent in PurePosixPath(path).parents][:-1]
        directories = (*(parent for parent in parents if parent in marked), "")
        inside = [path.removeprefix(f"{directory}/") for directory in directories]
        foreign = [name for name in names if not own.get(re.sub(r"_pb2\w*$", "", name), set()) - {path}]
        if not foreign or any(map(_NOT_CHECKED.search, inside)) or _INLINE_METADATA.search(root.read(path)):
            continue
        found = declared_for(directories)
        if not found:
            continue
        declared, for_runtime, for_development = found
        is_shipped = not _TEST_CODE.search(path)
        allowed = declared.runtime if is_shipped else [*declared.runtime, *declared.development]
        for name in foreign:
            is_dev_dependency = simplified(name) in for_development
            is_allowed_in_tests = is_dev_dependency or name == "pytest"
            if simplified(name) in for_runtime or (not is_shipped and is_allowed_in_tests):
                continue
            if not is_shipped and _is_named_in_test_settings(root, directories, name):
                continue
            yield UndeclaredImport(
                path,
                name,
                directory=directories[0],
                is_shipped=is_shipped,
                is_dev_dependency=is_dev_dependency,
                second_look=second_look(name, allowed, directories, is_shipped=is_shipped),
            )


def _own_modules(files: Sequence[str]) -> dict[str, set[str]]:
    """The files under each name. Any directory may be on `sys.path`, so the name may be at any depth."""
    modules = defaultdict(set)
    for path in files:
        if path.endswith(_MODULE_SOURCES):
            for part in path.split("/"):
                modules[part.partition(".")[0].replace("-", "_")].add(path)
    # `shop/yaml.py` can import the real `yaml`, but a package's only file may import that package.
    for name, paths in modules.items():
        if any(f"/{name}/" in f"/{path}" for path in paths):
            paths.add(name)
    return modules


def _read_declared(projects: Sequence[ProjectDirectory]) -> _Declared:
    declared = _Declared()
    for project in projects:
        manifest = Manifest(project)
        declared.runtime += [manifest.name, *manifest.runtime_requirements, *table(manifest.poetry, "dependencies")]
        declared.development += [*manifest.build_requirements, *table(manifest.poetry, "dev-dependencies")]
        for purpose, requirements in (*manifest.extras.items(), *manifest.groups.items()):
            declared.add(purpose, requirements)
        for purpose, group in table(manifest.poetry, "group").items():
            declared.add(purpose, table(group, "dependencies"))
        for path in project.files:
            if REQUIREMENTS_FILE.fullmatch(path):
                listed = read_requirement_files(project, [path])
                declared.add(path, [*listed.packages, *_words(" ".join(listed.other))])
            elif _OTHER_DECLARATIONS.fullmatch(path) and path.count("/") <= 2:
                declared.add(path, _words(project.read(path)))
        # setup.py, or a file that pyproject.toml names, can hold requirements that were not recognised above.
        unparsed = _words(project.read("setup.py"))
        for path in _words(str(manifest.tool("setuptools", "dynamic")) + str(manifest.tool("hatch", "metadata"))):
            unparsed += _words(project.read(path))
        for_development = set(map(name_of, declared.development))
        declared.runtime += [word for word in unparsed if name_of(word) not in for_development]
    declared.runtime = list(filter(None, declared.runtime))
    return declared


def _is_named_in_test_settings(root: ProjectDirectory, directories: Sequence[str], module: str) -> bool:
    """tox, Hatch, nox and CI jobs each have their own way to install packages for tests."""
    for directory in directories:
        project = _Subdirectory(root, directory)
        for path in filter(_TEST_DECLARATIONS.fullmatch, project.files):
            if simplified(module) in likely_modules(_words(project.read(path))):
                return True
    return False


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[A-Za-z][\w.-]*\w", text)))
