"""The checks that prove a commit, merged with its base. They run in fresh sandboxed checkouts, and call no model.

The *harness* is the files that decide how tests run, such as conftest.py or a Makefile. A check's outcome can be
`person`, which needs a person's approval, or `reviewer`, which is pointed out to the reviewing model.
"""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from deile.hookspecs import GateSpec
from deile.internal import one_line
from deile_plugin_verify import config, old_code, outcomes, paths, stability
from deile_plugin_verify.acceptance import AcceptanceChecks
from deile_plugin_verify.changed_code import ChangedCode
from deile_plugin_verify.changed_tests import ChangedTests
from deile_plugin_verify.comparison import Comparison
from deile_plugin_verify.flaky import flaky_on_base
from deile_plugin_verify.noticed import Reverts
from deile_plugin_verify.old_code import Finding, OldCodeRun
from deile_plugin_verify.old_tests import OldTests
from deile_plugin_verify.outcomes import TestKey
from deile_plugin_verify.runs import Overlay, Runner, by_rerun
from deile_plugin_verify.tested_change import TestedChange
from deile_support.text import summarise_list
from deile_support.verification import AcceptanceTests, Baseline, CheckResult, CommandResult, ProofRequest, Rerun

_COMMAND_NOT_FOUND = 127


@dataclass
class Proof:
    """The checks that run the project's code."""

    request: ProofRequest
    commit: str
    """A commit whose files are the result of merging the change into its base."""
    tests: ChangedTests
    baseline: Baseline
    base_runner: Runner
    runner: Runner
    """The same as `base_runner`, unless the change has an environment of its own."""
    results: Sequence[CommandResult] = ()
    repeated: Sequence[Sequence[CommandResult]] = ()
    claim_results: Sequence[CommandResult] = ()
    flaky: set[TestKey] = field(default_factory=set)

    async def checks(self) -> AsyncGenerator[CheckResult, None]:
        """The caller stops at the first failure that makes the rest pointless."""
        request = self.request
        altered_files = await self.tests.altered()
        code = await ChangedCode.of(self.tests.change, self.tests.toolchains)
        await self.run_tests(stability.repeats(self.tests, code) if self.baseline.results else ())
        acceptance = None
        if request.acceptance and self.baseline.results:
            acceptance = self.acceptance_checks(request.acceptance)
        if acceptance and (check := await acceptance.given_tests()):
            yield check
        async for check in self.test_checks(altered_files):
            yield check
        if acceptance and (check := await acceptance.withheld_tests()):
            yield check
        for command in request.done_commands:
            yield await self.done_command(command)
        for gate in request.gates:
            yield await self.gate(gate)
        if not self.baseline.results:
            if request.kind == "bug":
                yield CheckResult("reproduces", "person", "With no test command, the bug cannot be shown.")
            if altered_files:
                text = f"The change alters old tests: {summarise_list(altered_files)}."
                yield CheckResult("old_tests", "reviewer", text)
            return

        commands = [*(self.runner.environment.setup or ()), *(result.command for result in self.baseline.results)]
        harness = await self.tests.harness(commands)
        if harness:
            yield await self._harness(harness)
        change = TestedChange(
            request, self.runner, self.commit, self.tests, code, harness, self._comparison, self.flaky
        )
        if altered_files:
            yield await OldTests(change, altered_files).check()
        async for check in self._test_quality_checks(change):
            yield check

    async def _test_quality_checks(self, change: TestedChange) -> AsyncGenerator[CheckResult, None]:
        """Whether the tests show the bug, pass every time, and notice each changed function."""
        request = self.request
        code = change.code
        ignored = await change.tests_that_run_no_code()
        fails_alone = any(change.failures(results) for results in self.repeated)
        on_old_code = OldCodeRun(change, ignored, run_all=fails_alone)
        finding = Finding("passes")
        if request.kind == "bug" and (check := old_code.check_without_code(change)):
            yield check
        elif request.kind == "bug":
            finding = await on_old_code.find()
            yield old_code.check_bug(finding, change)
        elif self.tests.has_own_tests and self.tests.change.paths.keys() - self.tests.files:
            finding = await on_old_code.find()
            if request.kind != "refactor" or finding.result == "fails":
                yield old_code.check_new_tests(finding)

        if unstable := await stability.check_stable(change, self.repeated, finding.tests):
            yield unstable
            return

        # A change is no refactor, whatever it is called, if a test shows that its behaviour differs.
        behaviour_differs = finding.result == "fails" or bool(request.acceptance and request.acceptance.fail_on_base)
        is_refactor = request.kind == "refactor" and not behaviour_differs
        # With one changed function and nothing else, the run on the old code was that function's revert.
        old_code_was_revert = len(code.parts) == 1 and not (code.other_files or code.parts[0].is_new)
        already_noticed = code.parts if old_code_was_revert and finding.result == "fails" else ()
        repeated = [result for results in self.repeated for result in results]
        for check in await Reverts(change, ignored, is_refactor, repeated).checks(already_noticed):
            yield check

    @property
    def _comparison(self) -> Comparison:
        return Comparison.of(self.baseline.results, self.results)

    @property
    def _claims(self) -> dict[str, str]:
        """Each claim's statement, by its command."""
        suites = {result.suite for result in self.baseline.results}
        return {command: text for text, command in self.request.claims if command not in suites}

    async def run_tests(self, repeats: Sequence[Rerun] = ()) -> None:
        """The project's tests, and then the claims. Those are the implementer's commands, and could edit files."""
        if not (self.baseline.results or self._claims):
            return
        results = await self.runner.run(self.commit, reruns=repeats, commands=list(self._claims))
        self.results = [result for result in results if result.kind != "other" and result.rerun is None]
        self.repeated = by_rerun(results, len(repeats))
        self.claim_results = [result for result in results if result.kind == "other"]

    async def test_checks(self, altered_files: Sequence[str]) -> AsyncGenerator[CheckResult, None]:
        """Judges what `run_tests` found."""
        comparison = self._comparison
        failure = comparison.command_failure()
        if not failure:
            await self._find_flaky(comparison, altered_files)
            failure = comparison.test_failure(self.flaky) or comparison.incomplete_fix()
        if not (failure or altered_files):  # If test files were altered, `OldTests` looks for missing tests.
            failure = comparison.missing_failure(self.flaky)
        if failure:
            yield CheckResult("verify", "failed", failure.text, failure.output)
            return
        for result in self.results:
            yield _passed(result)
        reports_every_test = self.results and all(result.tests is not None for result in self.results)
        if reports_every_test and not outcomes.passing(comparison.after):
            yield CheckResult("verify", "person", "No test passed, so nothing is proven.")
        if fixed := outcomes.names(comparison.fixed):
            text = f"These failed on the base, and pass now: {summarise_list(fixed)}."
            yield CheckResult("fixed", "passed", text, names=outcomes.first_names(fixed))
        if not_blamed := self._not_blamed(comparison):
            yield not_blamed
        if not_run := self._not_run(comparison):
            yield not_run
        skipped = [test for test in comparison.new.values() if test.outcome == "skipped"]
        if skipped:
            names = summarise_list([test.name for test in skipped])
            text = f"The change's own tests are skipped, so they prove nothing: {names}."
            yield CheckResult("skipped", "person", text, outcomes.failure_output(skipped))
        for result in self.claim_results:
            yield _claim(self._claims[result.command], result)

    async def _find_flaky(self, comparison: Comparison, altered_files: Sequence[str]) -> None:
        passed_before = outcomes.passing(comparison.before)
        if comparison.broken.keys() - passed_before.keys():
            return  # A new test fails, so the change fails whatever the old ones do.
        suspects = {key: passed_before[key] for key in comparison.broken}
        suspects |= {} if altered_files else comparison.missing
        if suspects:
            base = self.request.base
            self.flaky = await flaky_on_base(self.base_runner, base, self.runner, self.commit, suspects)

    def _not_run(self, comparison: Comparison) -> CheckResult | None:
        """New files of tests that the project's commands do not find. Only a runner that names files can show this."""
        reported = {test.file for test in comparison.after.values()}
        suffixes = {PurePosixPath(path).suffix for path in reported}
        added = [
            path for path in self.tests.files if self.tests.change.paths[path] == "A" and paths.defines_tests(path)
        ]
        not_run = [path for path in added if path not in reported and PurePosixPath(path).suffix in suffixes - {""}]
        runner_omits_file_names = "" in reported
        if runner_omits_file_names or not not_run:
            return None
        commands = " and ".join(map(outcomes.quoted, self.results))
        text = f"{commands} does not run {summarise_list(not_run)}. Put new tests where that command finds them."
        return CheckResult("not_run", "reviewer" if comparison.new else "failed", text)

    def _not_blamed(self, comparison: Comparison) -> CheckResult | None:
        sentences = []
        if comparison.still_failing:
            names = summarise_list(outcomes.names(comparison.still_failing))
            sentences.append(f"Not blamed, because they fail on the base too: {names}.")
        if self.flaky:
            sentences.append(
                f"Not blamed, because they are flaky on the base: {summarise_list(outcomes.names(sorted(self.flaky)))}."
            )
        listed = outcomes.first_names(outcomes.names([*comparison.still_failing, *sorted(self.flaky)]))
        return CheckResult("baseline", "passed", " ".join(sentences), names=listed) if sentences else None

    async def gate(self, gate: GateSpec) -> CheckResult:
        harness = await self.tests.harness([gate.command], arguments=False)
        return await self._command_check("gate", f"Gate {gate.name}", gate.command, harness)

    def acceptance_checks(self, tests: AcceptanceTests) -> AcceptanceChecks:
        return AcceptanceChecks(tests, self.runner, self.commit, self.tests, self._comparison)

    async def done_command(self, command: str) -> CheckResult:
        """The issue may ask for the very script that it names, so one that the change adds is used."""
        harness = await self.tests.harness([command], arguments=False)
        modified = [path for path in harness if self.tests.change.paths[path] != "A"]
        return await self._command_check("done", "The issue's condition of done", command, modified)

    async def _command_check(self, name: str, subject: str, command: str, harness: Sequence[str]) -> CheckResult:
        async def failure(runner: Runner, commit: str, overlay: Overlay | None = None) -> CommandResult | None:
            results = await runner.run(commit, overlay=overlay, tests=False, commands=[command])
            return next(filter(outcomes.went_wrong, results), None)

        base = self.request.base
        if failed := await failure(self.runner, self.commit):
            if name == "done" and failed.code == _COMMAND_NOT_FOUND:  # The issue may have meant the name of a CI job.
                text = f"{subject} cannot be checked: `{one_line(command, 200)}` uses a command that was not found."
                return CheckResult(name, "person", text, failed.output)
            fails_on_base = name == "gate" and await failure(self.base_runner, base)
            also = ", and it fails on the base too" if fails_on_base else ""
            text = f"{subject}: {outcomes.describe_failure(failed)}{also}."
            if name == "done":
                text += " If that command is not meant as a condition, a person can edit the issue."
            return CheckResult(name, "failed", text, failed.output)
        if harness and (failed := await failure(self.runner, self.commit, Overlay(base, harness))):
            return _needs_own_harness(harness, f"{outcomes.describe_failure(failed)}.", failed.output, subject)
        return CheckResult(name, "passed", f"{subject}: `{one_line(command, 200)}` passes.")

    async def _harness(self, harness: list[str]) -> CheckResult:
        results = await self.runner.run(self.commit, overlay=Overlay(self.request.base, harness))
        comparison = Comparison.of(self.baseline.results, results)
        # The change's own tests may need its new fixtures. They must not fail in their body, though.
        own_files = self.tests.runnable_files
        cannot_load = {
            key for key, test in comparison.broken.items() if test.outcome == "error" and test.file in own_files
        }
        if failure := comparison.command_failure() or comparison.test_failure(self.flaky | cannot_load):
            return _needs_own_harness(harness, failure.text, failure.output)
        subject = "The old tests pass" if cannot_load else "The tests pass"
        return CheckResult("harness", "passed", f"{subject} without the changes to {summarise_list(harness)}.")


