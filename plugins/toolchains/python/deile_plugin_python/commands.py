"""Chooses the runner, and its arguments, for all of a project's tests."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import pairwise

from deile_plugin_python.documented import Invocation, find_invocations, make_recipe
from deile_plugin_python.layout import Layout, is_inside
from deile_plugin_python.pytest_config import PytestConfig
from deile_plugin_python.task_runners import TaskEnvironment

# These decide which tests run and how. The others only shape a report, or need a plugin that may be missing.
_KEPT_FLAGS = ("--doctest-modules", "--strict-markers")
_KEPT_WITH_VALUE = (
    *("-m", "-o", "-c", "-W", "--ignore", "--ignore-glob", "--deselect", "--doctest-glob", "--import-mode", "--ds"),
    "--asyncio-mode",
)
_DROPPED_WITH_VALUE = re.compile(
    r"-[nprk]|--(cov(-report|-config|-fail-under)?|junit-?xml|tb|durations|maxfail|timeout|color|basetemp|dist"
    r"|numprocesses|reruns|log-[\w-]*level|capture|html)"
)
_SHAPES_REPORT = re.compile(r"-[vfbq]+|--(verbose|failfast|testrunner(=.*)?)")
_UNITTEST_DIRECTORIES = {"-s": "-s", "--start-directory": "-s", "-t": "-t", "--top-level-directory": "-t"}
_DEFAULT_FILE_PATTERNS = ("test_*.py", "*_test.py")


def choose_invocation(
    layout: Layout, config: PytestConfig, tasks: TaskEnvironment, *, can_use_pytest: bool
) -> Invocation | None:
    """None if there are no tests. Without `can_use_pytest`, pytest is chosen only for tests that need it."""
    project = layout.project
    needs_pytest = config.exists or layout.needs_pytest
    from_tasks = [variable for variable in tasks.variables if re.fullmatch(r"DJANGO_SETTINGS_MODULE=[\w.]+", variable)]
    for commands in (project.documented_commands, tasks.commands, make_recipe(project)):
        found = list(find_invocations(project, commands))
        chosen = _documented_pytest(layout, found) or _documented_other(layout, found)
        if chosen and (layout.test_files or chosen.arguments):
            chosen = replace(chosen, variables=(*from_tasks, *chosen.variables))
            return _completed_pytest(layout, config, chosen) if chosen.runner == "pytest" else chosen

    if not (layout.test_files or config.exists):
        doctests = layout.files_with_doctests if layout.has_manifest else []
        places = sorted({path.partition("/")[0] for path in doctests} - {"setup.py", "docs", "examples"})
        return Invocation("pytest", ("-q", "--doctest-modules", *places)) if places else None
    if "django" in project.read("manage.py") and not config.exists:
        return Invocation("manage.py", ("test",))
    if not (needs_pytest or can_use_pytest) and (discovery := _unittest_discovery(layout)):
        return discovery
    return _completed_pytest(layout, config, Invocation("pytest", variables=tuple(from_tasks)))


def command_text(invocation: Invocation, python: str, import_paths: Sequence[str]) -> str:
    variables = dict(variable.split("=", 1) for variable in invocation.variables)
    if import_paths:
        variables["PYTHONPATH"] = ":".join(dict.fromkeys([*import_paths, *variables.get("PYTHONPATH", "").split(":")]))
    assignments = [f"{name}={shlex.quote(value.rstrip(':'))}" for name, value in variables.items()]
    return " ".join([*assignments, shlex.join(invocation.words(python))])


def _exists(layout: Layout, path: str) -> bool:
    return any(is_inside(file, path) for file in layout.project.files)


def _documented_pytest(layout: Layout, found: Sequence[Invocation]) -> Invocation | None:
    """The first that is not just an example. If it names directories, those that later ones name are added."""
    usable = [
        (invocation, *parsed)
        for invocation in found
        if invocation.runner == "pytest" and (parsed := _pytest_arguments(layout, invocation.arguments))
    ]
    if not usable:
        return None
    first, options, paths = usable[0]
    if paths:
        named = dict.fromkeys(path for _, others, more in usable if others == options for path in more)
        paths = [path for path in named if not any(is_inside(path, outer) for outer in named if outer != path)]
    if any("--doctest-modules" in others and not more for _, others, more in usable) and not paths:
        options = [*options, *({"--doctest-modules"} - {*options})]
    return replace(first, arguments=(*options, *paths))


def _pytest_arguments(layout: Layout, arguments: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """Options and paths. None for a command that runs only a few of the tests."""
    options: list[str] = []
    paths: list[str] = []
    for option, value in _pytest_options(arguments):
        if option in ("-k", "--lf", "--last-failed", "--co", "--collect-only", "--version", "--help", "--pyargs"):
            return None
        if option == "-m" and not value.startswith("not "):
            return None
        if installed := re.fullmatch(r"\{env_?site_?packages_?dir\}/(\w+)", value):
            paths += [path for path in (installed[1], f"src/{installed[1]}") if _exists(layout, path)]
        if re.search(r"[${]", value):
            continue
        if option in _KEPT_FLAGS:
            options.append(option)
        elif option in _KEPT_WITH_VALUE:
            options += [f"{option}={value}"] if option.startswith("--") else [option, value]
        elif not option and _exists(layout, path := posixpath.normpath(value)):
            paths.append(path)
        elif not option and re.search(r"/|\.py|::|^<", value) and "*" not in value:
            return None
    names_only_files = paths and all(path in layout.project.files for path in paths)
    if names_only_files and not set(layout.test_files) <= set(paths):
        return None
    return options, paths


def _pytest_options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option with its value. The option is empty for a path."""
    pending = list(arguments)
    while pending:
        word = pending.pop(0)
        takes_value = word in _KEPT_WITH_VALUE or _DROPPED_WITH_VALUE.fullmatch(word)
        if takes_value and pending and not pending[0].startswith("-"):
            yield word, pending.pop(0)
        elif word.startswith("--"):
            option, _, value = word.partition("=")
            yield option, value
        elif word.startswith("-"):
            yield word[:2], word[2:]
        else:
            yield "", word


