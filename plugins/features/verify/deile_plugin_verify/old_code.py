"""Running the change's tests on the old code, to see whether they depend on the change."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from deile_plugin_verify import outcomes
from deile_plugin_verify.changed_tests import ChangedTests
from deile_plugin_verify.comparison import Comparison
from deile_plugin_verify.outcomes import TestKey
from deile_plugin_verify.runs import Overlay, Runner
from deile_support.text import summarise_list
from deile_support.verification import CheckResult, CommandResult


@dataclass(frozen=True)
class Finding:
    result: Literal["fails", "cannot_load", "passes"]
    tests: Sequence[TestKey] = ()
    """Those that fail on the old code and pass on the new. Empty for a command that reports no per-test results."""
    output: str = ""


@dataclass(frozen=True)
class OldCodeRun:
    runner: Runner
    commit: str
    tests: ChangedTests
    harness: Sequence[str]
    base_vs_change: Comparison
    flaky: Collection[TestKey]

    @property
    def _changed_test_files(self) -> list[str]:
        git_status = self.tests.change.paths
        return [path for path in self.tests.files if path not in self.harness and git_status[path] != "D"]

    @property
    def _has_own_tests(self) -> bool:
        return bool(self._changed_test_files or self.tests.embedded)

    async def reproduces_bug(self) -> CheckResult:
        finding = await self._find()
        if finding.result == "fails":
            if finding.tests:
                shown = (
                    f"on the old code these fail, and now they pass: {summarise_list(outcomes.names(finding.tests))}"
                )
            else:
                shown = "with the change's tests the old code fails" if self._has_own_tests else "the old code fails"
            return CheckResult("reproduces", "passed", f"The bug is real: {shown}.")
        if finding.result == "cannot_load":
            text = "The change's tests cannot be loaded or run on the old code, so they do not show the bug."
            return CheckResult("reproduces", "person", text, finding.output)
        if self._has_own_tests:
            text = "The change's tests pass on the old code too, so they do not show the bug."
            return CheckResult("reproduces", "failed", text)
        return CheckResult("reproduces", "person", "No test fails on the old code, so the fix is not proven.")

    async def tests_fail_without_change(self) -> CheckResult | None:
        """For anything but a bug, tests that pass anyway are only flagged: the issue may just ask for tests."""
        changes_other_files = bool(self.tests.change.paths.keys() - self.tests.files)
        if not (self._has_own_tests and changes_other_files):
            return None
        finding = await self._find()
        if finding.result == "passes":
            text = "The change's tests pass on the old code too, so they would not notice if it were reverted."
            return CheckResult("new_tests", "reviewer", text)
        names = f": {summarise_list(outcomes.names(finding.tests))}" if finding.tests else ""
        return CheckResult("new_tests", "passed", f"The change's tests fail without it{names}.")

    async def _find(self) -> Finding:
        fixed = outcomes.failing(self.base_vs_change.before).keys() & outcomes.passing(self.base_vs_change.after).keys()
        own = {*self._changed_test_files, *self.tests.embedded}
        files_with_tests = {test.file for test in self.base_vs_change.after.values()}
        # Run only the changed test files, unless one is a helper or the change fixes an old failure. Empty means all.
        only = sorted(own) if own <= files_with_tests and not fixed else []
        finding = await self._run(only)
        if finding.result == "passes" and self.harness and self._has_own_tests:
            # The change may register its new test in a build file, as CMake needs.
            with_harness = await self._run(only, keep=self.harness)
            finding = with_harness if with_harness.tests else finding
        only_old_tests_failed = finding.tests and self.base_vs_change.new.keys().isdisjoint(finding.tests)
        if only_old_tests_failed:
            return await self._confirm(finding)
        return finding

    async def _confirm(self, finding: Finding) -> Finding:
        """An old test may be flaky. Rerun it on the old code and, if it failed in the baseline, on the new code."""
        only = outcomes.files_of(self.base_vs_change.after[key] for key in finding.tests)
        again = await self._run(only)
        confirmed = [key for key in finding.tests if key in again.tests]
        failed_on_base = outcomes.failing(self.base_vs_change.before)
        if any(key in failed_on_base for key in confirmed):
            passed = outcomes.passing(outcomes.tests_of(await self.runner.run(self.commit, only=only)))
            confirmed = [key for key in confirmed if key in passed]
        return Finding("fails", confirmed) if confirmed else Finding("passes")

    async def _run(self, only: Sequence[str], keep: Sequence[str] = ()) -> Finding:
        change = self.tests.change
        kept = {*self._changed_test_files, *keep}
        embedded = {path: tests.old_code_new_tests for path, tests in self.tests.embedded.items()}
        overlay = Overlay(change.base, [path for path in change.paths if path not in kept], embedded)
        self.runner.progress("Running the change's tests on the old code")
        return self._judge(await self.runner.run(self.commit, overlay=overlay, only=only))

    def _judge(self, results: Sequence[CommandResult]) -> Finding:
        on_old_code = outcomes.tests_of(results)
        passing_now = outcomes.passing(self.base_vs_change.after).keys() - set(self.flaky)
        shown = [key for key, test in on_old_code.items() if test.outcome == "failed" and key in passing_now]
        if shown:
            return Finding("fails", shown)
        reported = {result.suite for result in self.base_vs_change.results if result.tests is not None}
        for result in results:
            # A timeout on the old code counts as the bug. Without a report, only the exit code can show it.
            timed_out = result.code is None and result.kind == "test"
            if timed_out or (result.kind == "test" and result.suite not in reported and result.code != 0):
                return Finding("fails")
        unrelated = self.base_vs_change.still_failing
        errors = [test for key, test in on_old_code.items() if test.outcome == "error" and key not in unrelated]
        if errors:
            return Finding("cannot_load", output=outcomes.failure_output(errors))
        for result in results:
            if result.kind == "build" or (result.problem and result.code != 0):
                return Finding("cannot_load", output=result.output)
        return Finding("passes")