def _passed(result: CommandResult) -> CheckResult:
    command = outcomes.quoted(result)
    if result.tests is None:
        return CheckResult(
            "verify", "passed", f"{command} passes. It reports only an exit code, and no per-test results."
        )
    text = f"{command}: {outcomes.describe_counts(result.tests)}."
    if result.code != 0 and result.stops_early:
        advice = f"Give {config.VERIFY.key} one command for each test runner, and let each continue after a failure."
        return CheckResult("verify", "person", f"{text} It may have stopped at a failure and left tests out. {advice}")
    if result.code != 0 and not outcomes.failing(outcomes.tests_of([result])):
        return CheckResult("verify", "reviewer", f"{text} It exits {result.code}, as on the base.", result.output)
    return CheckResult("verify", "passed", text)


def _claim(statement: str, result: CommandResult) -> CheckResult:
    subject = f'The claim "{one_line(statement)}"'
    if outcomes.went_wrong(result):
        text = f"{subject} is false: {outcomes.describe_failure(result)}."
        return CheckResult("claim", "failed", text, result.output)
    return CheckResult("claim", "passed", f"{subject} has a command that passes: {outcomes.quoted(result)}.")


def _needs_own_harness(harness: Sequence[str], failure: str, output: str, subject: str = "The change") -> CheckResult:
    text = f"{subject} passes only with its own {summarise_list(harness)}. With the base's: {failure}"
    return CheckResult("harness", "person", text, output)
