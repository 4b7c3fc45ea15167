"""Projects that are tested with `make test` or `make check`."""

import glob
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from deile.api import ProjectDirectory, Reporting, RequiredTool, TestResult, TestSuite, Toolchain
from deile_plugin_make import autotools
from deile_plugin_make.makefile import MAKEFILE_NAMES, Makefile, built_files, read_makefile
from deile_plugin_make.results import read_results

TEST_TARGETS = ("test", "check", "tests")
MAKE = RequiredTool("make", "Install your system's package `make`.")
BUILD_ALL = 'make --jobs "$(getconf _NPROCESSORS_ONLN)"'
COMPILER_OUTPUT = ("*.o", "*.a", "*.so", "*.gcda", "*.gcno")
COMPILED_SOURCES = (".c", ".cc", ".cpp", ".cxx")


class MakeToolchain(Toolchain):
    # Without a report of each test, nothing else would show that a change took a test out of the Makefile.
    config_files = (*MAKEFILE_NAMES, "Makefile.am", "Makefile.in", "configure", "configure.ac")

    def detect(self, project: ProjectDirectory) -> TestSuite | None:
        if autotools.uses_configure(project):
            return _autotools_suite(project)
        name = next(filter(project.has, MAKEFILE_NAMES), None)
        if name is None:
            return None
        makefile = read_makefile(project, name)
        target = _test_target(project, makefile)
        if target is None:
            return None
        return TestSuite(
            f"make {target}",
            build=_build_commands(project, makefile, target),
            tools=(MAKE,),
            generated=(*COMPILER_OUTPUT, *built_files(project, makefile)),
            covers=_subdirectories(project),
            replaces=_replaced_toolchains(project, target),
        )

    def reporting(self, project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
        if not re.search(r"\bmake\b.*\s(check|tests?)\b", command) or not autotools.has_automake_tests(project):
            return None
        return Reporting(command, required=not autotools.has_other_automake_checks(project))

    def results(self, project: ProjectDirectory, reports: Path, log: str) -> Sequence[TestResult] | None:
        return read_results(project.path, log)


def _autotools_suite(project: ProjectDirectory) -> TestSuite | None:
    if project.has("Makefile.am"):
        has_tests = autotools.has_automake_tests(project) or autotools.has_other_automake_checks(project)
        target = "check" if has_tests else _test_target(project, read_makefile(project, "Makefile.am"))
        build = BUILD_ALL
    else:
        target = _test_target(project, read_makefile(project, "Makefile.in"))
        # A Makefile written by hand may not be safe to run in parallel.
        build = "make"
    if target is None:
        return None
    return TestSuite(
        f"make --keep-going {target}",
        test_one="make -C DIRECTORY check TESTS=NAME" if autotools.has_automake_tests(project) else "",
        build=(autotools.configure_command(project), build),
        tools=(MAKE, *autotools.required_tools(project)),
        generated=(*COMPILER_OUTPUT, *autotools.generated_files(project)),
        covers=_subdirectories(project),
        replaces=_replaced_toolchains(project, target),
    )


def _documented_targets(project: ProjectDirectory) -> list[str]:
    """The targets of the project's documented `make` commands. A `make` with no target counts as `all`."""
    targets = []
    for command in project.documented_commands:
        if re.match(r"(\w+=\S* )*make\b", command) and not re.search(r"\s(-C|-f|--directory|--file)", command):
            targets += re.findall(r"\s([a-z][\w-]*)(?=\s|$)", command.partition("make")[2]) or ["all"]
    return targets


def _test_target(project: ProjectDirectory, makefile: Makefile) -> str | None:
    documented = _documented_targets(project)
    # Where there is a `test` too, `check` is often the linter.
    preferred = [target for target in TEST_TARGETS if target in documented]
    return next((target for target in (*preferred, *TEST_TARGETS) if target in makefile.rules), None)


def _build_commands(project: ProjectDirectory, makefile: Makefile, target: str) -> tuple[str, ...]:
    """What to run first for a C or C++ project, whose `test` target often assumes that the program is built."""
    if not any(path.endswith(COMPILED_SOURCES) for path in project.files):
        return ()
    build = ["./configure"] if project.has("configure") else []
    default = next((name for name in makefile.rules if not re.search(r"^\.|%", name)), target)
    expects_build = "all" in _documented_targets(project) or not makefile.rules[target].prerequisites
    runs_tests = default == target or target in makefile.rules[default].prerequisites
    if expects_build and not runs_tests and default not in ("install", "clean", "help"):
        build.append("make")
    return tuple(build)


def _replaced_toolchains(project: ProjectDirectory, target: str) -> tuple[str, ...]:
    """Replaces the cmake toolchain if the project documents this Makefile's test target.

    If the project documents `cmake` too, its `make test` refers to the Makefile that CMake generates.
    """
    documents_cmake = any(re.match(r"cmake\b|ctest\b", command) for command in project.documented_commands)
    is_documented = target in _documented_targets(project) and not documents_cmake
    return ("cmake",) if is_documented and project.has("CMakeLists.txt") else ()


def _subdirectories(project: ProjectDirectory) -> tuple[str, ...]:
    markers = (*MAKEFILE_NAMES, "configure", "configure.ac")
    directories = {posixpath.dirname(path) for path in project.files if posixpath.basename(path) in markers}
    return tuple(glob.escape(directory) for directory in sorted(directories) if directory)
