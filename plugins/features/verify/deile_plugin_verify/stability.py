"""Repeating the change's own tests, since a test that passes by chance proves nothing."""

import re
import time
from collections.abc import Collection, Sequence
from itertools import pairwise

from deile_plugin_verify import outcomes
from deile_plugin_verify.changed_code import ChangedCode
from deile_plugin_verify.changed_tests import ChangedTests
from deile_plugin_verify.outcomes import TestKey
from deile_plugin_verify.tested_change import TestedChange
from deile_support.text import summarise_list
from deile_support.verification import CheckResult, CommandResult, Rerun

# For each repeat, the seconds of earlier repeats after which it is left out.
_USUAL_REPEATS = (None, *[1.0] * 3)
_REPEATS_WITH_CHANCE = (None, *[120.0] * 9, *[10.0] * 10)
# Code whose result can vary between runs: random values, process ids, threads, clocks and hash order.
_CHANCE = re.compile(
    r"random|\brand\b|\brand[_:.(]|uuid|shuffle|\bsecrets\b|getpid|process\.pid|thread|\bsleep|setTimeout|\bgo func\b"
    r"|\bnow\(|\btime(_ns)?\(|hrtime|perf_counter|monotonic|Hash(Map|Set)|\bmap\[|(?-i:(?<![.\w])(hash|(frozen)?set)\()"
    r"|\bfor (?!(_|[ijn]|idx|index)\b)\w+(, \w+)? := range\b",  # In Go, a key that is no index suggests a map.
    re.IGNORECASE,
)
_FRESH_RUNS = 8
_FRESH_RUNS_S = 120


def repeats(tests: ChangedTests, code: ChangedCode) -> list[Rerun]:
    """There are more of them if the new tests or the changed functions use chance, time, threads or unordered sets."""
    if not tests.runnable_files:
        return []
    uses_chance = any(map(_CHANCE.search, [tests.added_text, *(part.text for part in code.parts)]))
    limits = _REPEATS_WITH_CHANCE if uses_chance else _USUAL_REPEATS
    return [Rerun(tuple(tests.runnable_files), skip_after_s=limit) for limit in limits]


async def check_stable(
    change: TestedChange, repeated: Sequence[Sequence[CommandResult]], changed_old_tests: Collection[TestKey]
) -> CheckResult | None:
    """A failed check if any of the change's own tests is flaky. None if no test is shown to be."""
    old_tests = change.comparison.before.keys() - set(changed_old_tests)
    failures = [change.failures(results) - old_tests for results in repeated if results]
    suspects = set().union(*failures)
    if not suspects:
        return None
    # A test that fails from some repeat onwards may only depend on other tests, or on a clean checkout.
    flaky = {key for earlier, later in pairwise(failures) for key in earlier - later}
    began = time.monotonic()
    for _ in range(_FRESH_RUNS):
        if flaky or time.monotonic() - began > _FRESH_RUNS_S:
            break
        flaky = change.failures(await change.runner.run(change.commit)) & suspects
    if not flaky:
        return None
    names = outcomes.names(sorted(flaky))
    tests = outcomes.tests_of(result for results in repeated for result in results)
    output = outcomes.failure_output([tests[key] for key in sorted(flaky) if key in tests])
    text = f"These tests pass on some runs and fail on others, so they prove nothing: {summarise_list(names)}."
    return CheckResult("stable", "failed", text, output, outcomes.first_names(names))
