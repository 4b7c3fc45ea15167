"""The `Verification` capability."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import App, Record, UsageError
from deile.hookspecs import Setting
from deile.internal import BaseUnusable, EnvironmentSpec, PreparedCheckout, Progress
from deile_plugin_verify import acceptance, config, credentials, outcomes, paths
from deile_plugin_verify.baseline import make_baseline
from deile_plugin_verify.changed_tests import ChangedTests, with_tests
from deile_plugin_verify.dependencies import added_dependencies
from deile_plugin_verify.environments import Environments
from deile_plugin_verify.git import IDENTITY, plain_git
from deile_plugin_verify.imports import check_imports
from deile_plugin_verify.plan import Plan, load_toolchains, make_plan, missing_tools
from deile_plugin_verify.project import Project
from deile_plugin_verify.proof import Proof
from deile_plugin_verify.runs import Runner
from deile_plugin_verify.selection import test_command
from deile_plugin_verify.text import digest
from deile_support import ci_files
from deile_support.change import Change
from deile_support.text import summarise_list
from deile_support.verification import (
    ASKS_FOR_TESTS,
    AcceptanceRun,
    AcceptanceTests,
    Baseline,
    CheckResult,
    CommandResult,
    ProofRequest,
    ProofResult,
    Source,
    Verification,
)

_REMEMBER_S = 600


class CommandsConfirmed(Record):
    """Set-up and test commands that a person approved. The ledger subject is the repository."""

    kind = "verify.commands_confirmed"

    setup: tuple[str, ...]
    verify: tuple[str, ...]


@dataclass
class _Findings:
    """What `_checks` passes back to `prove`, since an async generator cannot return a value."""

    proof: Proof | None = None
    unapproved: Sequence[str] = ()


class VerificationService(Verification):
    def __init__(self, app: App) -> None:
        super().__init__(app)
        self.environments = Environments(app)
        self._toolchains = list(load_toolchains(app).values())
        self._baselines: dict[EnvironmentSpec, tuple[float, Baseline]] = {}

    def settings_digest(self) -> str:
        return digest([self._commands(config.SETUP), self._commands(config.VERIFY), self.app.settings[config.REPORT]])

    def is_test(self, path: str) -> bool:
        return paths.is_test(path)

    def is_test_config(self, path: str) -> bool:
        return paths.is_test_config(path, self._toolchains)

    def plan_working_copy(self, root: Path) -> tuple[Project, Plan]:
        setup, verify = self._commands(config.SETUP), self._commands(config.VERIFY)
        project = Project(root, self.app.env, is_working_copy=True, has_custom_setup=setup is not None)
        return project, make_plan(self.app, project, setup, verify)

    def describe(self, root: Path) -> str:
        project, plan = self.plan_working_copy(root)
        if problems := [problem for found in plan.suites for problem in missing_tools(project, found)]:
            raise BaseUnusable(" ".join(dict.fromkeys(problems)))
        if not plan.tests:
            known = ", ".join(sorted(self.app.catalog.toolchains)) or "no toolchain"
            raise BaseUnusable(f"No tests were found (looked for {known}). Set {config.VERIFY.key}.")
        return "; ".join(
            f"{step.origin.toolchain if step.origin else config.VERIFY.key}: {step}" for step in plan.tests
        )

    def test_command(self, root: Path, path: str = "", name: str = "", *, prepared: bool = False) -> tuple[str, str]:
        setup, verify = self._commands(config.SETUP), self._commands(config.VERIFY)
        return test_command(self.app, root, path, name, setup=setup, verify=verify, prepared=prepared)

    async def confirm_commands(self, repository: str, setup: tuple[str, ...], verify: tuple[str, ...]) -> None:
        if (setup, verify) != await self.confirmed_commands(repository):
            await self.app.ledger.append(CommandsConfirmed(setup=setup, verify=verify), subject=repository)

    async def confirmed_commands(self, repository: str) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
        entries = await self.app.ledger.read(CommandsConfirmed, subject=repository)
        return (entries[-1].record.setup, entries[-1].record.verify) if entries else None

    def environment(self, source: Source, commit: str) -> EnvironmentSpec:
        setup, verify = self._commands(config.SETUP), self._commands(config.VERIFY)
        if source.commands and not verify:
            confirmed_setup, verify = source.commands
            if setup is None and confirmed_setup:
                setup = confirmed_setup
        report, timeout_s = self.app.settings[config.REPORT], self.app.settings[config.TIMEOUT]
        return EnvironmentSpec(
            source.key, commit, setup=setup, verify=verify, report=report, timeout_s=timeout_s, url=source.url
        )

    def _commands(self, setting: Setting[tuple[str, ...]]) -> tuple[str, ...] | None:
        """The commands in this setting. None if the user has not set it, so that the commands are detected."""
        return self.app.settings[setting] if self.app.settings.source(setting.key) else None

    @asynccontextmanager
    async def prepare(
        self, folder: Path, environment: EnvironmentSpec, progress: Progress
    ) -> AsyncIterator[PreparedCheckout]:
        async with self.environments.ready(folder, environment, progress) as ready:
            suites = ready.shell.plan.suites
            yield PreparedCheckout(
                ready.shell.variables(suites), ready.shell.readable, tuple(credentials.user_files(suites))
            )

    async def run(
        self,
        source: Source,
        commit: str,
        environment: EnvironmentSpec,
        commands: Sequence[str] = (),
        *,
        progress: Progress | None = None,
    ) -> Sequence[CommandResult]:
        return await Runner(self.app, source, environment, progress or (lambda text: None)).run(
            commit, commands=commands
        )

    async def baseline(self, source: Source, base: str, progress: Progress) -> Baseline:
        environment, now = self.environment(source, base), time.time()
        recent = [(key, entry) for key, entry in self._baselines.items() if now - entry[0] < _REMEMBER_S]
        self._baselines = dict(recent[-8:])
        if environment in self._baselines:
            return self._baselines[environment][1]
        baseline = await make_baseline(Runner(self.app, source, environment, progress, base), base)
        self._baselines[environment] = (time.time(), baseline)
        progress(baseline.summary)
        return baseline

    def tests_in(self, path: str, old: str, new: str) -> str | None:
        if paths.protected([path], ()) or ci_files.in_usual_places([path]):
            return None
        if paths.is_test(path) or self.is_test_config(path) or paths.is_build_file(path, self._toolchains):
            return new  # Even if it is empty, as tests/__init__.py is.
        text = with_tests(self._toolchains, path, old, new)
        return None if text == old else text

    async def run_on_base(
        self, source: Source, base: str, texts: Mapping[str, str], progress: Progress
    ) -> AcceptanceRun:
        runner = Runner(self.app, source, self.environment(source, base), progress, base)
        return await acceptance.run_on_base(runner, await self.baseline(source, base, progress), texts)

    async def prove(
        self, request: ProofRequest, progress: Progress, report: Callable[[CheckResult], None]
    ) -> ProofResult:
        checks, findings = [], _Findings()
        async with aclosing(self._checks(request, progress, findings)) as found:
            async for check in found:
                can_be_waived = check.outcome == "failed" and check.name in ASKS_FOR_TESTS
                goes_to_person = can_be_waived and check.name in request.ask_person
                checks.append(replace(check, outcome="person") if goes_to_person else check)
                report(checks[-1])
                if check.outcome == "failed" and not can_be_waived:
                    break
        proof = findings.proof
        return ProofResult(
            checks=tuple(checks),
            tests=outcomes.counts(outcomes.tests_of(proof.results if proof else ()).values()),
            altered_tests=tuple(await proof.tests.altered()) if proof else (),
            unapproved_dependencies=tuple(findings.unapproved),
        )

    async def _checks(
        self, request: ProofRequest, progress: Progress, findings: _Findings
    ) -> AsyncGenerator[CheckResult, None]:
        """Cheapest first."""
        change = await Change.between(request.source.git, request.base, request.head)
        yield await self._diff(change)
        changed_ci_files = await ci_files.among(change.paths, change.git, change.base)
        if protected := sorted({*paths.protected(change.paths, request.protected), *changed_ci_files}):
            yield CheckResult("protected", "person", f"It changes protected paths: {summarise_list(protected)}.")
        if migrations := list(filter(paths.is_migration, change.paths)):
            text = f"It changes database migrations, which a revert does not undo: {summarise_list(migrations)}."
            yield CheckResult("migrations", "person", text)
        commit = await self._combined(change)
        try:
            added = await added_dependencies(self.app, request.source, change, commit)
        except UsageError as error:
            yield CheckResult("setup", "failed", f"The change breaks a manifest. {error}")
            return
        approved = request.approved_dependencies
        if added and "*" not in approved and not set(added) <= set(approved):
            findings.unapproved = added
            names = summarise_list(added)
            text = f"It adds dependencies: {names}. They are installed, and its tests run, once that is approved."
            yield CheckResult("dependencies", "person", text)
            return
        if added:
            yield CheckResult(
                "dependencies", "passed", f"A person approved its new dependencies: {summarise_list(added)}."
            )
        findings.proof = await self._proof(request, change, commit, progress, own_environment=bool(added))
        try:
            if imports := await check_imports(findings.proof.runner, change, commit, self._toolchains):
                yield imports
            async with aclosing(findings.proof.checks()) as checks:
                async for check in checks:
                    yield check
        except BaseUnusable as error:
            if not added:
                raise
            text = "The change cannot be set up with its new dependencies."
            cause = "\n".join(str(error).splitlines()[:-1])  # The last line advises fixing the base.
            yield CheckResult("setup", "failed", text, cause or str(error))

    async def check_merged(
        self, request: ProofRequest, progress: Progress, withheld: Sequence[AcceptanceTests] = ()
    ) -> Sequence[CheckResult]:
        change = await Change.between(request.source.git, request.base, request.head)
        try:
            added = await added_dependencies(self.app, request.source, change, request.head)
        except UsageError as error:
            return [CheckResult("setup", "failed", f"A manifest is broken. {error}")]
        proof = await self._proof(request, change, request.head, progress, own_environment=bool(added))
        await proof.run_tests()
        checks = [check async for check in proof.test_checks(await proof.tests.altered())]
        if not any(check.outcome == "failed" for check in checks):
            for tests in withheld:
                checks += filter(None, [await proof.acceptance_checks(tests).withheld_tests()])
            checks += [await proof.done_command(command) for command in request.done_commands]
        return [*checks, *[await proof.gate(gate) for gate in request.gates]]

    async def _proof(
        self, request: ProofRequest, change: Change, commit: str, progress: Progress, *, own_environment: bool
    ) -> Proof:
        source, base = request.source, request.base
        baseline = await self.baseline(source, base, progress)
        base_runner = Runner(self.app, source, self.environment(source, base), progress, base)
        runner = replace(base_runner, environment=self.environment(source, commit)) if own_environment else base_runner
        return Proof(request, commit, await ChangedTests.of(change, self._toolchains), baseline, base_runner, runner)

    async def _diff(self, change: Change) -> CheckResult:
        if change.tree is None:
            fault = "The change conflicts with its base. Merge the base into it, and resolve the conflict markers."
        elif not change.paths:
            fault = "The change adds nothing to its base."
        elif secret := await change.secret(self.app.redact):
            fault = f"There is a secret in {secret}."
        elif marked := await change.conflict_markers():
            fault = f"Conflict markers are left in {summarise_list(marked)}."
        else:
            return CheckResult("diff", "passed", "The diff is not empty, and holds no secret.")
        return CheckResult("diff", "failed", fault)

    async def _combined(self, change: Change) -> str:
        """A commit with the tree that merging would give. The same change always gives the same commit."""
        if change.fork == change.base or change.tree is None:
            return change.head
        date = await change.git("log", "-1", "--format=%cI", change.head)
        variables = {**IDENTITY, "GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        git = plain_git(self.app, change.git.folder, variables)
        return await git(
            "commit-tree", change.tree, "-p", change.base, "-p", change.head, "-m", "The change on its base"
        )
