"""Running the change's tests on the old code, to see whether they depend on the change."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from deile_plugin_verify import outcomes, paths
from deile_plugin_verify.outcomes import TestKey
from deile_plugin_verify.paths import is_build_file
from deile_plugin_verify.runs import Overlay
from deile_plugin_verify.tested_change import TestedChange
from deile_support.text import summarise_list
from deile_support.verification import CheckResult, CommandResult

_MIN_TITLE_LENGTH = 12


@dataclass(frozen=True)
class Finding:
    result: Literal["fails", "missing_name", "passes"]
    """`missing_name` means that the tests fail only because they use something that the old code lacks."""
    tests: Sequence[TestKey] = ()
    """Those that fail on the old code and pass on the new."""
    output: str = ""
    all_pass: bool = False
    """Whether every test in the change's test files is reported to pass."""


@dataclass(frozen=True)
class OldCodeRun:
    change: TestedChange
    ignored: Collection[TestKey]
    """Tests whose failure shows nothing."""
    run_all: bool
    """Whether the change's tests need the others to run too."""

    async def find(self) -> Finding:
        change = self.change
        only = self._files_to_run()
        finding = await self._run(only)
        is_inconclusive = finding.result != "fails" and not finding.all_pass
        tests = change.tests
        keep = [*change.harness, *(path for path in tests.change.paths if is_build_file(path, tests.toolchains))]
        if is_inconclusive and keep and tests.has_own_tests:
            # The new test may need a new fixture, or its line in a build file.
            with_harness = await self._run(only, keep=keep)
            finding = with_harness if with_harness.tests else finding
        if finding.result == "missing_name" and change.request.kind == "bug":
            return await self._run_with_new_names(only) or finding
        named_tests = outcomes.named(finding.tests)
        only_old_tests = bool(named_tests) and change.comparison.new.keys().isdisjoint(named_tests)
        if finding.result == "fails" and only_old_tests:
            return await self._confirm(named_tests)
        return finding

    def _files_to_run(self) -> list[str]:
        """The changed test files, unless one is a helper or the change fixes an old failure. Empty means all."""
        comparison = self.change.comparison
        fixes_old_failure = any(key in self.change.passing for key in outcomes.failing(comparison.before))
        own = {*self._changed_test_files, *self.change.tests.embedded}
        files_with_tests = {test.file for test in comparison.after.values()}
        return sorted(own) if own <= files_with_tests and not (fixes_old_failure or self.run_all) else []

    @property
    def _changed_test_files(self) -> list[str]:
        tests = self.change.tests
        return [path for path in tests.files if path not in self.change.harness and tests.change.paths[path] != "D"]

    async def _run(self, only: Sequence[str], keep: Sequence[str] = ()) -> Finding:
        change = self.change
        diff = change.tests.change
        kept = {*self._changed_test_files, *keep}
        embedded = {path: tests.old_code_new_tests for path, tests in change.tests.embedded.items()}
        overlay = Overlay(diff.base, [path for path in diff.paths if path not in kept], embedded)
        change.runner.progress("Running the change's tests on the old code")
        return self._judge(await change.runner.run(change.commit, overlay=overlay, only=only))

    def _judge(self, results: Sequence[CommandResult]) -> Finding:
        tests = outcomes.tests_of(results)
        outputs = outcomes.outputs(results)
        failures = self._relevant_failures(results)
        in_body = [key for key in failures if not self._mentions_new_name(outputs[key])]
        if in_body or any(result.code is None and result.kind == "test" for result in results):  # The bug is a hang.
            return Finding("fails", in_body)
        if failures:
            return Finding("missing_name", failures, outputs[failures[0]])
        unrelated = self.change.comparison.still_failing
        errors = [test for key, test in tests.items() if test.outcome == "error" and key not in unrelated]
        for result in results:
            if outcomes.did_not_load(result, unrelated):
                return Finding("missing_name", output=outcomes.failure_output(errors) or result.output)
        comparison, own_files = self.change.comparison, self.change.tests.runnable_files
        own = {key for key, test in comparison.after.items() if test.file in own_files or key in comparison.new}
        return Finding("passes", all_pass=bool(own) and own <= outcomes.passing(tests).keys())

    def _relevant_failures(self, results: Sequence[CommandResult]) -> list[TestKey]:
        """The failing tests that count as evidence for the change.

        A test that already failed on the base is about something else, unless the issue names it.
        """
        already_failing = outcomes.failing(self.change.comparison.before)
        return [
            key
            for key in sorted(self.change.failures(results))
            if key not in self.ignored and (key not in already_failing or self._issue_names(key))
        ]

    def _issue_names(self, key: TestKey) -> bool:
        issue = self.change.request.issue
        test = self.change.comparison.after[key]
        title = re.split(r"::| > ", test.name.partition("[")[0])[-1]
        words = [word for word in re.findall(r"\w+", title) if re.match(r"test\w", word, re.IGNORECASE)]
        names = [*words[-1:], test.file, title if len(title) >= _MIN_TITLE_LENGTH else ""]
        return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", issue) for name in names if name)

    def _mentions_new_name(self, output: str) -> bool:
        used_by_tests = self.change.code.new_names.intersection(re.findall(r"\w+", self.change.tests.added_text))
        return not used_by_tests.isdisjoint(re.findall(r"\w+", output))

    async def _run_with_new_names(self, only: Sequence[str]) -> Finding | None:
        """The old behaviour with no name missing: new functions stay, and changed ones get their old bodies back."""
        change = self.change
        edits = [edit for part in change.code.parts if not part.is_new for edit in part.undo]
        if not edits:
            return None
        [results] = await change.runner.rerun(change.commit, [change.rerun(only, edits)])
        failures = self._relevant_failures(results)
        return Finding("fails", failures) if failures else None

    async def _confirm(self, tests: Sequence[TestKey]) -> Finding:
        """An old test may be flaky. Rerun it on the old code and, if it failed in the baseline, on the new code."""
        change = self.change
        only = outcomes.files_of(change.comparison.after[key] for key in tests)
        again = await self._run(only)
        if again.result != "fails" and change.harness:
            again = await self._run(only, keep=change.harness)
        confirmed = [key for key in tests if key in again.tests]
        if any(key in outcomes.failing(change.comparison.before) for key in confirmed):
            passed = outcomes.passing(outcomes.tests_of(await change.runner.run(change.commit, only=only)))
            confirmed = [key for key in confirmed if key in passed]
        return replace(again, result="fails", tests=confirmed) if confirmed else Finding("passes")


