"""Checking that some test notices each changed function: with its old body put back, or a stub if it is new."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import PurePosixPath

from deile_plugin_verify import config, outcomes
from deile_plugin_verify.changed_code import MAX_FILES, ChangedPart
from deile_plugin_verify.outcomes import TestKey
from deile_plugin_verify.syntax.languages import CRASH_MESSAGE
from deile_plugin_verify.tested_change import TestedChange
from deile_plugin_verify.text import count
from deile_support.text import summarise_list
from deile_support.verification import CheckResult, CommandResult, Edit

_RELATED_FILES = 3
_MISSING_NAME = re.compile(
    r"\b(Name|Import|ModuleNotFound|Reference)Error(:| \[)|Cannot find module|does not provide an export named"
)


class Verdict(Enum):
    NOTICED = auto()
    RUN = auto()
    """Some test runs it. That is all that a refactor needs, and all that can be shown if a revert does not compile."""
    UNNOTICED = auto()
    CANNOT_CHECK = auto()
    TESTS_NOT_STARTED = auto()
    """An earlier part of the test command, such as a linter, rejects the edit."""
    LEFT_OUT = auto()


@dataclass(frozen=True)
class Attempt:
    part: ChangedPart
    edits: Sequence[Edit]
    only: tuple[str, ...]
    """The test files to run. Empty means all."""

    @property
    def crashes(self) -> bool:
        return self.edits == self.part.crash


@dataclass(frozen=True)
class Reverts:
    change: TestedChange
    ignored: Collection[TestKey]
    """Tests whose failure shows nothing."""
    is_refactor: bool
    repeated: Sequence[CommandResult]
    """Runs of the change's own test files, with no edit."""
    _controls: dict[tuple[str, ...], set[TestKey]] = field(default_factory=dict)
    """For each selection of files that was run with no edit, the tests that fail."""

    async def checks(self, already_noticed: Collection[ChangedPart]) -> list[CheckResult]:
        settings = self.change.runner.app.settings
        verdicts: dict[Verdict, list[ChangedPart]] = defaultdict(list)
        verdicts[Verdict.NOTICED] += already_noticed
        attempts: list[Attempt] = []
        for part in self._least_tested_first():
            if part in already_noticed:
                continue
            edits = part.crash if self.is_refactor else part.undo or part.crash
            if not edits:
                verdicts[Verdict.CANNOT_CHECK].append(part)
            elif len(attempts) < settings[config.MAX_REVERTS]:
                attempts.append(Attempt(part, edits, self._related_tests(part)))
            else:
                verdicts[Verdict.LEFT_OUT].append(part)
        if attempts:
            self.change.runner.progress(f"Checking that tests notice {count(len(attempts), 'changed function')}")

        deadline = time.monotonic() + settings[config.REVERT_TIME]
        while attempts:
            next_attempts = []
            for attempt, outcome in await self._run(attempts, deadline - time.monotonic()):
                if isinstance(outcome, Attempt):
                    next_attempts.append(outcome)
                else:
                    verdicts[outcome].append(attempt.part)
            attempts = next_attempts
        return list(self._describe(verdicts))

    def _least_tested_first(self) -> list[ChangedPart]:
        """The changed parts, with those that the change's tests mention last.

        If not all parts can be checked, the ones left out are then the most likely to be tested.
        """
        mentioned = set(re.findall(r"\w+", self.change.tests.added_text))
        return sorted(self.change.code.parts, key=lambda part: re.split(r"\.|::", part.name)[-1] in mentioned)

    def _related_tests(self, part: ChangedPart) -> tuple[str, ...]:
        """The change's test files, and those named after the source file. They are tried before the whole suite."""
        stem = PurePosixPath(part.path).stem.lower().strip("_")
        files = {test.file for test in self.change.comparison.after.values()}
        namesakes = sorted(file for file in files if stem in re.split(r"[/._-]", file.lower()))
        return tuple(sorted({*self.change.tests.runnable_files, *namesakes[:_RELATED_FILES]}))

    async def _run(self, attempts: Sequence[Attempt], seconds: float) -> list[tuple[Attempt, Verdict | Attempt]]:
        change = self.change
        reruns = [change.rerun(attempt.only, attempt.edits, skip_after_s=seconds) for attempt in attempts]
        runs = list(zip(attempts, await change.runner.rerun(change.commit, reruns), strict=True))
        doubtful = {attempt.only for attempt, results in runs if self._needs_control(attempt, results)}
        selections = sorted(doubtful - self._controls.keys())
        controls = await change.runner.rerun(change.commit, [change.rerun(only) for only in selections])
        self._controls.update(zip(selections, map(self._failing, controls), strict=True))
        return [(attempt, self._judge(attempt, results)) for attempt, results in runs]

    def _failing(self, results: Sequence[CommandResult]) -> set[TestKey]:
        return self.change.failures(results) | outcomes.failing(outcomes.tests_of(results)).keys()

    def _unrelated(self, attempt: Attempt, results: Sequence[CommandResult]) -> set[TestKey]:
        """Tests that fail with no edit at all, as when they need the tests that are left out, notice nothing."""
        commands = {result.command for result in results}
        repeats = [result for result in self.repeated if attempt.only or result.command in commands]
        return {*self.change.comparison.still_failing, *self._failing(repeats), *self._controls.get(attempt.only, ())}

    def _needs_control(self, attempt: Attempt, results: Sequence[CommandResult]) -> bool:
        """Whether tests fail, and only a run of the same command with no edit can show that the edit is why."""
        change = self.change
        failing = self._failing(results) - self._unrelated(attempt, results) - set(self.ignored)
        known_commands = {result.command for result in (*change.comparison.results, *self.repeated)}
        if not failing or all(result.command in known_commands for result in results):
            return False
        repeated_files = change.tests.runnable_files if self.repeated else ()
        tests = [test for key, test in outcomes.tests_of(results).items() if key in failing]
        return not any(test.file in repeated_files or CRASH_MESSAGE in test.output for test in tests)

    def _judge(self, attempt: Attempt, results: Sequence[CommandResult]) -> Verdict | Attempt:
        """A verdict, or what to try next."""
        part = attempt.part
        if not results:
            return Verdict.LEFT_OUT
        unrelated = self._unrelated(attempt, results)
        failures = self.change.failures(results) - unrelated - set(self.ignored)
        hangs = any(result.code is None and result.kind == "test" for result in results)
        errors = {key for key, test in outcomes.tests_of(results).items() if test.outcome == "error"}
        fails_on_import = not part.compiled and bool(errors - unrelated)
        can_try_crash = bool(part.crash) and not attempt.crashes
        restores_old_code = not (attempt.crashes or part.is_new)
        if restores_old_code and _only_names_are_missing(results, failures | (errors - unrelated)):
            return replace(attempt, edits=part.crash) if can_try_crash else Verdict.CANNOT_CHECK
        if failures or hangs or fails_on_import:
            return Verdict.RUN if attempt.crashes else Verdict.NOTICED
        if any(map(self._stopped_before_tests, results)):
            may_not_compile = part.compiled and can_try_crash
            return replace(attempt, edits=part.crash) if may_not_compile else Verdict.TESTS_NOT_STARTED
        if any(outcomes.did_not_load(result, unrelated) for result in results):
            return replace(attempt, edits=part.crash) if can_try_crash else Verdict.CANNOT_CHECK
        whole_suites = {result.suite for result in results if not result.selected}
        if attempt.only and whole_suites != {result.suite for result in self.change.comparison.results}:
            return replace(attempt, only=())
        return Verdict.UNNOTICED

    def _stopped_before_tests(self, result: CommandResult) -> bool:
        """Whether a script, or a command of several parts, failed without the report that it usually gives."""
        has_reports = any(full.suite == result.suite and full.tests for full in self.change.comparison.results)
        is_runner_alone = result.problem and not result.stops_early
        return has_reports and result.tests is None and result.code != 0 and not is_runner_alone

    def _describe(self, verdicts: dict[Verdict, list[ChangedPart]]) -> Iterator[CheckResult]:
        names = {verdict: sorted(map(str, verdicts[verdict])) for verdict in Verdict}
        listed = {verdict: summarise_list(names[verdict]) for verdict in Verdict}
        if names[Verdict.UNNOTICED]:
            if self.is_refactor:
                text = f"No test runs {listed[Verdict.UNNOTICED]}. Add a test that does."
            else:
                text = (
                    f"No test notices the change to {listed[Verdict.UNNOTICED]}: all pass with the old code put back,"
                    " or a stub in place of new code. Add a test that checks the result, or leave that change out."
                )
            yield CheckResult("noticed", "failed", text, names=outcomes.first_names(names[Verdict.UNNOTICED]))
        if names[Verdict.TESTS_NOT_STARTED]:
            text = (
                f"It is not known whether a test notices {listed[Verdict.TESTS_NOT_STARTED]}: with that code undone,"
                " the test command fails before any test runs, as when it starts with a linter."
                f" Give {config.VERIFY.key} only the tests, and make the linter a gate."
            )
            yield CheckResult("unchecked", "person", text)
        # With only an exit code, what failed may have been something other than a test.
        has_reports = all(result.tests is not None for result in self.change.comparison.results)
        sentences = []
        if names[Verdict.NOTICED]:
            subject = "A test" if has_reports else "The test command"
            sentences.append(f"{subject} fails when any one of these is undone: {listed[Verdict.NOTICED]}.")
        if names[Verdict.RUN] and has_reports:
            sentences.append(f"A test runs each of these: {listed[Verdict.RUN]}.")
        elif names[Verdict.RUN]:
            sentences.append(f"The test command fails when any one of these is broken: {listed[Verdict.RUN]}.")
        if sentences:
            yield CheckResult("noticed", "passed", " ".join(sentences))

        sentences = []
        if names[Verdict.CANNOT_CHECK]:
            sentences.append(f"Not checked, because they cannot be undone alone: {listed[Verdict.CANNOT_CHECK]}.")
        if names[Verdict.LEFT_OUT]:
            limits = f"{config.MAX_REVERTS.key} and {config.REVERT_TIME.key}"
            sentences.append(f"Not checked, because of the limits {limits}: {listed[Verdict.LEFT_OUT]}.")
        if unread := self.change.code.unread_files:
            reason = f"they are links, too large, or beyond the first {MAX_FILES} source files"
            sentences.append(f"Not checked, because {reason}: {summarise_list(unread)}.")
        if sentences:
            yield CheckResult("unchecked", "reviewer", " ".join(sentences))


def _only_names_are_missing(results: Sequence[CommandResult], failing: Collection[TestKey]) -> bool:
    """Whether the old code fails only for want of something that the change removes, such as a helper."""
    outputs = outcomes.outputs(results)
    shown = [outputs[key] for key in failing if outputs[key]]
    return bool(shown) and all(map(_MISSING_NAME.search, shown))
