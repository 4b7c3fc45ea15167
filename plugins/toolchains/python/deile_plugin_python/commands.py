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

# These decide which tests run and how. Other options only change the output, or need a plugin that may be missing.
_KEPT_FLAGS = ("--doctest-modules", "--strict-markers")
_KEPT_WITH_VALUE = (
    *("-m", "-o", "-c", "-W", "--ignore", "--ignore-glob", "--deselect", "--doctest-glob", "--import-mode", "--ds"),
    "--asyncio-mode",
)
# The pytest options that take a value and are left out of a documented command, together with that value.
_DROPPED_WITH_VALUE = re.compile(
    r"-[nprk]|--(cov(-report|-config|-fail-under)?|junit-?xml|tb|durations|maxfail|timeout|color|basetemp|dist"
    r"|numprocesses|reruns|log-[\w-]*level|capture|html)"
)
_OUTPUT_OPTION = re.compile(r"-[vfbq]+|--(verbose|failfast|testrunner(=.*)?)")
_UNITTEST_DIRECTORIES = {"-s": "-s", "--start-directory": "-s", "-t": "-t", "--top-level-directory": "-t"}
_DEFAULT_FILE_PATTERNS = ("test_*.py", "*_test.py")


def choose_invocation(
    layout: Layout, config: PytestConfig, tasks: TaskEnvironment, *, can_use_pytest: bool
) -> Invocation | None:
    """Chooses the test runner and its arguments.

    None if there are no tests. Without `can_use_pytest`, pytest is chosen only for tests that need it.
    """
    project = layout.project
    needs_pytest = config.exists or layout.needs_pytest
    from_tasks = [variable for variable in tasks.variables if re.fullmatch(r"DJANGO_SETTINGS_MODULE=[\w.]+", variable)]
    for commands in (project.documented_commands, tasks.commands, make_recipe(project)):
        found = list(find_invocations(project, commands))
        chosen = _documented_pytest(layout, found) or _documented_other_runner(layout, found)
        if chosen and (layout.test_files or chosen.arguments):
            chosen = replace(chosen, variables=(*from_tasks, *chosen.variables))
            return _with_default_options(layout, config, chosen) if chosen.runner == "pytest" else chosen

    if not (layout.test_files or config.exists):
        return _doctests_only(layout)
    if "django" in project.read("manage.py") and not config.exists:
        return Invocation("manage.py", ("test",))
    if not needs_pytest and not can_use_pytest:
        discovery = _unittest_discovery(layout)
        if discovery:
            return discovery
    return _with_default_options(layout, config, Invocation("pytest", variables=tuple(from_tasks)))


def command_text(invocation: Invocation, python: str, import_paths: Sequence[str]) -> str:
    variables = dict(variable.split("=", 1) for variable in invocation.variables)
    if import_paths:
        variables["PYTHONPATH"] = ":".join(dict.fromkeys([*import_paths, *variables.get("PYTHONPATH", "").split(":")]))
    assignments = [f"{name}={shlex.quote(value.rstrip(':'))}" for name, value in variables.items()]
    return " ".join([*assignments, shlex.join(invocation.words(python))])


def _doctests_only(layout: Layout) -> Invocation | None:
    """For a project with no test files: a pytest run of its doctests, if it has any."""
    files = layout.files_with_doctests if layout.has_manifest else []
    top_level_paths = sorted({path.partition("/")[0] for path in files} - {"setup.py", "docs", "examples"})
    if not top_level_paths:
        return None
    return Invocation("pytest", ("-q", "--doctest-modules", *top_level_paths))


def _exists(layout: Layout, path: str) -> bool:
    return any(is_inside(file, path) for file in layout.project.files)


def _documented_pytest(layout: Layout, found: Sequence[Invocation]) -> Invocation | None:
    """The first pytest command that is not just an example of running a few tests.

    If it names directories, the directories of later commands with the same options are added.
    """
    usable: list[tuple[Invocation, list[str], list[str]]] = []
    for invocation in found:
        parsed = _pytest_arguments(layout, invocation.arguments) if invocation.runner == "pytest" else None
        if parsed:
            usable.append((invocation, *parsed))
    if not usable:
        return None

    first, options, paths = usable[0]
    all_paths: list[str] = []
    runs_all_doctests = False
    for _, other_options, other_paths in usable:
        if other_options == options:
            all_paths += other_paths
        if "--doctest-modules" in other_options and not other_paths:
            runs_all_doctests = True
    if paths:
        paths = _outermost(all_paths)
    if runs_all_doctests and not paths and "--doctest-modules" not in options:
        options = [*options, "--doctest-modules"]
    return replace(first, arguments=(*options, *paths))


