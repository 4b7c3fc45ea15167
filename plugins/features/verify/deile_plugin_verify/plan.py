"""Which commands set a project up and test it: the toolchains' findings, under the user's settings."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from deile.api import App, RequiredTool, TestSuite, Toolchain, UsageError
from deile.hookspecs import ToolchainSpec
from deile.internal import BaseUnusable
from deile_plugin_verify import config
from deile_plugin_verify.project import Directory, Project
from deile_support.text import summarise_list

# Projects in such directories are samples, data or other people's code.
_NOT_A_PROJECT = re.compile(
    r"(^|/)([._][^/]*|tests?|testing|specs?|test[-_]?data|fixtures?|examples?|samples?|demos?|templates?|docs?|website"
    r"|bench(es|marks?)?|fuzz(ing)?|e2e|playground|vendor(ed)?|third[-_]?party|extern(al)?|deps|contrib|debian|dist"
    r"|build|target|scripts)(/|$)",
    re.I,
)
_MAX_DEPTH = 4
_MAX_SUITES = 50


@dataclass(frozen=True)
class DetectedSuite:
    toolchain: str
    directory: str
    suite: TestSuite


@dataclass(frozen=True)
class Step:
    command: str
    origin: DetectedSuite | None = None
    """None for a command of the user's, which runs in the project's root."""

    @property
    def directory(self) -> str:
        return self.origin.directory if self.origin else ""

    def __str__(self) -> str:
        """As it would be typed in the project's root."""
        return f"cd {shlex.quote(self.directory)} && {self.command}" if self.directory else self.command


@dataclass(frozen=True)
class Plan:
    suites: tuple[DetectedSuite, ...]
    setup: tuple[Step, ...]
    build: tuple[Step, ...]
    tests: tuple[Step, ...]


def load_toolchains(app: App, names: Iterable[str] | None = None) -> dict[str, Toolchain]:
    specs = app.catalog.toolchains
    return {name: app.catalog.load(specs[name].target)() for name in (specs if names is None else names)}


def make_plan(app: App, project: Project, setup: tuple[str, ...] | None, verify: tuple[str, ...] | None) -> Plan:
    """Chooses the commands that set up, build and test the project.

    The user's `setup` and `verify` commands, unless None, replace the detected set-up and tests respectively. Raises
    `BaseUnusable`.
    """
    all_custom = setup is not None and verify is not None
    try:
        suites = detect(app, project, named_in=None if verify is None else " ".join(verify))
    except UsageError as error:
        if not all_custom:
            raise BaseUnusable(f"{error} Fix it, or set {config.SETUP.key} and {config.VERIFY.key}.") from error
        suites = []
    if verify is not None:  # The user's commands may need none of these tools.
        suites = [found for found in suites if not missing_tools(project, found)]
        # A set-up that no file asks for only installs a guessed test runner.
        suites = [found for found in suites if found.suite.inputs or not found.suite.setup]
    detected_setup = [Step(command, found) for found in suites for command in found.suite.setup]
    detected_build = [Step(command, found) for found in suites for command in found.suite.build]
    detected_tests = [Step(found.suite.test, found) for found in suites]
    return Plan(
        suites=tuple(suites),
        setup=tuple(detected_setup if setup is None else map(Step, setup)),
        build=() if all_custom else tuple(detected_build),
        tests=tuple(detected_tests if verify is None else map(Step, verify)),
    )


def detect(
    app: App, project: Project, named_in: str | None = None, *, only_marked: bool = False
) -> list[DetectedSuite]:
    """Asks the toolchains for the test suites in the root and its subdirectories.

    With `named_in`, a subdirectory counts only if that text names it. With `only_marked`, a toolchain is not even
    loaded unless the project has one of its marker files.
    """
    specs = app.catalog.toolchains
    candidates = {name: set(_marked_directories(project, spec)) for name, spec in specs.items()}
    toolchains = load_toolchains(app, [name for name in specs if candidates[name] or not only_marked])
    directories = sorted({"", *(directory for found in candidates.values() for directory in found)})
    suites: list[DetectedSuite] = []
    for directory in directories:
        if directory and named_in is not None and directory not in named_in:
            continue
        here, view = [], Directory(project, directory)
        for name, toolchain in toolchains.items():
            if directory and (directory not in candidates[name] or _is_covered(name, directory, suites, specs)):
                continue
            try:
                suite = toolchain.detect(view)
            except UsageError as error:
                raise UsageError(f"In {directory}: {error}" if directory else str(error)) from error
            if suite:
                here.append(DetectedSuite(name, directory, suite))
        suites += _without_replaced(here, specs)
        if len(suites) > _MAX_SUITES:
            names = summarise_list([found.directory or "." for found in suites])
            raise UsageError(f"The project has more than {_MAX_SUITES} test suites, in {names}.")
    return suites


def _marked_directories(project: Project, spec: ToolchainSpec) -> Iterator[str]:
    for marker in spec.markers:
        depth, name = marker.count("/") + 1, marker.rpartition("/")[2]
        for path in project.files_named(name):
            if PurePosixPath(path).match(marker):
                parts = path.split("/")[:-depth]
                if len(parts) <= _MAX_DEPTH and not _NOT_A_PROJECT.search("/".join(parts)):
                    yield "/".join(parts)


def _is_covered(name: str, directory: str, suites: list[DetectedSuite], specs: Mapping[str, ToolchainSpec]) -> bool:
    for found in suites:
        prefix = f"{found.directory}/" if found.directory else ""
        if not directory.startswith(prefix):
            continue
        if specs[name].fallback:
            return True  # A Makefile below a project is part of that project's build.
        globs = [glob.removeprefix("./").rstrip("/") for glob in found.suite.covers]
        if found.toolchain == name and any(fnmatchcase(directory.removeprefix(prefix), glob) for glob in globs):
            return True
    return False


def _without_replaced(suites: list[DetectedSuite], specs: Mapping[str, ToolchainSpec]) -> list[DetectedSuite]:
    replaced = {name for found in suites for name in found.suite.replaces}
    kept = [found for found in suites if found.toolchain not in replaced]
    return [found for found in kept if not specs[found.toolchain].fallback] or kept


def tool_version(project: Project, tool: RequiredTool) -> str | None:
    """What the tool prints when asked for its version. None if the tool is not installed."""
    return project.probe(tool.program, *tool.version_arguments)


def missing_tools(project: Project, found: DetectedSuite) -> list[str]:
    """A sentence for each tool that is missing or too old."""
    problems = []
    subject = f"The tests in {found.directory}" if found.directory else "The tests"
    for tool in found.suite.tools:
        output = tool_version(project, tool)
        if output is None:
            problems.append(f"{subject} need `{tool.program}`, which is missing or does not run. {tool.how_to_get}")
            continue
        version = re.search(r"\d+(\.\d+)+", output)
        if version and tool.minimum_version and _numbers(version[0]) < _numbers(tool.minimum_version):
            needed = f"`{tool.program}` {tool.minimum_version} or later"
            problems.append(f"{subject} need {needed}, but {version[0]} is installed. {tool.how_to_get}")
    return problems


def _numbers(version: str) -> list[int]:
    return [*map(int, re.findall(r"\d+", version)), 0, 0, 0][:3]
