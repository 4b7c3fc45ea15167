"""Environments, test runs and the proof of a change, as one plugin offers them to the others."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from deile._contracts.environments import EnvironmentProvider, EnvironmentSpec, Progress
from deile_support.toolchain import TestResult

if TYPE_CHECKING:
    from deile._system.git import Git
    from deile.hookspecs import GateSpec
    from deile_support.checkouts import Checkouts

CheckOutcome = Literal["passed", "failed", "person", "reviewer"]
ASKS_FOR_TESTS = ("reproduces", "stable", "noticed")
"""The checks that fail for want of a good test. The change itself may be right, so a person can waive them."""


@dataclass(frozen=True)
class Edit:
    """Replaces a range of bytes in a tracked file."""

    path: str
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Rerun:
    """Another run of tests in the same checkout, so that only what differs is built again."""

    only: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()
    """They are undone afterwards."""
    skip_after_s: float | None = None
    """It is left out if the reruns before it have taken longer than this."""
    timeout_s: float | None = None


@dataclass(frozen=True)
class VerifyRequest:
    """What to run in a fresh checkout, once its environment is in place."""

    folder: Path
    environment: EnvironmentSpec
    _: KW_ONLY
    tests: bool = True
    only: tuple[str, ...] = ()
    """Test files. Where the runner can select them, no other tests run."""
    reruns: tuple[Rerun, ...] = ()
    commands: tuple[str, ...] = ()
    """Run after the tests and the reruns, in order, up to the first that fails."""
    variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    baseline: bool = False
    """A stored run of the same files in the same environment will do."""
    progress: Progress | None = None


@dataclass(frozen=True)
class CommandResult:
    code: int | None
    """None if the command was stopped at a limit."""
    output: str
    command: str = ""
    kind: Literal["environment", "build", "test", "other"] = "other"
    """An `environment` result says why the base cannot be set up."""
    suite: str = ""
    """The same for a test command in every run, whichever tests were selected."""
    tests: tuple[TestResult, ...] | None = None
    """None if the command gave no report."""
    problem: str = ""
    """Why the run proves nothing, as words that follow the command: "ended with no test report"."""
    stops_early: bool = False
    """After one failure the command may leave other tests out, as `a && b` does."""
    test_one: str = ""
    toolchain: str = ""
    seconds: float = 0
    rerun: int | None = None
    """The index of the `Rerun` that this result belongs to. Such a result lists only the tests that fail."""
    selected: bool = False
    """Whether the command ran only some of the suite's tests."""


@dataclass(frozen=True)
class Source:
    """A repository that no worker can write to."""

    git: Git
    key: str
    url: str = ""
    commands: tuple[tuple[str, ...], tuple[str, ...]] | None = None
    """Set-up and test commands that replace the detected ones. The user's settings replace these in turn."""
    checkouts: Checkouts | None = None
    """Makes the checkouts for tests, from files that it has kept. Without it, each is written in full."""


@dataclass(frozen=True)
class Baseline:
    """The base's own test run."""

    results: tuple[CommandResult, ...]
    """One for each test command. Empty if no tests were found."""
    failing: tuple[str, ...]
    summary: str


@dataclass(frozen=True)
class CheckResult:
    name: str
    outcome: CheckOutcome
    """`person` needs a person's approval, and `reviewer` is pointed out to the reviewer."""
    text: str
    output: str = ""
    names: tuple[str, ...] = ()
    """The tests or functions that the text is about, up to a hundred."""


@dataclass(frozen=True)
class AcceptanceTests:
    """Tests that were written from the issue alone, before the change."""

    files: Mapping[str, str] = field(hash=False)
    """The text of each file that belongs in the change."""
    withheld: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The text of each file that the implementer is not given. These run, but are not part of the change."""
    names: tuple[str, ...] = ()
    """The tests in both, as far as they could be loaded on the base."""
    fail_on_base: bool = False
    overruled: tuple[str, ...] = ()
    """Tests, or files of tests, that a person has found to be wrong."""


@dataclass(frozen=True)
class AcceptanceRun:
    """The result of running acceptance tests on the base."""

    names: tuple[str, ...]
    failing: tuple[str, ...]
    """Tests or, for a runner that does not report them, commands."""
    were_run: bool
    """False if the project's test command does not find them."""
    files_without_tests: tuple[str, ...] = ()
    """The files from which no test was reported. Empty if the runner does not name files."""
    lost: tuple[str, ...] = ()
    """Old tests that are gone or skipped."""
    files_with_lost_tests: tuple[str, ...] = ()
    load_error: str = ""
    """The output, if nothing fails but the loading of tests."""


