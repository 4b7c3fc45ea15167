"""A change whose tests have run. The checks of those tests' quality start from it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from deile_plugin_verify import outcomes
from deile_plugin_verify.changed_code import ChangedCode
from deile_plugin_verify.changed_tests import ChangedTests
from deile_plugin_verify.comparison import Comparison
from deile_plugin_verify.outcomes import TestKey
from deile_plugin_verify.runs import Runner
from deile_support.verification import CommandResult, Edit, ProofRequest, Rerun

_MIN_RERUN_TIMEOUT_S = 30
_RERUN_TIMEOUT_FACTOR = 5
# Signs that a test may read source code as text.
_READS_SOURCE = re.compile(
    r"\bopen\(|read_?(text|bytes|file|to_string)|getsource|__file__|__code__|\.toString\(\)|include_str|\bgrep\b"
    r"|Files\.read|fopen|\bast\b|\bdis\b|linecache",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class TestedChange:
    request: ProofRequest
    runner: Runner
    commit: str
    tests: ChangedTests
    code: ChangedCode
    harness: Sequence[str]
    """The changed files that decide how tests run."""
    comparison: Comparison
    """Of the change's full run with the baseline."""
    flaky: Collection[TestKey]
    """Old tests that are flaky on the base."""

    @cached_property
    def passing(self) -> set[TestKey]:
        """The tests that pass on the change. A suite that reports only an exit code counts as one test."""
        whole_suites = {outcomes.whole_suite(result) for result in self.comparison.results if result.tests is None}
        return (outcomes.passing(self.comparison.after).keys() | whole_suites) - set(self.flaky)

    def failures(self, results: Sequence[CommandResult]) -> set[TestKey]:
        """The tests that pass on the change, and fail in their body in these results."""
        failed = {key for key, test in outcomes.tests_of(results).items() if test.outcome == "failed"}
        for result in results:
            if result.kind == "test" and result.code != 0:
                failed.add(outcomes.whole_suite(result))
        return failed & self.passing

    def rerun(self, only: Sequence[str], edits: Sequence[Edit] = (), *, skip_after_s: float | None = None) -> Rerun:
        """Edited code may loop for ever, so the time limit is a multiple of what the full run took."""
        full_run_s = sum(result.seconds for result in self.comparison.results)
        timeout_s = _MIN_RERUN_TIMEOUT_S + _RERUN_TIMEOUT_FACTOR * full_run_s
        return Rerun(tuple(only), tuple(edits), skip_after_s, timeout_s)

    async def tests_that_run_no_code(self) -> set[TestKey]:
        """The change's tests that pass when every changed function crashes, and when every one is a stub.

        Such a test can tell the old code from the new only by reading its source, which proves nothing.
        """
        parts = self.code.parts
        if not (parts and all(part.crash for part in parts) and _READS_SOURCE.search(self.tests.added_text)):
            return set()
        only = self.tests.runnable_files
        crashes = [edit for part in parts for edit in part.crash]
        stubs = [edit for part in parts for edit in part.stub or part.crash]
        runs = await self.runner.rerun(self.commit, [self.rerun(only, crashes), self.rerun(only, stubs)])
        results = [result for run in runs for result in run]
        if not all(runs) or any(outcomes.did_not_load(result, self.comparison.still_failing) for result in results):
            return set()
        own = {key for key in self.passing if self._is_own(key)}
        return own - self.failures(results)

    def _is_own(self, key: TestKey) -> bool:
        test = self.comparison.after.get(key)
        return test is None or key in self.comparison.new or test.file in self.tests.runnable_files
