"""Checking that some test notices each changed function: with its old body put back, or a stub if it is new."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import PurePosixPath

from deile_plugin_verify import config, outcomes
from deile_plugin_verify.changed_code import MAX_FILES, ChangedPart
from deile_plugin_verify.outcomes import TestKey
from deile_plugin_verify.tested_change import TestedChange
from deile_plugin_verify.text import count
from deile_support.text import summarise_list
from deile_support.verification import CheckResult, CommandResult, Edit

_RELATED_FILES = 3


class Verdict(Enum):
    NOTICED = auto()
    RUN = auto()
    """Some test runs it. That is all that a refactor needs, and all that can be shown if a revert does not compile."""
    UNNOTICED = auto()
    CANNOT_CHECK = auto()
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
        """If some must be left out, let it be those that the change's tests mention."""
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
        # A test that fails with no edit at all, as when it needs the tests that are left out, notices nothing.
        selected = sorted({path for attempt in attempts for path in attempt.only})
        controls = [change.rerun(selected)] if selected else []
        reruns = [change.rerun(attempt.only, attempt.edits, skip_after_s=seconds) for attempt in attempts]
        runs = await change.runner.rerun(change.commit, [*controls, *reruns])
        unreliable = set(outcomes.tests_of(runs[0])) | change.failures(runs[0]) if controls else set()
        return [
            (attempt, self._judge(attempt, results, unreliable if attempt.only else ()))
            for attempt, results in zip(attempts, runs[len(controls) :], strict=True)
        ]

    def _judge(
        self, attempt: Attempt, results: Sequence[CommandResult], unreliable: Collection[TestKey]
    ) -> Verdict | Attempt:
        """A verdict, or what to try next."""
        part = attempt.part
        if not results:
            return Verdict.LEFT_OUT
        unrelated = {*self.change.comparison.still_failing, *unreliable}
        failures = self.change.failures(results) - unrelated - set(self.ignored)
        hangs = any(result.code is None and result.kind == "test" for result in results)
        errors = {key for key, test in outcomes.tests_of(results).items() if test.outcome == "error"}
        fails_on_import = not part.compiled and bool(errors - unrelated)
        if failures or hangs or fails_on_import:
            return Verdict.RUN if attempt.crashes else Verdict.NOTICED
        if any(outcomes.did_not_load(result, unrelated) for result in results):
            return replace(attempt, edits=part.crash) if part.crash and not attempt.crashes else Verdict.CANNOT_CHECK
        suites_run = {result.suite for result in results if result.command == result.suite}
        if attempt.only and suites_run != {result.suite for result in self.change.comparison.results}:
            return replace(attempt, only=())
        return Verdict.UNNOTICED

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
        sentences = []
        if names[Verdict.NOTICED]:
            sentences.append(f"A test fails when any one of these is undone: {listed[Verdict.NOTICED]}.")
        if names[Verdict.RUN]:
            sentences.append(f"A test runs each of these: {listed[Verdict.RUN]}.")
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
