"""CMake projects whose tests CTest runs."""

import glob
import itertools
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from deile.api import ProjectDirectory, Reporting, RequiredTool, TestResult, TestSuite, Toolchain
from deile_plugin_cmake.listfiles import LIST_FILE, Call, project_calls
from deile_plugin_cmake.options import options_for_tests
from deile_plugin_cmake.results import REPORT_PREFIX, read_results

BUILD_DIRECTORY = "cmake-build-tests"
FIRST_VERSION_WITH_JUNIT = (3, 21)
# `ctest` as a whole word of a shell command, or at the end of a path.
CTEST = re.compile(r"(?:^|(?<=[\s;&|(/]))ctest(?=$|[\s;&|)])")
DOWNLOADING_COMMANDS = ("fetchcontent_declare", "externalproject_add", "cpmaddpackage", "cpmfindpackage")
SOURCE_KEYWORDS = ("GIT_REPOSITORY", "GITHUB_REPOSITORY", "GIT_TAG", "URL", "VERSION")


class CMakeToolchain(Toolchain):
    # CMakeLists.txt is left out: every new test is added there, and a removed test shows as missing in the results.
    config_files = ("CTestCustom.cmake", "CTestCustom.cmake.in", "CTestConfig.cmake")
    build_files = ("CMakeLists.txt",)

    def detect(self, project: ProjectDirectory) -> TestSuite | None:
        if not project.has(LIST_FILE):
            return None
        calls = project_calls(project)
        top_calls = [call for call in calls if call.file == LIST_FILE]
        is_whole_project = any(call.command in ("project", "cmake_minimum_required") for call in top_calls)
        if not is_whole_project or not any(_enables_testing(call) or _adds_test(call) for call in calls):
            return None

        options = {"CMAKE_BUILD_TYPE": "Debug"} | options_for_tests(calls, project.documented_commands)
        if not any(map(_enables_testing, top_calls)):
            # CTest looks for tests from the top down, so it would miss those that only a subdirectory enables.
            options["CMAKE_TESTING_ENABLED"] = "ON"
        definitions = " ".join(f"-D{name}={value}" for name, value in options.items())
        configure = f"cmake -S . -B {BUILD_DIRECTORY} --no-warn-unused-cli {definitions}"
        offline_option = (
            "FETCHCONTENT_UPDATES_DISCONNECTED" if project.is_working_copy else "FETCHCONTENT_FULLY_DISCONNECTED"
        )
        ctest = f"ctest --test-dir {BUILD_DIRECTORY} --output-on-failure --no-tests=error"
        subdirectories = [posixpath.dirname(path) for path in project.files if path.endswith("/" + LIST_FILE)]
        return TestSuite(
            ctest,
            test_one=f"cmake --build {BUILD_DIRECTORY} && {ctest} -R NAME",
            # Set-up only downloads. CMake's cache is removed, or each checkout would keep the base's settings.
            setup=(configure, f"rm -r {BUILD_DIRECTORY}/CMakeCache.txt {BUILD_DIRECTORY}/CMakeFiles"),
            build=(
                f"{configure} -D{offline_option}=ON",
                f'cmake --build {BUILD_DIRECTORY} --parallel "$(getconf _NPROCESSORS_ONLN)"',
            ),
            inputs=tuple(sorted({LIST_FILE, *(call.file for call in calls if _downloads(call))})),
            tools=(_required_cmake(top_calls),),
            dependencies=frozenset(_dependencies(calls)),
            generated=(f"/{BUILD_DIRECTORY}/",),
            covers=tuple(map(glob.escape, subdirectories)),
        )

    def reporting(self, project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
        if not CTEST.search(command) or "--output-junit" in command:
            return None
        files = (reports / f"{REPORT_PREFIX}{number}.xml" for number in itertools.count())
        return Reporting(CTEST.sub(lambda _: f"ctest --output-junit {shlex.quote(str(next(files)))}", command))

    def results(self, project: ProjectDirectory, reports: Path, log: str) -> Sequence[TestResult] | None:
        return read_results(reports)

    def select(self, project: ProjectDirectory, suite: TestSuite, paths: Sequence[str], name: str = "") -> str | None:
        """Selects by name only, since CTest does not know which file a test comes from."""
        if not name:
            return None
        pattern = re.sub(r"[\\^$.*+?()\[\]|]", r"\\\g<0>", name)
        return f"{suite.test} -R {shlex.quote(f'^{pattern}$')}"


def _enables_testing(call: Call) -> bool:
    return call.command == "enable_testing" or (call.command == "include" and call.arguments[:1] == ("CTest",))


def _adds_test(call: Call) -> bool:
    return call.command in ("add_test", "gtest_add_tests") or call.command.endswith("_discover_tests")


def _downloads(call: Call) -> bool:
    return call.command in DOWNLOADING_COMMANDS or (call.command == "file" and call.arguments[:1] == ("DOWNLOAD",))


def _dependencies(calls: Sequence[Call]) -> Iterator[str]:
    variables = {call.arguments[0]: call.arguments[1] for call in calls if call.command == "set" and call.arguments[1:]}
    for call in calls:
        if not call.arguments or not (_downloads(call) or call.command == "find_package"):
            continue
        first, *rest = call.arguments
        if call.command == "find_package":
            has_version = bool(rest) and rest[0][:1].isdigit()
            words = [first, rest[0]] if has_version else [first]
        elif first in ("NAME", "DOWNLOAD"):
            words = rest[:1]
        else:
            words = [first]
        words += [value for keyword, value in itertools.pairwise(rest) if keyword in SOURCE_KEYWORDS]
        yield re.sub(r"\$\{(\w+)\}", lambda match: variables.get(match[1], match[0]), " ".join(words))


def _required_cmake(top_calls: Sequence[Call]) -> RequiredTool:
    versions: list[tuple[int, ...]] = [FIRST_VERSION_WITH_JUNIT]
    for call in top_calls:
        if call.command != "cmake_minimum_required":
            continue
        match = re.search(r"\d+(\.\d+)+", " ".join(call.arguments))
        if match:
            versions.append(tuple(map(int, match[0].split("."))))
    minimum = ".".join(map(str, max(versions)))
    return RequiredTool("cmake", "Install it from https://cmake.org/download/.", minimum_version=minimum)