@dataclass(frozen=True)
class ProofRequest:
    source: Source
    base: str
    head: str
    _: KW_ONLY
    kind: str = ""
    """A `bug` needs a test that fails on the old code. In a `refactor`, a test need only run each changed function."""
    issue: str = ""
    """The issue's text. A test that already fails shows the bug only if this names it."""
    acceptance: AcceptanceTests | None = None
    done_commands: Sequence[str] = ()
    """The commands that the issue gives as its condition of done."""
    ask_person: Collection[str] = ()
    """Those of `ASKS_FOR_TESTS` whose failure goes to a person, because the implementer has had its chance."""
    claims: Sequence[tuple[str, str]] = ()
    """Each is a statement, with a command that must pass if it is true."""
    gates: Sequence[GateSpec] = ()
    protected: Sequence[str] = ()
    approved_dependencies: Collection[str] = ()
    """New dependencies that a person has approved. `*` stands for all."""


@dataclass(frozen=True)
class ProofResult:
    checks: tuple[CheckResult, ...]
    """In the order that they were made, up to the first that failed and is not one of `ASKS_FOR_TESTS`."""
    tests: Mapping[str, int] = field(default_factory=dict, hash=False)
    """How many tests had each outcome on the change."""
    altered_tests: tuple[str, ...] = ()
    unapproved_dependencies: tuple[str, ...] = ()
    """If there are any, no test has run."""


class Verification(EnvironmentProvider, ABC):
    @abstractmethod
    def settings_digest(self) -> str:
        """Changes when a setting changes that a proof depends on."""

    @abstractmethod
    def is_test(self, path: str) -> bool:
        """Whether this path, from the project's root, is a test or a test's data."""

    @abstractmethod
    def is_test_config(self, path: str) -> bool:
        """Whether this file decides how tests run."""

    @abstractmethod
    def test_command(self, root: Path, path: str = "", name: str = "", *, prepared: bool = False) -> tuple[str, str]:
        """A command that runs a checkout's tests, or those at `path`, and a note for whoever runs it.

        The command is empty if no tests are found. `prepared` is for a checkout that `prepare` was given.
        """

    @abstractmethod
    async def confirm_commands(self, repository: str, setup: tuple[str, ...], verify: tuple[str, ...]) -> None:
        """Remember commands that a person approved for a repository in which no tests are detected."""

    @abstractmethod
    async def confirmed_commands(self, repository: str) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
        """For `Source.commands`."""

    @abstractmethod
    def environment(self, source: Source, commit: str) -> EnvironmentSpec:
        """The environment of a commit, under the user's settings."""

    @abstractmethod
    async def run(
        self,
        source: Source,
        commit: str,
        environment: EnvironmentSpec,
        commands: Sequence[str] = (),
        *,
        progress: Progress | None = None,
    ) -> Sequence[CommandResult]:
        """Run the tests, and then `commands`, in a fresh and confined checkout. Raises `BaseUnusable`."""

    @abstractmethod
    async def baseline(self, source: Source, base: str, progress: Progress) -> Baseline:
        """Raises `BaseUnusable`."""

    @abstractmethod
    def tests_in(self, path: str, old: str, new: str) -> str | None:
        """`new`, without its edits to anything but tests and their configuration. None if nothing is left."""

    @abstractmethod
    async def run_on_base(
        self, source: Source, base: str, texts: Mapping[str, str], progress: Progress
    ) -> AcceptanceRun:
        """Run acceptance tests, given as the text of each file, on the base. Raises `BaseUnusable`."""

    @abstractmethod
    async def prove(
        self, request: ProofRequest, progress: Progress, report: Callable[[CheckResult], None]
    ) -> ProofResult:
        """Check a commit, combined with its base. `report` gets each check as it is made. Raises `BaseUnusable`."""

    @abstractmethod
    async def check_merged(
        self, request: ProofRequest, progress: Progress, withheld: Sequence[AcceptanceTests] = ()
    ) -> Sequence[CheckResult]:
        """Only the tests, gates, claims and conditions of done, for changes that are merged into one commit.

        `withheld` has further tests, which are not in the commit. Each set gets a run of its own.
        """
