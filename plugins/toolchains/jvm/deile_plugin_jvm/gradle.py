"""How a Gradle project is set up and tested."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from deile.api import ProjectDirectory, Reporting, RequiredTool, TestResult, TestSuite, Toolchain
from deile_plugin_jvm import GRADLE_FILES, gradle_files, java

TEST_HOME = ".gradle/home"
# A project or system property on a command line, such as `-Pname=value` or `-Dname`.
PROPERTY = re.compile(r"\s(-[PD][\w.-]+(?:=[\w,.-]+)?)(?!\S)")
TEST_TASK = re.compile(r"\s(test|jvmTest|unitTest|test\w+UnitTest)(?!\S)")


class Gradle(Toolchain):
    config_files = ("*.gradle", "*.gradle.kts", "gradle.properties", "gradlew", "gradle/wrapper/*", "buildSrc/*")

    def detect(self, project: ProjectDirectory) -> TestSuite | None:
        if not any(map(project.has, GRADLE_FILES)) or _prefers_maven(project):
            return None
        has_wrapper = project.has("gradle/wrapper/gradle-wrapper.jar")
        launcher = java.launcher(project, "gradlew", "gradle") if has_wrapper else ["gradle"]
        properties, task = _documented_options(project)
        gradle = shlex.join([*launcher, "--no-daemon", "--console=plain", "--continue", *properties])
        inputs = gradle_files.build_files(project)
        modules = sorted({posixpath.dirname(file) for file in inputs if posixpath.basename(file) in GRADLE_FILES})
        tools = [java.required_java(project)]
        if launcher == ["gradle"]:
            tools.append(RequiredTool("gradle", "Install it from https://gradle.org/install/."))
        user_home = project.env.get("GRADLE_USER_HOME", "~/.gradle")
        # The default is left unquoted, so that the shell expands `~`.
        quoted_user_home = shlex.quote(user_home) if "GRADLE_USER_HOME" in project.env else user_home
        # Gradle keeps its downloads in GRADLE_USER_HOME. The detected set-up downloads into a shared directory, and
        # then builds TEST_HOME from that. A custom set-up has no such second step, so it downloads into TEST_HOME.
        setup_home_variable = {} if project.has_custom_setup else {"GRADLE_USER_HOME": "$PACKAGES/gradle"}
        variables = java.variables() | {"GRADLE_USER_HOME": f"$DIRECTORY/{TEST_HOME}"}
        test = f"{gradle} --offline {task}"
        setup = _setup_commands(gradle, quoted_user_home)
        if project.is_working_copy:
            test = java.in_working_copy(f'GRADLE_USER_HOME="$PWD/{TEST_HOME}" {test}')
            setup = (f"{gradle} {task}",)
        return TestSuite(
            test,
            test_one=f"{gradle} --offline {task} --tests CLASS.METHOD",
            setup=setup,
            build=(java.prepare_home_command("gradle-test", quoted_user_home, TEST_HOME),)
            if project.is_working_copy
            else (),
            inputs=tuple(inputs),
            tools=tuple(tools),
            dependencies=gradle_files.dependencies(project),
            variables={} if project.is_working_copy else variables,
            setup_variables=java.variables(setup=True) | setup_home_variable,
            user_files=(f"{user_home}/gradle.properties",),
            user_variables=("ORG_GRADLE_PROJECT_*",),
            generated=(".gradle/", ".kotlin/", f"/{java.TEMPORARY_DIRECTORY}/", *_build_directories(project, modules)),
            covers=tuple(filter(None, modules)),
            replaces=("maven",),
        )

    def reporting(self, project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
        runs_gradle = bool(java.GRADLE_CALL.search(command))
        if not runs_gradle and not any(map(project.has, GRADLE_FILES)):
            return None
        if "--continue" not in command:
            command = java.GRADLE_CALL.sub(r"\g<0> --continue", command)
        has_tests = any(map(java.TEST_SOURCE.fullmatch, project.files))
        junit = ("**/test-results/**/TEST-*.xml",)
        return Reporting(f"{java.USE_TMPDIR}; {command}", junit=junit, required=runs_gradle and has_tests)

    def results(self, project: ProjectDirectory, reports: Path, log: str) -> Sequence[TestResult] | None:
        """The compile errors of a failed build, as test results.

        None if there are none, which means that the results come from the JUnit reports that `reporting` names.
        """
        if re.search(r"Gradle Test Executor \d+'? finished with non-zero|Test process encountered an unexpected", log):
            raise ValueError("The tests' JVM crashed or called System.exit before the tests had finished.")
        if not re.search(r"^BUILD FAILED", log, re.MULTILINE):
            return None
        return java.compile_errors(project, log) or None

    def select(self, project: ProjectDirectory, suite: TestSuite, paths: Sequence[str], name: str = "") -> str | None:
        classes = java.test_classes(project, paths)
        if classes is None:
            return None
        suffix = f".{java.method_name(name)}" if name else ""
        filters = []
        for class_names in classes.values():
            for class_name in class_names:
                filters += ["--tests", f"{class_name}{suffix}"]
        return f"{suite.test} {shlex.join(filters)}"


def _prefers_maven(project: ProjectDirectory) -> bool:
    """Whether to leave the project to Maven: it has a pom.xml, and does not document Gradle alone."""
    documented = "\n".join(project.documented_commands)
    only_gradle = java.GRADLE_CALL.search(documented) and not java.MAVEN_CALL.search(documented)
    return project.has("pom.xml") and not only_gradle


def _documented_options(project: ProjectDirectory) -> tuple[list[str], str]:
    """The properties and the test task of the first documented command that runs all tests."""
    for command in project.documented_commands:
        if java.GRADLE_CALL.search(command) and not re.search(r"--tests|\s(-x|--exclude-task) test", command):
            task = TEST_TASK.search(command)
            if task or re.search(r"\s(check|build)(?!\S)", command):
                return PROPERTY.findall(command), task[1] if task else "test"
    return [], "test"


def _build_directories(project: ProjectDirectory, modules: list[str]) -> list[str]:
    """Ignore patterns for each module's `build` directory.

    A directory with sources counts as a module even without a build file. The patterns are anchored, since a bare
    `build/` would also match a source package of that name.
    """
    with_sources = {file.partition("/src/")[0] for file in project.files if "/src/" in file}
    return [f"/{posixpath.join(module, 'build')}/" for module in sorted({"", *modules, *with_sources})]


def _setup_commands(gradle: str, user_home: str) -> tuple[str, ...]:
    script = shlex.quote(str(Path(__file__).with_name("download.gradle")))
    options = "-Dorg.gradle.configuration-cache=false -Dorg.gradle.parallel=false"
    return (
        f"mkdir -p {java.TEMPORARY_DIRECTORY}",
        java.prepare_home_command("gradle-setup", user_home, '"$GRADLE_USER_HOME"'),
        f"{gradle} {options} --init-script {script} downloadTestDependencies",
        # Compilers and generators download more as they run. The test run will report any compile errors.
        f"{gradle} testClasses || true",
        java.prepare_home_command("gradle-test", '"$GRADLE_USER_HOME"', TEST_HOME),
    )
