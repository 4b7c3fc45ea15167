"""Reading and describing the results of a run."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from deile.api import TestResult
from deile.internal import one_line
from deile_plugin_verify.text import shorten
from deile_support.verification import CommandResult

OUTCOMES = ("passed", "failed", "error", "skipped")
_OUTPUT_CHARACTERS = 8_000
_SHOWN_FAILURES = 10
_STORED_NAMES = 100

TestKey = tuple[str, str]
"""A suite, and the name of a test in it."""
Tests = dict[TestKey, TestResult]


def tests_of(results: Iterable[CommandResult]) -> Tests:
    return {(result.suite, test.name): test for result in results for test in result.tests or ()}


def outputs(results: Sequence[CommandResult]) -> dict[TestKey, str]:
    """Of each test, and of each whole suite."""
    of_suites = {whole_suite(result): result.output for result in results}
    return of_suites | {key: test.output for key, test in tests_of(results).items()}


def passing(tests: Tests) -> Tests:
    return {key: test for key, test in tests.items() if test.outcome == "passed"}


def failing(tests: Tests) -> Tests:
    return {key: test for key, test in tests.items() if test.outcome in ("failed", "error")}


def names(keys: Iterable[TestKey]) -> list[str]:
    return [one_line(name or suite, 150) for suite, name in keys]


def first_names(names: Sequence[str]) -> tuple[str, ...]:
    """As many of the names as `CheckResult.names` stores."""
    return tuple(names[:_STORED_NAMES])


def whole_suite(result: CommandResult) -> TestKey:
    """Stands for all the tests of a command that reports only an exit code."""
    return (result.suite, "")


def named(keys: Iterable[TestKey]) -> list[TestKey]:
    """The keys of individual tests. Keys that stand for a whole suite are left out."""
    return [key for key in keys if key[1]]


def did_not_load(result: CommandResult, unrelated: Collection[TestKey]) -> bool:
    """Whether the build failed, the runner gave no report, or a test could not be imported or compiled."""
    if result.kind == "build" or (result.problem and result.code != 0):
        return True
    return any(test.outcome == "error" and key not in unrelated for key, test in tests_of([result]).items())


def files_of(tests: Iterable[TestResult]) -> list[str]:
    """The files to run again for these tests. Empty, which stands for all, if the runner does not name each one's."""
    files = {test.file for test in tests}
    return [] if "" in files else sorted(files)


def counts(tests: Iterable[TestResult]) -> dict[str, int]:
    counted: Counter[str] = Counter(test.outcome for test in tests)
    return {outcome: counted[outcome] for outcome in OUTCOMES}


def describe_counts(tests: Iterable[TestResult]) -> str:
    counted = counts(tests)
    errors = f", {counted['error']:,} could not be loaded" if counted["error"] else ""
    return f"{counted['passed']:,} passed, {counted['failed']:,} failed{errors}, {counted['skipped']:,} skipped"


def quoted(result: CommandResult) -> str:
    return f"`{one_line(result.command, 200)}`"


def describe_failure(result: CommandResult) -> str:
    return f"{quoted(result)} {result.problem or f'exits {result.code}'}"


def went_wrong(result: CommandResult) -> bool:
    return result.code != 0 or bool(result.problem)


def failure_output(tests: Sequence[TestResult]) -> str:
    """The failing tests only, each with an equal share of the room."""
    shown = tests[:_SHOWN_FAILURES]
    room = _OUTPUT_CHARACTERS // max(1, len(shown))
    parts = [f"{test.outcome.upper()} {test.name}\n{shorten(test.output, room)}".strip() for test in shown]
    if len(tests) > len(shown):
        parts.append(f"And {len(tests) - len(shown):,} more.")
    return "\n\n".join(parts)
