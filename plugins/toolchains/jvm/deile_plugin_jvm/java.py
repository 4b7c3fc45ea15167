"""What Maven and Gradle projects have in common."""

import os
import posixpath
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from deile.api import ProjectDirectory, RequiredTool, TestResult

MAVEN_CALL = re.compile(r"(?<![\w.-])mvnw?(?=\s|$)")
GRADLE_CALL = re.compile(r"(?<![\w.-])gradlew?(?=\s|$)")

# Java ignores TMPDIR, and Landlock hides /tmp. Test commands are pointed at TMPDIR. A worker's shell gets only fixed
# variables, so there Java uses a directory in the checkout.
USE_TMPDIR = 'export JAVA_TOOL_OPTIONS="$JAVA_TOOL_OPTIONS -Djava.io.tmpdir=${TMPDIR:-/tmp}"'
TEMPORARY_DIRECTORY = ".java-tmp"

TEST_SOURCE = re.compile(r"(?:(.*)/)?src/test/(?:java|kotlin|groovy|scala)/(.+)\.(?:java|kt|groovy|scala)")
COMPILER_MESSAGE = re.compile(
    r"^(?:\[ERROR\] |e: |:[\w:-]+)?"  # Maven's prefix, Kotlin's, or the name of an old Gradle's task.
    r"(?:file://)?(/\S+\.(?:java|kt|groovy|scala)):(?! *\d+: warning).*"
    r"(?:\n.*\n\s*\^)?"  # The line of source, with a mark below it.
    r"(?:\n(?:\[ERROR\] )? +\S.*)*",
    re.MULTILINE,
)


def variables(*, setup: bool = False) -> dict[str, str]:
    temporary_directory = "$DOWNLOADS" if setup else f"$DIRECTORY/{TEMPORARY_DIRECTORY}"
    return {"JAVA_TOOL_OPTIONS": _options(temporary_directory)}


def in_working_copy(command: str) -> str:
    """A suite's variables are not set in the user's own checkout, so this sets them in the command."""
    return f'JAVA_TOOL_OPTIONS="{_options("${TMPDIR:-/tmp}")}" {command}'


def _options(temporary_directory: str) -> str:
    options = f"$JAVA_TOOL_OPTIONS -Djava.io.tmpdir={temporary_directory}"
    # With version 1 of cgroups, Java 17 crashes when it looks for its limits from inside a sandbox's namespace.
    return f"{options} -XX:-UseContainerSupport" if Path("/sys/fs/cgroup/memory").is_dir() else options


def prepare_home_command(*arguments: str) -> str:
    """A shell command that runs homes.py to prepare a home directory for Maven or Gradle.

    The arguments are shell words: the action, the home to read, and the home to prepare. The script needs only the
    standard library.
    """
    return " ".join([shlex.join([sys.executable, "-I", str(Path(__file__).with_name("homes.py"))]), *arguments])


def launcher(project: ProjectDirectory, wrapper: str, program: str) -> list[str]:
    if not project.has(wrapper):
        return [program]
    return [f"./{wrapper}"] if os.access(project.path / wrapper, os.X_OK) else ["bash", wrapper]


def required_java(project: ProjectDirectory, minimum_version: str = "") -> RequiredTool:
    how_to_get = "Install a JDK, such as Debian's default-jdk or one from https://adoptium.net."
    # With JAVA_HOME, the build may use another JDK than the one on PATH.
    return RequiredTool("java", how_to_get, ("-version",), "" if project.env.get("JAVA_HOME") else minimum_version)


def test_classes(project: ProjectDirectory, paths: Sequence[str]) -> dict[str, list[str]] | None:
    """The classes in these paths, by their module's directory. None if a path has no test sources."""
    classes: dict[str, list[str]] = {}
    for path in map(posixpath.normpath, paths or ["."]):
        files = [file for file in project.files if path in (".", file) or file.startswith(f"{path}/")]
        sources = list(filter(None, map(TEST_SOURCE.fullmatch, files)))
        if not sources:
            return None
        for source in sources:
            file = source[0]
            module_directory = source[1] or "."
            class_name = posixpath.basename(source[2])
            package = re.search(r"^package\s+([\w.]+)", project.read(file), re.MULTILINE)
            if package:
                class_name = f"{package[1]}.{class_name}"
            classes.setdefault(module_directory, []).append(class_name)
    return classes


def method_name(test_name: str) -> str:
    """`adds` from `org.example.SumTest.adds(int)[1]`."""
    without_parameters = re.split(r"[(\[]", test_name)[0]
    return re.split(r"[.#]", without_parameters)[-1]


def compile_errors(project: ProjectDirectory, log: str) -> list[TestResult]:
    """One result for each file that the compiler complains about."""
    messages: dict[str, list[str]] = {}
    for found in COMPILER_MESSAGE.finditer(log):
        file = found[1].removeprefix(f"{project.path}/")
        messages.setdefault(file, []).append(found[0])
    # Maven prints each message twice, so duplicates are removed.
    return [TestResult(file, "error", "\n".join(dict.fromkeys(texts)), file) for file, texts in messages.items()]
