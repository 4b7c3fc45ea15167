"""The checks that prove a commit, merged with its base. They run in fresh sandboxed checkouts, and call no model.

The *harness* is the files that decide how tests run, such as conftest.py or a Makefile. A check's outcome can be
`person`, which needs a person's approval, or `reviewer`, which is pointed out to the reviewing model.
"""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from deile.hookspecs import GateSpec
from deile.internal import one_line
from deile_plugin_verify import config, outcomes, paths
from deile_plugin_verify.changed_tests import ChangedTests
from deile_plugin_verify.comparison import Comparison
from deile_plugin_verify.corrections import only_corrects
from deile_plugin_verify.flaky import flaky_on_base
from deile_plugin_verify.old_code import OldCodeRun
from deile_plugin_verify.outcomes import TestKey
from deile_plugin_verify.runs import Overlay, Runner
from deile_support.text import summarise_list
from deile_support.verification import Baseline, CheckResult, CommandResult, ProofRequest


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
    flaky: set[TestKey] = field(default_factory=set)

    async def checks(self) -> AsyncGenerator[CheckResult, None]:
        """The caller stops at the first that fails."""
        altered_files = await self.tests.altered()
        async for check in self.test_checks(altered_files):
            yield check
        for gate in self.request.gates:
            yield await self.gate(gate)
        if not self.baseline.results:
            if self.request.kind == "bug":
                yield CheckResult("reproduces", "person", "With no test command, the bug cannot be shown.")
            if altered_files:
                yield CheckResult(
                    "old_tests", "reviewer", f"The change alters old tests: {summarise_list(altered_files)}."
                )
            return
        commands = [*(self.runner.environment.setup or ()), *(result.command for result in self.baseline.results)]
        harness = await self.tests.harness(commands)
        if harness:
            yield await self._harness(harness)
        comparison = Comparison.of(self.baseline.results, self.results)
        old_code = OldCodeRun(self.runner, self.commit, self.tests, harness, comparison, self.flaky)
        if self.request.kind == "bug":
            yield await old_code.reproduces_bug()
        elif self.request.kind != "refactor":
            new_tests_check = await old_code.tests_fail_without_change()
            if new_tests_check:
                yield new_tests_check
        if altered_files:
            yield await self._old_tests(harness, altered_files, old_code)

    async def test_checks(self, altered_files: Sequence[str]) -> AsyncGenerator[CheckResult, None]:
        """The project's tests, and then the claims. Those are the implementer's commands, and could edit files."""
        suites = {result.suite for result in self.baseline.results}
        claims = {command: text for text, command in self.request.claims if command not in suites}
        if not (suites or claims):
            return
        results = await self.runner.run(self.commit, commands=list(claims))
        self.results = [result for result in results if result.kind != "other"]
        claim_results = [result for result in results if result.kind == "other"]
        comparison = Comparison.of(self.baseline.results, self.results)
        failure = comparison.command_failure()
        if not failure:
            await self._find_flaky(comparison, altered_files)
            failure = comparison.test_failure(self.flaky) or comparison.incomplete_fix()
        if not (failure or altered_files):  # If test files were altered, `_old_tests` looks for missing tests.
            failure = comparison.missing_failure(self.flaky)
        if failure:
            yield CheckResult("verify", "failed", failure.text, failure.output)
            return
        for result in self.results:
            yield _passed(result)
        if (
            self.results
            and all(result.tests is not None for result in self.results)
            and not outcomes.passing(comparison.after)
        ):
            yield CheckResult("verify", "person", "No test passed, so nothing is proven.")
        if not_blamed := self._not_blamed(comparison):
            yield not_blamed
        if not_run := self._not_run(comparison):
            yield not_run
        skipped = [test for test in comparison.new.values() if test.outcome == "skipped"]
        if skipped:
            names = summarise_list([test.name for test in skipped])
            text = f"The change's own tests are skipped, so they prove nothing: {names}."
            yield CheckResult("skipped", "person", text, outcomes.failure_output(skipped))
        for result in claim_results:
            yield _claim(claims[result.command], result)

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
        return CheckResult("baseline", "passed", " ".join(sentences)) if sentences else None

    async def gate(self, gate: GateSpec) -> CheckResult:
        async def failure(runner: Runner, commit: str, overlay: Overlay | None = None) -> CommandResult | None:
            results = await runner.run(commit, overlay=overlay, tests=False, commands=[gate.command])
            return next(filter(outcomes.went_wrong, results), None)

        base = self.request.base
        if failed := await failure(self.runner, self.commit):
            also = ", and it fails on the base too" if await failure(self.base_runner, base) else ""
            text = f"Gate {gate.name}: {outcomes.describe_failure(failed)}{also}."
            return CheckResult("gate", "failed", text, failed.output)
        harness = await self.tests.harness([gate.command], arguments=False)
        if harness and (failed := await failure(self.runner, self.commit, Overlay(base, harness))):
            return _needs_own_harness(harness, f"{outcomes.describe_failure(failed)}.", failed.output)
        return CheckResult("gate", "passed", f"Gate {gate.name}: `{one_line(gate.command, 200)}` passes.")

    async def _harness(self, harness: list[str]) -> CheckResult:
        results = await self.runner.run(self.commit, overlay=Overlay(self.request.base, harness))
        comparison = Comparison.of(self.baseline.results, results)
        if failure := comparison.command_failure() or comparison.test_failure(self.flaky):
            return _needs_own_harness(harness, failure.text, failure.output)
        return CheckResult("harness", "passed", f"It passes without its changes to {summarise_list(harness)}.")

    async def _old_tests(self, harness: list[str], altered_files: list[str], old_code: OldCodeRun) -> CheckResult:
        base_vs_change = old_code.base_vs_change
        embedded = {path: tests.new_code_old_tests for path, tests in self.tests.embedded.items()}
        # With the base's harness too, or a weakened test and a weakened runner would each cover for the other.
        overlay = Overlay(self.request.base, [*self.tests.files, *harness], embedded)
        missing = {key: test for key, test in base_vs_change.missing.items() if key not in self.flaky}
        files_with_tests = {test.file for test in base_vs_change.before.values()}
        can_run_subset = (
            not harness and set(altered_files) <= files_with_tests and all(test.file for test in missing.values())
        )
        only = sorted({*altered_files, *(test.file for test in missing.values())}) if can_run_subset else []
        comparison = Comparison.of(
            self.baseline.results, await self.runner.run(self.commit, overlay=overlay, only=only), only
        )
        if only and comparison.failure(self.flaky):  # They may depend on tests that were left out.
            comparison = Comparison.of(self.baseline.results, await self.runner.run(self.commit, overlay=overlay))
        if failure := comparison.command_failure() or comparison.test_failure(self.flaky):
            if not comparison.command_failure() and await only_corrects(old_code, altered_files, comparison):
                names = summarise_list(outcomes.names(key for key in comparison.broken if key not in self.flaky))
                text = (
                    f"The change corrects values that old tests expect, and the old code fails the new ones: {names}."
                )
                return CheckResult("old_tests", "reviewer", text, failure.output)
            text = f"The old tests fail on the new code, and the change alters them: {summarise_list(altered_files)}."
            return CheckResult("old_tests", "person", text, failure.output)
        if failure := comparison.missing_failure(self.flaky):
            # A test inside a source file cannot always be put back: what it tests may be gone.
            whole_files = all(path in self.tests.files for path in altered_files)
            return CheckResult("old_tests", "failed" if whole_files else "person", failure.text, failure.output)
        if missing or await self.tests.weakens(altered_files):
            how = f"removes, rewrites or skips some in {summarise_list(altered_files)}"
            return CheckResult("old_tests", "reviewer", f"The old tests pass on the new code, but the change {how}.")
        return CheckResult(
            "old_tests",
            "passed",
            f"The old tests pass on the new code. The change only adds to {summarise_list(altered_files)}.",
        )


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


def _needs_own_harness(harness: Sequence[str], failure: str, output: str) -> CheckResult:
    text = f"It passes only with its own {summarise_list(harness)}. With the base's: {failure}"
    return CheckResult("harness", "person", text, output)
