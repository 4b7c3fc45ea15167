"""Checking the old tests that a change removes, skips or rewrites."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from deile_plugin_verify import corrections, outcomes, paths
from deile_plugin_verify.changed_code import MAX_FILE_BYTES
from deile_plugin_verify.comparison import Comparison
from deile_plugin_verify.git import read_blobs
from deile_plugin_verify.runs import Overlay
from deile_plugin_verify.tested_change import TestedChange
from deile_support.text import summarise_list
from deile_support.verification import CheckResult, CommandResult

_COVERAGE_LIMIT = re.compile(r"coverage\b.*\b(not reached|not met|does not meet|less than)", re.IGNORECASE)


@dataclass(frozen=True)
class OldTests:
    change: TestedChange
    altered_files: Sequence[str]

    async def check(self) -> CheckResult:
        change = self.change
        files = summarise_list(self.altered_files)
        missing = {key: test for key, test in change.comparison.missing.items() if key not in change.flaky}
        comparison = await self._run_old_forms(missing)
        if failure := comparison.command_failure() or comparison.test_failure(change.flaky):
            if explanation := await self._explain(comparison):
                return CheckResult("old_tests", "reviewer", explanation, failure.output)
            text = f"The old tests fail on the new code, and the change alters them: {files}."
            return CheckResult("old_tests", "person", text, failure.output)
        if failure := comparison.missing_failure(change.flaky):
            # A test inside a source file cannot always be put back: what it tests may be gone.
            whole_files = all(path in change.tests.files for path in self.altered_files)
            return CheckResult("old_tests", "failed" if whole_files else "person", failure.text, failure.output)
        weakened = await change.tests.weakened(self.altered_files)
        if missing or weakened:
            files = summarise_list(self.altered_files if missing else weakened)
            text = f"The old tests pass on the new code, but the change removes, rewrites or skips some in {files}."
            return CheckResult("old_tests", "reviewer", text)
        return CheckResult(
            "old_tests", "passed", f"The old tests pass on the new code. The change only adds to {files}."
        )

    async def _run_old_forms(self, missing: outcomes.Tests) -> Comparison:
        change = self.change
        embedded = {path: tests.new_code_old_tests for path, tests in change.tests.embedded.items()}
        files_with_tests = {test.file for test in change.comparison.before.values()}
        only = sorted({*self.altered_files, *(test.file for test in missing.values())})
        if change.harness or not set(only) <= files_with_tests - {""}:
            only = []
        comparison = await self._run_on_new_code(embedded, only)
        if only and comparison.failure(change.flaky):  # They may depend on tests that were left out.
            comparison = await self._run_on_new_code(embedded, [])
        return comparison

    async def _run_on_new_code(self, texts: Mapping[str, str], only: Sequence[str]) -> Comparison:
        # With the base's harness too, or a weakened test and a weakened runner would each cover for the other.
        return await self._run([*self.change.tests.files, *self.change.harness], texts, only)

    async def _run(self, reverted: Sequence[str], texts: Mapping[str, str], only: Sequence[str]) -> Comparison:
        change = self.change
        overlay = Overlay(change.request.base, reverted, texts)
        results = await change.runner.run(change.commit, overlay=overlay, only=only)
        # A limit on coverage is met with the change's tests. The old ones alone need not meet it.
        if set(self.altered_files) <= {test.file for test in change.comparison.before.values()}:
            results = [replace(result, code=0) if _misses_coverage_limit(result) else result for result in results]
        return Comparison.of(change.comparison.baseline, results, only)

    async def _explain(self, old_forms: Comparison) -> str | None:
        """Why the old tests had to change, if that can be shown. A snapshot is never explained."""
        change = self.change
        if any(map(paths.is_snapshot, self.altered_files)):
            return None
        versions = await self._versions()
        renames = change.code.renames
        renamed = {path: corrections.with_renames(old, new, renames) for path, (old, new) in versions.items()}
        if renames and await self._all_pass(renamed, []):
            return "The old tests pass on the new code once they use its new names."
        broken = [test for key, test in old_forms.broken.items() if key not in change.flaky]
        if not broken or old_forms.command_failure():
            return None

        # One value is easy for a reviewer to judge. More needs tests from someone other than the implementer.
        acceptance = change.request.acceptance
        has_acceptance_tests = acceptance is not None and acceptance.fail_on_base
        correct = corrections.with_corrected_assertions if has_acceptance_tests else corrections.with_corrected_values
        corrected = {path: correct(old, new) for path, (old, new) in versions.items()}
        only = outcomes.files_of(broken)
        if not await self._all_pass(corrected, only):
            return None
        with_old_code = {
            path: change.tests.with_tests(path, change.tests.embedded[path].old_code_new_tests, text) or text
            for path, text in corrected.items()
            if path in change.tests.embedded
        }
        on_old_code = await self._run(list(change.tests.change.paths), corrected | with_old_code, only)
        if sum(test.outcome == "failed" for test in on_old_code.broken.values()) < len(broken):
            return None
        names = summarise_list([test.name for test in broken])
        return f"The change corrects values that old tests expect, and the old code fails the new ones: {names}."

    async def _versions(self) -> dict[str, tuple[str, str]]:
        """The old and new text of each altered file of tests. For tests in a source file, both have the new code."""
        tests = self.change.tests
        files = [path for path in self.altered_files if path in tests.files or path in tests.embedded]
        old = await read_blobs(tests.change.git, tests.change.base, files, MAX_FILE_BYTES)
        new = await read_blobs(tests.change.git, self.change.commit, files, MAX_FILE_BYTES)
        versions = {}
        for path, content in old.items():
            old_text = content.decode(errors="surrogateescape")
            if path in tests.embedded:
                old_text = tests.embedded[path].new_code_old_tests
            versions[path] = (old_text, new.get(path, b"").decode(errors="surrogateescape"))
        return versions

    async def _all_pass(self, texts: Mapping[str, str], only: Sequence[str]) -> bool:
        """Tests are counted and not matched by name, for a name can hold the expected value."""
        full_run = self.change.comparison
        comparison = await self._run_on_new_code(texts, only)
        if comparison.command_failure() or comparison.test_failure(self.change.flaky):
            return False
        return all(
            len(outcomes.passing(run.after)) >= len(outcomes.passing(run.before)) for run in (comparison, full_run)
        )


def _misses_coverage_limit(result: CommandResult) -> bool:
    return bool(result.tests and not result.problem and _COVERAGE_LIMIT.search(result.output))