def check_without_code(change: TestedChange) -> CheckResult | None:
    """The verdict on a bug fix that changes no code, unless its tests must decide."""
    if not change.code.is_empty:
        return None
    tests = change.tests
    if not tests.has_own_tests:
        text = "The change touches only documentation, comments, types or layout, so no test can show the bug."
        return CheckResult("reproduces", "reviewer", text)
    acceptance = change.request.acceptance
    changes_documentation = tests.embedded or any(map(paths.is_documentation, tests.change.paths))
    if changes_documentation or (acceptance and acceptance.fail_on_base):
        return None
    return CheckResult("reproduces", "failed", "The change alters no code, so its tests do not show the bug.")


def check_bug(finding: Finding, change: TestedChange) -> CheckResult:
    if finding.result == "fails":
        return _fails_before("reproduces", finding)
    advice = "Add a test that calls the existing code, and fails because of what that code does."
    if finding.result == "missing_name":
        text = "The change's tests fail on the old code only because a name is missing or they cannot be loaded"
    elif change.tests.has_own_tests:
        text = "The change's tests pass on the old code too, or never run the changed code"
    else:
        text = "No new or changed test, and no test that the issue names, fails on the old code"
        return CheckResult("reproduces", "failed", f"{text}, so the fix is not proven. {advice}")
    return CheckResult("reproduces", "failed", f"{text}, so they do not show the bug. {advice}", finding.output)


def check_new_tests(finding: Finding) -> CheckResult:
    """The result of the `new_tests` check, for a change that is not a bug fix.

    Tests that also pass on the old code are only flagged for the reviewer, since the issue may just ask for tests.
    """
    if finding.result == "passes":
        text = "The change's tests pass on the old code too, so they would not notice if it were reverted."
        return CheckResult("new_tests", "reviewer", text)
    if finding.result == "missing_name" and not finding.tests:
        return CheckResult("new_tests", "passed", "The change's tests cannot be loaded without it.")
    return _fails_before("new_tests", finding)


def _fails_before(check: str, finding: Finding) -> CheckResult:
    names = outcomes.names(outcomes.named(finding.tests))
    if not names:
        return CheckResult(check, "passed", "With the change's tests the old code fails, and the new code passes.")
    text = f"These tests fail on the old code, and pass on the new: {summarise_list(names)}."
    return CheckResult(check, "passed", text, names=outcomes.first_names(names))
