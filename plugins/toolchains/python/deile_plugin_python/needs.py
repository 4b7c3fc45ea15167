"""Chooses which of a project's extras, dependency groups and requirements files its tests need."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from deile_plugin_python.documented import find_install_hints
from deile_plugin_python.files import table
from deile_plugin_python.layout import Layout
from deile_plugin_python.manifest import Manifest
from deile_plugin_python.requirements import REQUIREMENTS_FILE, RequirementList, name_of, read_requirement_files
from deile_plugin_python.task_runners import TaskEnvironment

_FOR_TESTS = {"test", "tests", "testing", "pytest", "unittest"}
_FOR_DEVELOPMENT = {"dev", "devel", "develop", "development", "ci", "local"}
_FOR_RUNTIME = {"base", "common", "main"}
_IGNORED_WORDS = {"requirements", "reqs", "txt", "pip", "d", "unit", "deps"}
_FOR_OTHER_JOBS = re.compile(
    r"doc|lint|style|format|typ(e|ing)|mypy|pyright|release|publish|build|bench|fuzz|commit|min|old|low|gpu|cuda|win"
    r"|^[tn]ox"
)
_PYTEST_PLUGIN = re.compile(r"pytest-.*")


@dataclass(frozen=True)
class Needs:
    extras: list[str]
    groups: list[str]
    listed: RequirementList
    """The packages and requirements files to install besides the extras and groups."""
    from_files: RequirementList
    """The contents of those requirements files."""


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower())) - _IGNORED_WORDS


def _named_for(purposes: set[str], names: Iterable[str]) -> list[str]:
    """The names that state one of these purposes. `requirements/tests.txt` is for tests, but `test-docs` is not."""
    return [name for name in names if _words(name) & purposes and _words(name) <= purposes | _FOR_DEVELOPMENT]


def _requested(names: Iterable[str], declared: Iterable[str]) -> list[str]:
    """The declared names that are among `names`, except those for other CI jobs, such as `docs` or `lint`."""
    wanted = {canonicalize_name(name) for name in names if not _FOR_OTHER_JOBS.search(name.lower())}
    return [name for name in declared if canonicalize_name(name) in wanted]


def _modules(requirements: Iterable[str]) -> set[str]:
    """The module names under which these requirements are likely to be imported."""
    names = {name_of(text).replace("-", "_") for text in requirements}
    return {module for name in names for module in (name, re.sub(r"^(python_|py(?=...))", "", name))}


def _lists_that_provide(modules: set[str], lists: Mapping[str, list[str]]) -> list[str]:
    """For each module, the name of the shortest extra or group that installs it."""
    usable = sorted(_requested(lists, lists), key=lambda name: len(lists[name]))
    provided = {name: _modules(lists[name]) for name in usable}
    found = []
    for module in sorted(modules):
        provider = next((name for name in usable if module in provided[name]), None)
        if provider:
            found.append(provider)
    return found


def choose_needs(manifest: Manifest, layout: Layout, tasks: TaskEnvironment) -> Needs:
    project = manifest.project
    hints = find_install_hints(project)
    all_groups = [*manifest.groups, *table(manifest.poetry, "group")]
    all_files = [path for path in project.files if REQUIREMENTS_FILE.fullmatch(path)]

    listed = RequirementList()
    listed.add(project, tasks.requirements)
    extras = [*listed.extras, *tasks.extras, *_named_for(_FOR_TESTS, manifest.extras)]
    extras += _requested(manifest.extras if hints.all_extras else hints.extras, manifest.extras)
    groups = [*tasks.groups, *_named_for(_FOR_TESTS, all_groups), *_requested(hints.groups, all_groups)]
    files = [
        *listed.files,
        *_named_for(_FOR_TESTS, all_files),
        *_requested(hints.files, filter(project.has, hints.files)),
    ]
    runtime_files = [path for path in all_files if _words(path) <= _FOR_RUNTIME]

    # Lists for development also hold linters and documentation tools, so they are only a fallback.
    has_test_list = _named_for(_FOR_TESTS | _FOR_DEVELOPMENT, [*extras, *groups, *files]) or listed.packages
    if not has_test_list:
        extras += _named_for(_FOR_DEVELOPMENT, manifest.extras)
        groups += _named_for(_FOR_DEVELOPMENT, all_groups)
        files += _named_for(_FOR_DEVELOPMENT, all_files)

    def is_used(requirement: str) -> bool:
        name = name_of(requirement)
        return bool(_PYTEST_PLUGIN.fullmatch(name)) or name.replace("-", "_") in layout.imported_by_tests - {"pip"}

    # These are added without their versions, which differ from one job to the next.
    listed.packages += [name_of(text) for text in (*hints.packages, *tasks.conditional) if is_used(text)]
    listed.files = list(dict.fromkeys([*runtime_files, *files]))
    from_files = read_requirement_files(project, [*listed.files, *listed.constraints])

    # Tests of an optional feature skip themselves when its package is missing.
    installed = [*manifest.runtime_requirements, *listed.packages, *from_files.packages]
    installed += [text for name in extras for text in manifest.extras.get(name, [])]
    installed += [text for name in groups for text in manifest.groups.get(name, [])]
    missing = layout.imported_by_tests - _modules(installed) - {"pytest", "pip", "setuptools"}
    extras += _lists_that_provide(missing, manifest.extras)
    modules_in_extras = _modules(text for texts in manifest.extras.values() for text in texts)
    groups += _lists_that_provide(missing - modules_in_extras, manifest.groups)

    unique_extras = dict.fromkeys(map(canonicalize_name, extras))
    return Needs(
        extras=[name for name in unique_extras if name in manifest.extras or manifest.is_package],
        groups=list(dict.fromkeys(map(canonicalize_name, groups))),
        listed=listed,
        from_files=from_files,
    )
