"""How a Maven project is set up and tested."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from deile.api import ProjectDirectory, Reporting, RequiredTool, TestResult, TestSuite, Toolchain
from deile_plugin_jvm import java, pom

OPTION = re.compile(r"\s(-P ?[\w!,.-]+|-D[\w.-]+(?:=[\w,.-]+)?)(?!\S)")
NOT_A_TEST_RUN = re.compile(r"skipTests|maven\.test\.skip|-D(it\.)?test=|\b(deploy|release|native|sonar)\b")
DOWNLOAD_FAILED = "could not be resolved|Could not (resolve|find|transfer)|Failure to find|Unable to generate classpath"
ALLOW_NO_MATCH = "-Dsurefire.failIfNoSpecifiedTests=false -DfailIfNoTests=false"
STALE_OUTPUT = ("classes", "test-classes", "surefire-reports", "maven-status")
# Maven picks and downloads its test runner just before it starts the tests' JVM. Given `-version`, that JVM exits at
# once. So the build always fails, and only a failed download counts.
DOWNLOAD_OPTIONS = ("--fail-never", "-Dmaven.compiler.failOnError=false", "-Dmaven.surefire.debug=-version")


class Maven(Toolchain):
    config_files = ("pom.xml", "mvnw", ".mvn/*", "junit-platform.properties", "testng.xml")

    def detect(self, project: ProjectDirectory) -> TestSuite | None:
        if not project.has("pom.xml"):
            return None
        poms = pom.read_poms(project)
        has_wrapper = project.has(".mvn/wrapper/maven-wrapper.properties")
        launcher = java.launcher(project, "mvnw", "mvn") if has_wrapper else ["mvn"]
        maven = shlex.join([*launcher, "--batch-mode", *_documented_options(project)])
        modules = [posixpath.dirname(file) for file in poms]
        tools = [java.required_java(project, pom.minimum_java(poms))]
        if launcher == ["mvn"]:
            tools.append(RequiredTool("mvn", "Install Maven from https://maven.apache.org/install.html."))
        test = f"{maven} --offline --fail-at-end test"
        return TestSuite(
            java.in_working_copy(test) if project.is_working_copy else test,
            test_one=f"{maven} --offline test {ALLOW_NO_MATCH} -Dtest=CLASS#METHOD",
            setup=(f"{maven} test",) if project.is_working_copy else _setup_commands(maven, modules),
            inputs=(*poms, *(file for file in project.files if file.startswith(".mvn/"))),
            tools=tuple(tools),
            dependencies=pom.dependencies(poms),
            variables={} if project.is_working_copy else java.variables() | _variables(project),
            setup_variables={
                **java.variables(setup=True),
                "MAVEN_OPTS": "-Duser.home=$HOME $MAVEN_OPTS -Dmaven.repo.local=$PACKAGES/maven/.m2/repository",
            },
            user_files=("~/.m2/settings.xml", "~/.m2/settings-security.xml"),
            user_variables=("MAVEN_*", "MVNW_*"),
            generated=(
                f"/{java.TEMPORARY_DIRECTORY}/",
                *(f"/{posixpath.join(module, 'target')}/" for module in modules),
            ),
            covers=tuple(filter(None, modules)),
        )

    def reporting(self, project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
        runs_maven = bool(java.MAVEN_CALL.search(command))
        if not runs_maven and not project.has("pom.xml"):
            return None
        # Otherwise one failing test keeps the modules that depend on its module from being tested.
        command = java.MAVEN_CALL.sub(r"\g<0> -Dmaven.test.failure.ignore=true", command)
        junit = ("**/surefire-reports/TEST-*.xml", "**/failsafe-reports/TEST-*.xml")
        has_tests = any(map(java.TEST_SOURCE.fullmatch, project.files))
        return Reporting(f"{java.USE_TMPDIR}; {command}", junit=junit, required=runs_maven and has_tests)

    def results(self, project: ProjectDirectory, reports: Path, log: str) -> Sequence[TestResult] | None:
        if re.search(r"forked VM terminated without properly saying goodbye|There was a timeout .*in the fork", log):
            raise ValueError("The tests' JVM crashed, timed out or called System.exit before the tests had finished.")
        if "[INFO] BUILD FAILURE" not in log:
            return None
        return java.compile_errors(project, log) or None

    def select(self, project: ProjectDirectory, suite: TestSuite, paths: Sequence[str], name: str = "") -> str | None:
        classes = java.test_classes(project, paths)
        if classes is None:
            return None
        suffix = f"#{java.method_name(name)}" if name else ""
        patterns = []
        for class_names in classes.values():
            for class_name in class_names:
                patterns += [f"{class_name}{suffix}", f"{class_name}$*{suffix}"]  # The class, and its nested classes.
        return f"{suite.test} {ALLOW_NO_MATCH} -Dtest={shlex.quote(','.join(patterns))}"


def _documented_options(project: ProjectDirectory) -> list[str]:
    """The profiles and properties of the first documented command that runs all tests."""
    for command in project.documented_commands:
        runs_tests = java.MAVEN_CALL.search(command) and re.search(r"\s(test|package|verify|install)(?!\S)", command)
        if runs_tests and not NOT_A_TEST_RUN.search(command):
            return [option.replace(" ", "") for option in OPTION.findall(command)]
    return []


def _setup_commands(maven: str, modules: list[str]) -> tuple[str, ...]:
    log = '"$TMPDIR/maven.log"'
    download = (
        f"{maven} {shlex.join(DOWNLOAD_OPTIONS)} test > {log} 2>&1 || {{ cat {log}; exit 1; }}; "
        f"grep -q 'COMPILATION ERROR' {log} || ! grep -E '^.ERROR.*({DOWNLOAD_FAILED})' {log}"
    )
    # A class or a resource that a change deletes must not stay on the class path.
    stale_names = "{" + ",".join(STALE_OUTPUT) + "}"  # For bash's brace expansion.
    targets = " ".join(f"{shlex.quote(posixpath.join(module, 'target'))}/{stale_names}" for module in modules)
    test_home = java.prepare_home_command("maven-test", "~/.m2", '"$MAVEN_USER_HOME"')
    return (f"mkdir -p {java.TEMPORARY_DIRECTORY}", download, f"rm -rf {targets}", test_home)


def _variables(project: ProjectDirectory) -> dict[str, str]:
    """Gives Maven another home directory: tests cannot read the user's settings.xml, and Maven fails if it cannot."""
    options = "$MAVEN_OPTS -Duser.home=$PACKAGES/maven -Dmaven.repo.local=$PACKAGES/maven/.m2/repository"
    if project.has_custom_setup:
        # Make Maven ignore which repository a cached package came from, since tests do not know the user's mirror.
        options += " -Daether.enhancedLocalRepository.trackingFilename=_none"
    return {"MAVEN_OPTS": options, "MAVEN_USER_HOME": "$PACKAGES/maven/.m2"}
