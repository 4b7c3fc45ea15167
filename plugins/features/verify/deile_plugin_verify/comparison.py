"""Comparing a test run with the baseline."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from deile_plugin_verify import outcomes
from deile_plugin_verify.outcomes import TestKey, Tests
from deile_plugin_verify.text import count
from deile_support.text import summarise_list
from deile_support.verification import CommandResult


@dataclass(frozen=True)
class Failure:
    text: str
    output: str


@dataclass(frozen=True)
class Comparison:
    baseline: Sequence[CommandResult]
    results: Sequence[CommandResult]
    before: Tests
    after: Tests

    @classmethod
    def of(
        cls, baseline: Sequence[CommandResult], results: Sequence[CommandResult], only: Collection[str] = ()
    ) -> "Comparison":
        """Compares a run's results with the baseline.

        If the run covered only some files, pass them as `only`, so that the baseline's other tests are left out.
        """
        before = {key: test for key, test in outcomes.tests_of(baseline).items() if not only or test.file in only}
        return cls(baseline, results, before, outcomes.tests_of(results))

    @property
    def broken(self) -> Tests:
        """Tests that fail, and did not on the base."""
        already = outcomes.failing(self.before)
        return {key: test for key, test in outcomes.failing(self.after).items() if key not in already}

    @property
    def still_failing(self) -> Tests:
        already = outcomes.failing(self.before)
        return {key: test for key, test in outcomes.failing(self.after).items() if key in already}

    @property
    def missing(self) -> Tests:
        """Tests that passed on the base, and are now skipped or gone."""
        ran = {key for key, test in self.after.items() if test.outcome != "skipped"}
        return {key: test for key, test in outcomes.passing(self.before).items() if key not in ran}

    @property
    def new(self) -> Tests:
        return {key: test for key, test in self.after.items() if key not in self.before}

    def command_failure(self) -> Failure | None:
        """A failure that no single test accounts for."""
        on_base = {result.suite: result for result in self.baseline}
        for result in self.results:
            base = on_base.get(result.suite)
            described = outcomes.describe_failure(result)
            if result.problem or result.tests is None:
                if outcomes.went_wrong(result):
                    fails_too = base and outcomes.went_wrong(base) and not base.tests
                    if fails_too:
                        ending = ", and it fails on the base too."
                    elif result.problem:
                        ending = ", so it proves nothing."
                    else:
                        ending = ". It passes on the base."
                    return Failure(described + ending, result.output)
                if base and base.tests:
                    text = f"{outcomes.quoted(result)} gave no test report, although it gives one on the base."
                    return Failure(text, result.output)
            elif _fails_apart_from_tests(result):
                base_fails_the_same_way = base and _fails_apart_from_tests(base) and base.tests
                if not base_fails_the_same_way:
                    return Failure(f"{described}, although no test fails.", result.output)
        return None

    def test_failure(self, excused: Collection[TestKey]) -> Failure | None:
        broken = {key: test for key, test in self.broken.items() if key not in excused}
        if not broken:
            return None
        old = broken.keys() & outcomes.passing(self.before).keys()
        verb = "fails" if len(broken) == 1 else "fail"
        text = f"{count(len(broken), 'test')} {verb}: {summarise_list(outcomes.names(broken))}."
        if old:
            text += f" On the base, {len(old):,} of them passed."
        return Failure(text, outcomes.failure_output(list(broken.values())))

    def missing_failure(self, excused: Collection[TestKey]) -> Failure | None:
        missing = [key for key in self.missing if key not in excused]
        if not missing:
            return None
        names = summarise_list(outcomes.names(missing))
        text = f"{count(len(missing), 'test')} that passed on the base did not run: {names}."
        return Failure(text, "\n\n".join(result.output for result in self.results)[-4000:])

    @property
    def fixed(self) -> list[TestKey]:
        """The tests that fail on the base, and pass now."""
        return sorted(outcomes.failing(self.before).keys() & outcomes.passing(self.after).keys())

    def incomplete_fix(self) -> Failure | None:
        """A failure if the change fixes some cases of a parametrised test and leaves others failing.

        Those cases are not excused, although they failed on the base too.
        """
        partly_fixed = {_without_parameters(key) for key in self.fixed if _without_parameters(key) != key}
        left = {key: test for key, test in self.still_failing.items() if _without_parameters(key) in partly_fixed}
        if not left:
            return None
        text = (
            f"The change fixes some cases of a test, and leaves these failing: {summarise_list(outcomes.names(left))}."
        )
        return Failure(text, outcomes.failure_output(list(left.values())))

    def failure(self, excused: Collection[TestKey]) -> Failure | None:
        return self.command_failure() or self.test_failure(excused) or self.missing_failure(excused)


def _fails_apart_from_tests(result: CommandResult) -> bool:
    """As when a linter or a coverage limit is part of the test command."""
    return result.code != 0 and not outcomes.failing(outcomes.tests_of([result]))


def _without_parameters(key: TestKey) -> TestKey:
    suite, name = key
    return (suite, name.partition("[")[0]) if name.endswith("]") else key
