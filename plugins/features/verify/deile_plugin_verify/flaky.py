"""Telling a test that the change breaks from one that is flaky on the base."""

import time

from deile_plugin_verify import outcomes
from deile_plugin_verify.outcomes import TestKey, Tests
from deile_plugin_verify.runs import Runner
from deile_plugin_verify.text import count

_ROUNDS = 4
_ROUNDS_IF_INTERMITTENT = 16
_SECONDS = 120


async def flaky_on_base(base_runner: Runner, base: str, runner: Runner, commit: str, suspects: Tests) -> set[TestKey]:
    """Of tests that passed on the base and not on the change, those that fail on the base when it is run again.

    Passing on the change at a later try excuses nothing, for the change may have made the test flaky. It only earns
    the base more tries.
    """
    runner.progress(f"Running {count(len(suspects), 'test')} again, to see whether the base is flaky")
    only = outcomes.files_of(suspects.values())
    # Apart from the others a test can fail for want of them, so a failure counts only where it has also passed.
    passed_on_base: set[TestKey] = set() if only else set(suspects)
    failed_on_base: set[TestKey] = set()
    passed_on_change: set[TestKey] = set()
    began = time.monotonic()
    for round in range(1, _ROUNDS_IF_INTERMITTENT + 1):
        results = await base_runner.run(base, only=only)
        if all(result.tests is not None for result in results):
            passed = outcomes.passing(outcomes.tests_of(results)).keys()
            passed_on_base |= passed
            failed_on_base |= suspects.keys() - passed
        remaining = suspects.keys() - (passed_on_base & failed_on_base)
        if not remaining or time.monotonic() - began > _SECONDS:
            break
        # The base runs twice in a row first, or a test that fails every other time would always pass there.
        if round > 1 and not remaining <= passed_on_change:
            if round >= _ROUNDS:
                break
            passed_on_change |= outcomes.passing(outcomes.tests_of(await runner.run(commit, only=only))).keys()
    if never_passed := failed_on_base - passed_on_base:
        # The baseline may be out of date, as when a certificate has expired since. This run replaces the stored one.
        failing_now = outcomes.failing(outcomes.tests_of(await base_runner.run(base))).keys()
        passed_on_base |= never_passed & failing_now
    return passed_on_base & failed_on_base
