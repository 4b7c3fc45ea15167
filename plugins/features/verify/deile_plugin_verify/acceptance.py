"""Running acceptance tests as their author wrote them: on the base before the work, and on the change after it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from deile.api import TestResult
from deile_plugin_verify import outcomes, paths
from deile_plugin_verify.changed_code import MAX_FILE_BYTES
from deile_plugin_verify.changed_tests import ChangedTests
from deile_plugin_verify.comparison import Comparison
from deile_plugin_verify.git import read_blobs
from deile_plugin_verify.outcomes import Tests
from deile_plugin_verify.runs import Overlay, Runner
from deile_plugin_verify.syntax.languages import is_source
from deile_support.text import summarise_list
from deile_support.verification import AcceptanceRun, AcceptanceTests, Baseline, CheckResult, CommandResult


async def run_on_base(runner: Runner, baseline: Baseline, texts: Mapping[str, str]) -> AcceptanceRun:
    base = runner.base
    existing = await read_blobs(runner.source.git, base, list(texts), MAX_FILE_BYTES)
    only = _files_to_run(texts) if existing.keys() <= _files_with_tests(baseline) else []
    overlay = Overlay(base, (), texts)
    comparison = Comparison.of(baseline.results, await runner.run(base, overlay=overlay, only=only))
    reports_every_test = all(result.tests is not None for result in comparison.results)
    found_tests = bool(comparison.new or comparison.broken)
    if only and reports_every_test and not found_tests:
        # The files may be helpers of other tests, so run the whole suite.
        comparison = Comparison.of(baseline.results, await runner.run(base, overlay=overlay))
    own = comparison.new | comparison.broken
    failing = [test.name for test in comparison.broken.values()]
    if not failing and comparison.command_failure():
        failing = [result.command for result in comparison.results if outcomes.went_wrong(result)]
    cannot_load = [test for test in comparison.broken.values() if test.outcome == "error"]
    reported_files = {test.file for test in comparison.after.values()}
    names_files = bool(reported_files) and not cannot_load and all(map(is_source, reported_files))
    lost = [test for test in comparison.missing.values() if test.file in texts] if names_files else []
    return AcceptanceRun(
        files_without_tests=tuple(path for path in texts if names_files and path not in reported_files),
        lost=tuple(test.name for test in lost),
        files_with_lost_tests=tuple({test.file: None for test in lost}),
        load_error=outcomes.failure_output(cannot_load) if len(cannot_load) == len(failing) > 0 else "",
        names=tuple(test.name for test in own.values() if test.outcome in ("passed", "failed")),
        failing=tuple(failing),
        were_run=bool(own or failing or existing or not reports_every_test),
    )


@dataclass(frozen=True)
class AcceptanceChecks:
    acceptance: AcceptanceTests
    runner: Runner
    commit: str
    tests: ChangedTests
    full_run: Comparison

    async def given_tests(self) -> CheckResult | None:
        """The tests that the implementer was given must pass as written, and must still be part of the change."""
        files = self.acceptance.files
        if not files:
            return None
        altered = await self._altered(files)
        if self.acceptance.overruled and any(result.tests is None for result in self.full_run.results):
            altered = {}  # With only an exit code, the overruled test cannot be told from the rest of its file.
        comparison = await self._run(altered, files) if altered else self.full_run
        own = self._own_tests(comparison, files)
        if failure := self._failure("acceptance", own, comparison if altered else None):
            return failure
        passing_in_change = outcomes.passing(self.full_run.after)
        dropped = outcomes.names(key for key in outcomes.passing(own) if key not in passing_in_change)
        if not (own or self.acceptance.overruled):
            dropped += [path for path in altered if path not in self.tests.change.paths]
        if dropped:
            text = f"The change removes, skips or breaks acceptance tests: {summarise_list(dropped)}. Put them back."
            return CheckResult("acceptance", "failed", text)
        if not own and self.full_run.command_failure():
            return None  # The next check reports that.
        if not own:
            text = "The test command passes with the acceptance tests as written. It does not name them."
            return self._success("acceptance", text.removesuffix("."), own)
        return self._success("acceptance", "The acceptance tests pass as written", own)

    async def withheld_tests(self) -> CheckResult | None:
        withheld = self.acceptance.withheld
        files = {**self.acceptance.files, **withheld}
        comparison = await self._run(await self._altered(files), files) if withheld else self.full_run
        own = self._own_tests(comparison, files)
        name = "withheld" if withheld else "acceptance"
        if failure := self._failure(name, own, comparison if withheld else None):
            return failure
        passed = {test.name for test in outcomes.passing(comparison.after).values()}
        if not_run := [test for test in self.acceptance.names if not (test in passed or self._is_overruled(test))]:
            return CheckResult(name, "failed", f"These acceptance tests did not run: {summarise_list(not_run)}.")
        if not withheld:
            return None
        further = {key: test for key, test in own.items() if key not in self.full_run.after}
        if not further and any(result.tests is None for result in comparison.results):
            text = "The test command passes with the withheld files in place. It does not report which tests it ran."
            return CheckResult(name, "passed", text)
        if not further:
            return CheckResult(name, "reviewer", "The withheld files have no test that the test command runs.")
        return self._success(name, "Further examples, which the implementer was not given, pass", further)

    async def _altered(self, files: Mapping[str, str]) -> dict[str, str]:
        """Each file that the change does not have as it was written, with the text that puts its tests back."""
        change = self.tests.change
        current = await read_blobs(change.git, self.commit, list(files), MAX_FILE_BYTES)
        altered = {}
        for path, written in files.items():
            text = current.get(path, b"").decode(errors="replace")
            restored = written if paths.is_test(path) else self.tests.with_tests(path, text, written)
            if restored is not None and restored != text:
                altered[path] = restored
        return altered

    async def _run(self, texts: Mapping[str, str], files: Mapping[str, str]) -> Comparison:
        """Runs the acceptance tests on the commit, and compares the results with the baseline.

        The change's edits to files such as conftest.py are left out, since they could decide the outcome.
        """
        tests = self.tests
        harness = [path for path in tests.files if paths.is_test_config(path, tests.toolchains) and path not in files]
        self.runner.progress("Running the acceptance tests as they were written")
        overlay = Overlay(tests.change.base, harness, texts)
        results = await self.runner.run(self.commit, overlay=overlay, only=_files_to_run(files))
        comparison = Comparison.of(self.full_run.baseline, results)
        reported = {test.name for test in comparison.after.values()}
        withholds_some = files.keys() < {**self.acceptance.files, **self.acceptance.withheld}.keys()
        if _files_to_run(files) and not (withholds_some or reported >= set(self.acceptance.names)):
            comparison = Comparison.of(self.full_run.baseline, await self.runner.run(self.commit, overlay=overlay))
        return comparison

    def _own_tests(self, comparison: Comparison, files: Mapping[str, str]) -> Tests:
        """Old tests in the same files are not among them: the change may rightly have corrected those."""
        names = set(self.acceptance.names)

        def is_own(key: outcomes.TestKey, test: TestResult) -> bool:
            is_new_here = comparison is not self.full_run and key not in self.full_run.after
            return test.name in names or (key not in comparison.before and (test.file in files or is_new_here))

        own = {key: test for key, test in comparison.after.items() if is_own(key, test)}
        return {key: test for key, test in own.items() if not self._is_overruled(test.name)}

    def _is_overruled(self, test: str) -> bool:
        return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", test) for name in self.acceptance.overruled)

    def _failure(self, check: str, own: Tests, comparison: Comparison | None) -> CheckResult | None:
        subject = "acceptance tests" if check == "acceptance" else "further examples from the issue"
        if failing := outcomes.failing(own):
            names = outcomes.names(failing)
            text = f"The change fails {subject}: {summarise_list(names)}."
            output = outcomes.failure_output(list(failing.values()))
            return CheckResult(check, "failed", text, output, outcomes.first_names(names))
        broken = _broken_command(comparison.results) if comparison else None
        if broken:
            text = f"The change fails {subject}, as they were written: {outcomes.describe_failure(broken)}."
            return CheckResult(check, "failed", text, broken.output)
        return None

    def _success(self, check: str, text: str, own: Tests) -> CheckResult:
        names = outcomes.names(outcomes.passing(own))
        text += f": {summarise_list(names)}." if names else "."
        if check == "acceptance" and self.acceptance.overruled:
            text += f" A person overruled {summarise_list(self.acceptance.overruled)}."
        return CheckResult(check, "passed", text, names=outcomes.first_names(names))


def _broken_command(results: Sequence[CommandResult]) -> CommandResult | None:
    return next((result for result in results if result.problem or (result.code != 0 and not result.tests)), None)


def _files_with_tests(baseline: Baseline) -> set[str]:
    return {test.file for test in outcomes.tests_of(baseline.results).values()}


def _files_to_run(files: Mapping[str, str]) -> list[str]:
    """The test files to select for a run.

    If any file is data or configuration, the list is empty, which means that the whole suite runs.
    """
    return sorted(files) if all(map(is_source, files)) else []
