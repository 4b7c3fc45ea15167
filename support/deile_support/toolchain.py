"""A toolchain knows one ecosystem: how to install what a project's tests need, run them and read their results."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, Protocol

TestOutcome = Literal["passed", "failed", "error", "skipped"]


@dataclass(frozen=True)
class TestResult:
    __test__: ClassVar[bool] = False

    name: str
    """The same in every run and checkout, so it holds no line number, duration or absolute path."""
    outcome: TestOutcome
    """`error` means that the test could not be collected, imported or compiled."""
    output: str = ""
    """Why it failed or was skipped."""
    file: str = ""
    """The file that defines it, if the runner says."""


class ProjectDirectory(Protocol):
    """One directory of a project. Paths are relative to it."""

    @property
    def path(self) -> Path: ...

    @property
    def files(self) -> Sequence[str]:
        """All files in it and below it, sorted, without installed dependencies."""

    @property
    def documented_commands(self) -> Sequence[str]:
        """Single shell commands that AGENTS.md, and then the CI workflows, run in this directory."""

    @property
    def env(self) -> Mapping[str, str]:
        """The user's environment variables, without secrets."""

    @property
    def is_working_copy(self) -> bool:
        """True for the user's own checkout, where no set-up runs and what the user installed should be used."""

    @property
    def has_custom_setup(self) -> bool:
        """True if the user's own commands run in place of the suite's `setup`."""

    def has(self, name: str) -> bool:
        """Whether there is a file of this name."""

    def read(self, name: str) -> str:
        """A file's text, with no byte order mark and with Unix line ends. Empty if there is no such file."""

    def probe(self, *argv: str) -> str | None:
        """The output of an installed program, run outside the project. None if it is missing or fails."""


@dataclass(frozen=True)
class RequiredTool:
    program: str
    how_to_get: str
    """A sentence, such as "Install it from https://go.dev/dl/."."""
    version_arguments: tuple[str, ...] = ("--version",)
    minimum_version: str = ""
    """The oldest version that the project accepts, such as "1.21"."""


@dataclass(frozen=True)
class TestSuite:
    """How the tests in one directory are set up and run.

    Commands are run by bash, in that directory. In the values of variables, `$DIRECTORY` is that directory, `$PACKAGES`
    is a lasting directory that set-up can write and tests can read, and `$DOWNLOADS` is a lasting one that only set-up
    can see. Any other `$NAME` is the user's variable.
    """

    __test__: ClassVar[bool] = False

    test: str
    """Runs all tests, as a person would type it. It has no network."""
    _: KW_ONLY
    test_one: str = ""
    """An example, for a model, of running one test: `pytest FILE::NAME`."""
    setup: tuple[str, ...] = ()
    """Run once, on the base, with the network. The files that it leaves are put into every checkout."""
    build: tuple[str, ...] = ()
    """Run before the tests in every checkout, with no network. Whatever is made from the sources belongs here."""
    inputs: tuple[str, ...] = ()
    """The files that decide the result of `setup`."""
    tools: tuple[RequiredTool, ...] = ()
    dependencies: frozenset[str] = frozenset()
    """What the project declares and locks, each with its version or range. A change that adds one needs approval."""
    variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    """For set-up, tests and workers."""
    setup_variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    """For set-up only. They override `variables`."""
    user_files: tuple[str, ...] = ()
    """The package manager's files that hold credentials, such as `~/.npmrc`. Only set-up can read them."""
    user_variables: tuple[str, ...] = ()
    """Globs for the names of secret variables that only set-up gets."""
    linked: tuple[str, ...] = ()
    """Globs for directories that set-up leaves, which checkouts link to instead of copying. `*` stops at a slash."""
    generated: tuple[str, ...] = ()
    """What building and testing leave behind, as in .gitignore. It is never committed."""
    covers: tuple[str, ...] = ()
    """Globs for subdirectories whose tests `test` runs too. This toolchain is not asked about them."""
    replaces: tuple[str, ...] = ()
    """Other toolchains that need not run in this directory."""


@dataclass(frozen=True)
class Reporting:
    """How to run a command so that it reports the outcome of each test."""

    command: str
    _: KW_ONLY
    variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    junit: tuple[str, ...] = ()
    """Globs for the JUnit XML files that it writes: absolute, or relative to the project directory."""
    required: bool = True
    """Whether a run that leaves no report is broken. False if the command may not start this runner at all."""


@dataclass(frozen=True)
class UndeclaredImport:
    path: str
    name: str
    _: KW_ONLY
    directory: str
    """That of the package which the file belongs to."""
    is_shipped: bool
    """False for a test, which may import what is declared only for development."""
    is_dev_dependency: bool = False
    second_look: str = ""
    """A command for the tests' environment. It exits 0 if what is installed shows the import to be in order."""


class Toolchain(ABC):
    """Its methods only read files. They never run the project's code."""

    config_files: ClassVar[tuple[str, ...]] = ()
    """Globs for the names of files that decide how tests run. Through one, a change could hide a failure."""
    build_files: ClassVar[tuple[str, ...]] = ()
    """Globs for the names of other files in which a new test must be listed before it runs."""

    @abstractmethod
    def detect(self, project: ProjectDirectory) -> TestSuite | None:
        """None if there is nothing to test here. For a broken manifest, raise `UsageError` naming file and fault."""

    @abstractmethod
    def reporting(self, project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
        """Called for the suite's own command, and for commands of the user's or of other toolchains.

        `reports` is an empty directory that the command can write. None if the command is not for this toolchain.
        """

    def results(self, project: ProjectDirectory, reports: Path, log: str) -> Sequence[TestResult] | None:
        """Read a report that is not JUnit XML, from `reports` or from the command's output.

        None if there is no report. Raise `ValueError`, saying why, if it is cut short or cannot be read.
        """
        return None

    def select(self, project: ProjectDirectory, suite: TestSuite, paths: Sequence[str], name: str = "") -> str | None:
        """A command that runs only the tests in these files or directories, and with `name` only those of that name.

        The tests must have the same names as in a full run. None if they cannot be selected.
        """
        return None

    def tests_only(self, project: ProjectDirectory, suite: TestSuite) -> str | None:
        """The suite's command without its linters and coverage limits, which would reject a stub.

        None if it has none, or they cannot be left out.
        """
        return None

    def with_tests(self, path: str, code_from: str, tests_from: str) -> str | None:
        """For a source file that can hold tests: the code of one version of its text, with the tests of another.

        If both versions have the same tests, that is `code_from` itself. None for any other kind of file.
        """
        return None

    def imports(self, path: str, text: str) -> Collection[str]:
        """The packages that a source file needs at run time. Not needed where a compiler refuses undeclared ones.

        Built-in modules, relative imports, and imports that are guarded or only for types are left out.
        """
        return ()

    def undeclared(self, project: ProjectDirectory, imports: Mapping[str, Collection[str]]) -> list[UndeclaredImport]:
        """Those of each file's `imports` that are neither declared nor the project's own. If in doubt, leave one out.

        `project` is the repository's root. A file may no longer exist.
        """
        return []