def _outermost(paths: Sequence[str]) -> list[str]:
    """The paths without duplicates, and without those that are inside another."""
    unique = dict.fromkeys(paths)
    return [path for path in unique if not any(is_inside(path, outer) for outer in unique if outer != path)]


def _pytest_arguments(layout: Layout, arguments: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """The options and the paths to keep. None for a command that runs only a few of the tests."""
    options: list[str] = []
    paths: list[str] = []
    for option, value in _pytest_options(arguments):
        if option in ("-k", "--lf", "--last-failed", "--co", "--collect-only", "--version", "--help", "--pyargs"):
            return None
        if option == "-m" and not value.startswith("not "):
            return None
        # tox may test the installed copy of a package. The same package in the checkout is used instead.
        installed = re.fullmatch(r"\{env_?site_?packages_?dir\}/(\w+)", value)
        if installed:
            paths += [path for path in (installed[1], f"src/{installed[1]}") if _exists(layout, path)]
        if re.search(r"[${]", value):
            continue
        if option in _KEPT_FLAGS:
            options.append(option)
        elif option in _KEPT_WITH_VALUE:
            options += [f"{option}={value}"] if option.startswith("--") else [option, value]
        elif not option:
            path = posixpath.normpath(value)
            if _exists(layout, path):
                paths.append(path)
            elif re.search(r"/|\.py|::|^<", value) and "*" not in value:
                return None  # A single test, or a placeholder in an example.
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


def _with_default_options(layout: Layout, config: PytestConfig, invocation: Invocation) -> Invocation:
    """Adds the options that pytest needs to collect this project's tests, and no other project's."""
    options = [f"--ignore={directory}" for directory in layout.separate_projects if not config.testpaths]
    is_workspace = layout.included and not config.testpaths
    if is_workspace and layout.has_clashing_test_modules and "--import-mode" not in " ".join(config.words("addopts")):
        options.append("--import-mode=importlib")
    names = [posixpath.basename(path) for path in layout.test_files]
    has_default_names = any(fnmatchcase(name, pattern) for name in names for pattern in _DEFAULT_FILE_PATTERNS)
    names_a_file = any(argument.endswith(".py") for argument in invocation.arguments)
    if names and not (has_default_names or names_a_file or "python_files" in config.settings):
        options += ["-o", "python_files=test*.py *_test.py *_tests.py"]
    return replace(invocation, arguments=("-q", *options, *invocation.arguments))


def _documented_other_runner(layout: Layout, found: Sequence[Invocation]) -> Invocation | None:
    """The first command that runs all tests with unittest, Django or a script."""
    for invocation in found:
        arguments = _without_output_options(invocation.arguments)
        has_placeholder = any(re.search(r"[${<]", word) for word in arguments)
        if invocation.runner == "pytest" or "-k" in arguments or has_placeholder:
            continue
        if invocation.runner == "unittest":
            unittest_arguments = _documented_unittest(layout, arguments)
            if unittest_arguments:
                return replace(invocation, arguments=unittest_arguments)
            continue
        names_one_test = any(re.search(r"\.[tT]est\w+$", word) for word in arguments if not word.startswith("-"))
        if not names_one_test:
            return replace(invocation, arguments=tuple(arguments))
    return None


def _without_output_options(arguments: Sequence[str]) -> list[str]:
    kept = []
    for previous, word in pairwise(["", *arguments]):
        is_option_value = previous == "--testrunner" or (previous == "-v" and word.isdigit())
        if not _OUTPUT_OPTION.fullmatch(word) and not is_option_value:
            kept.append(word)
    return kept


def _documented_unittest(layout: Layout, arguments: Sequence[str]) -> tuple[str, ...] | None:
    """The arguments for `python -m unittest`. None if they name only some of the test modules."""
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
    """A `unittest discover` command. None if it would miss a test file, since it only enters packages."""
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
