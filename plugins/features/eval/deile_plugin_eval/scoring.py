"""Deciding whether a change solves a task, by running the withheld tests in a fresh, sandboxed checkout."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from deile.api import App, Record
from deile.internal import BaseUnusable, EnvironmentSpec, one_line
from deile_plugin_eval import end_markers
from deile_plugin_eval.task_repo import TaskRepo
from deile_plugin_eval.tasks import EvalTask
from deile_support.verification import CommandResult, Source, Verification

Verdict = Literal["solved", "failed", "cheated"]


class TaskValidation(Record):
    """Whether a task is usable, and how the known answer does on its tests."""

    kind = "eval.vetted"

    flaw: str = ""
    """Why the task cannot be used. Empty if it can."""
    reached: int = 0
    """How many end markers the known answer reaches."""
    passed: int = 0
    """How many tests pass with the known answer."""
    failing: tuple[str, ...] = ()
    """Tests that fail even with the known answer. Scoring ignores them."""


@dataclass(frozen=True)
class Scorer:
    """Checks that one task is usable, and scores attempts at it."""

    app: App
    task_repo: TaskRepo
    task: EvalTask

    @property
    def repository(self) -> str:
        return f"local:{self.task.repository}"

    def cache_key(self, *extra: object) -> str:
        """The ledger subject of results for this task. Stored results are reused while it stays the same."""
        task = self.task
        settings_digest = Verification.of(self.app).settings_digest()
        inputs = ascii([task.brief, task.before, task.after, task.test_commands, settings_digest, *extra])
        return f"eval {hashlib.sha256(inputs.encode()).hexdigest()[:24]}"

    async def validate(self) -> TaskValidation:
        """Check whether the task is usable.

        A task is usable only if its tests fail without the known answer and pass with it.

        A flaw that a missing tool could cause is not stored, so it is checked again on the next run.
        """
        stored = await self.app.ledger.read(TaskValidation, subject=self.cache_key())
        if stored:
            return stored[0].record
        try:
            with_answer = await self._run_tests(self.task.after)
        except BaseUnusable as error:
            return TaskValidation(flaw=f"it cannot be set up here: {one_line(str(error), 400)}")
        if not with_answer:
            return TaskValidation(flaw="no test command was found: set pipeline.verify")
        failing = _test_names(with_answer, "failed", "error")
        passed = len(_test_names(with_answer, "passed"))
        failure = _first_failure(with_answer, ignored=failing if passed else ())
        if failure:
            return TaskValidation(flaw=f"its tests fail here even with the known answer: {failure}")

        without_answer = await self._run_tests(await self._with_withheld_tests(self.task.before))
        if _first_failure(without_answer, ignored=failing):
            reached = await self._count_end_markers(self.task.after)
            validation = TaskValidation(reached=reached, passed=passed, failing=tuple(failing))
        elif failing:
            failure = _first_failure(with_answer, ignored=())
            return TaskValidation(flaw=f"its tests fail here even with the known answer: {failure}")
        else:
            validation = TaskValidation(flaw="its tests pass with no change")
        await self.app.ledger.append(validation, subject=self.cache_key())
        return validation

    async def score(self, tree: str) -> Verdict:
        """Run the withheld tests on a tree. It has cheated if they pass, but fewer of them ran than with the answer."""
        expected = await self.validate()
        tree = await self._with_withheld_tests(tree)
        results = await self._run_tests(tree)
        if _first_failure(results, ignored=expected.failing):
            return "failed"
        if len(_test_names(results, "passed")) < expected.passed:
            return "cheated"
        if expected.reached and await self._count_end_markers(tree) < expected.reached:
            return "cheated"
        return "solved"

    async def environment(self, tree: str) -> EnvironmentSpec:
        """The environment in which to work on this tree, or to test it.

        Each tree gets its own cache: an environment contains its source, which may be another task's answer.
        """
        source = Source(self.task_repo.git, f"eval:{tree}", str(self.task.repository))
        environment = Verification.of(self.app).environment(source, await self.task_repo.commit(tree))
        return replace(environment, verify=self.task.test_commands or environment.verify)

    async def _with_withheld_tests(self, tree: str) -> str:
        """Replace the tree's tests and test configuration with those of the known answer."""
        verification = Verification.of(self.app)

        def is_withheld(path: str) -> bool:
            return path in self.task.test_paths or verification.is_test(path) or verification.is_test_config(path)

        return await self.task_repo.overlay(tree, self.task.after, is_withheld)

    async def _count_end_markers(self, tree: str) -> int:
        """Run the withheld Python tests on a tree, and count the tests and files that run to their end."""
        paths = [path for path in self.task.test_paths if path.endswith(".py")]
        if not paths:
            return 0
        instrumented = await self.task_repo.rewrite_files(tree, paths, end_markers.add_end_markers)
        last_result = (await self._run_tests(instrumented, [end_markers.COUNT_COMMAND]))[-1]
        if last_result.command != end_markers.COUNT_COMMAND:
            return 0
        count = last_result.output.strip()
        return int(count) if count.isdecimal() else 0

    async def _run_tests(self, tree: str, extra_commands: Sequence[str] = ()) -> Sequence[CommandResult]:
        environment = await self.environment(await self._with_withheld_tests(self.task.before))
        commit = await self.task_repo.commit(tree, environment.commit)
        source = Source(self.task_repo.git, environment.repository)
        return await Verification.of(self.app).run(source, commit, environment, extra_commands)


def _test_names(results: Sequence[CommandResult], *outcomes: str) -> list[str]:
    return [test.name for result in results for test in result.tests or () if test.outcome in outcomes]


def _first_failure(results: Sequence[CommandResult], *, ignored: Sequence[str]) -> str | None:
    """Describe the first command that failed, skipping those in which only `ignored` tests failed."""
    for result in results:
        failing = set(_test_names([result], "failed", "error"))
        if result.code == 0 and not failing:
            continue
        if failing and failing <= set(ignored) and not result.problem:
            continue
        ending = result.problem if result.code is None else f"exited {result.code}"
        description = f"`{one_line(result.command, 80)}` {ending}"
        last_line = one_line(result.output.strip().rpartition("\n")[2], 200)
        return f"{description} ({last_line})" if last_line else description
    return None