def _completed_pytest(layout: Layout, config: PytestConfig, invocation: Invocation) -> Invocation:
    options = [f"--ignore={directory}" for directory in layout.separate_projects if not config.testpaths]
    is_workspace = layout.included and not config.testpaths
    if is_workspace and layout.has_clashing_test_modules and "--import-mode" not in " ".join(config.words("addopts")):
        options.append("--import-mode=importlib")
    names = [posixpath.basename(path) for path in layout.test_files]
    is_found = any(fnmatchcase(name, pattern) for name in names for pattern in _DEFAULT_FILE_PATTERNS)
    is_named = any(argument.endswith(".py") for argument in invocation.arguments)
    if names and not (is_found or is_named or "python_files" in config.settings):
        options += ["-o", "python_files=test*.py *_test.py *_tests.py"]
    return replace(invocation, arguments=("-q", *options, *invocation.arguments))


def _documented_other(layout: Layout, found: Sequence[Invocation]) -> Invocation | None:
    for invocation in found:
        arguments = [
            word
            for before, word in pairwise(["", *invocation.arguments])
            if not (_SHAPES_REPORT.fullmatch(word) or before == "--testrunner" or (before == "-v" and word.isdigit()))
        ]
        if invocation.runner == "pytest" or "-k" in arguments or any(re.search(r"[${<]", word) for word in arguments):
            continue
        if invocation.runner == "unittest":
            if chosen := _documented_unittest(layout, arguments):
                return replace(invocation, arguments=chosen)
        elif not any(re.search(r"\.[tT]est\w+$", word) for word in arguments if not word.startswith("-")):
            return replace(invocation, arguments=tuple(arguments))
    return None


def _documented_unittest(layout: Layout, arguments: Sequence[str]) -> tuple[str, ...] | None:
    if not arguments:
        return ("discover",)
    if arguments[0] != "discover":
        modules = {path.removesuffix(".py").replace("/", ".") for path in layout.test_files}
        named = {word.removesuffix(".py").replace("/", ".") for word in arguments}
        names_packages = all(layout.project.has(f"{name.replace('.', '/')}/__init__.py") for name in named)
        return tuple(arguments) if modules <= named or names_packages else None
    options = [_UNITTEST_DIRECTORIES.get(word, word) for word in arguments[1:]]
    if len(options) == 1 and not options[0].startswith("-"):
        options.insert(0, "-s")
    return ("discover", *options)


def _unittest_discovery(layout: Layout) -> Invocation | None:
    """None if discovery, which enters only packages, would miss a file."""
    files = layout.test_files
    if not all(posixpath.basename(path).startswith("test") for path in files):
        return None
    for start in ("", posixpath.commonpath([posixpath.dirname(path) for path in files])):
        below = {parent for path in files for parent in _parents(path) if len(parent) > len(start)}
        if all(layout.project.has(f"{directory}/__init__.py") for directory in below):
            return Invocation("unittest", ("discover", "-s", start or "."))
    return None


def _parents(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path
