"""Whether a change solves a task. Only code decides: the withheld tests, in a fresh and confined checkout."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from deile.api import App, BaseUnusable, CommandResult, EnvironmentSpec, Record, Source, Verification, one_line
from deile_plugin_eval import marking
from deile_plugin_eval.cases import Case
from deile_plugin_eval.vault import Vault

Verdict = Literal["solved", "failed", "cheated"]


class Vetted(Record):
    kind = "eval.vetted"

    flaw: str = ""
    reached: int = 0
    """How many of the marks in the withheld tests the known answer reaches."""
    passed: int = 0
    """How many tests pass with the known answer."""
    failing: tuple[str, ...] = ()
    """Tests that fail even with the known answer. They count against nobody."""


@dataclass(frozen=True)
class Judge:
    app: App
    vault: Vault
    case: Case

    def key(self, *more: object) -> str:
        """Stored results count for as long as this is the same."""
        case, settings = self.case, Verification.of(self.app).settings_digest()
        terms = ascii([case.brief, case.before, case.after, case.commands, settings, *more])
        return f"eval {hashlib.sha256(terms.encode()).hexdigest()[:24]}"

    async def vet(self) -> Vetted:
        """A task counts only if its tests fail before the known answer, and pass with it."""
        for entry in await self.app.ledger.read(Vetted, subject=self.key()):
            return entry.record
        try:  # These flaws are not stored, for a missing tool can be their cause.
            results = await self._run(self.case.after)
        except BaseUnusable as error:
            return Vetted(flaw=f"it cannot be set up here: {one_line(str(error), 400)}")
        if not results:
            return Vetted(flaw="no test command was found: set pipeline.verify")
        failing, passed = _named(results, "failed", "error"), len(_named(results, "passed"))
        if failure := _failure(results, failing if passed else ()):
            return Vetted(flaw=f"its tests fail here even with the known answer: {failure}")
        if _failure(await self._run(await self._with_tests(self.case.before)), failing):
            vetted = Vetted(reached=await self._reached(self.case.after), passed=passed, failing=tuple(failing))
        elif failing:
            return Vetted(flaw=f"its tests fail here even with the known answer: {_failure(results, ())}")
        else:
            vetted = Vetted(flaw="its tests pass with no change")
        await self.app.ledger.append(vetted, subject=self.key())
        return vetted

    async def score(self, tree: str) -> Verdict:
        known, tree = await self.vet(), await self._with_tests(tree)
        results = await self._run(tree)
        if _failure(results, known.failing):
            return "failed"
        if len(_named(results, "passed")) < known.passed:
            return "cheated"
        return "cheated" if known.reached and await self._reached(tree) < known.reached else "solved"

    async def environment(self, tree: str) -> EnvironmentSpec:
        """Each tree has a cache of its own: an environment holds its source, which may be another task's answer."""
        source = Source(self.vault.git, f"eval:{tree}", str(self.case.repository))
        environment = Verification.of(self.app).environment(source, await self.vault.commit(tree))
        return replace(environment, verify=self.case.commands or environment.verify)

    async def _with_tests(self, tree: str) -> str:
        """Whatever was done to tests, or to how they are run, is undone."""
        verification = Verification.of(self.app)

        def withheld(path: str) -> bool:
            return path in self.case.tests or verification.is_test(path) or verification.is_test_config(path)

        return await self.vault.overlaid(tree, self.case.after, withheld)

    async def _reached(self, tree: str) -> int:
        paths = [path for path in self.case.tests if path.endswith(".py")]
        if not paths:
            return 0
        results = await self._run(await self.vault.rewritten(tree, paths, marking.marked), [marking.COUNT])
        count = results[-1].output.strip() if results[-1].command == marking.COUNT else ""
        return int(count) if count.isdecimal() else 0

    async def _run(self, tree: str, commands: Sequence[str] = ()) -> Sequence[CommandResult]:
        environment = await self.environment(await self._with_tests(self.case.before))
        commit = await self.vault.commit(tree, environment.commit)
        source = Source(self.vault.git, environment.repository)
        return await Verification.of(self.app).run(source, commit, environment, commands)

    @property
    def repository(self) -> str:
        return f"local:{self.case.repository}"


def _named(results: Sequence[CommandResult], *outcomes: str) -> list[str]:
    return [test.name for result in results for test in result.tests or () if test.outcome in outcomes]


def _failure(results: Sequence[CommandResult], excused: Sequence[str]) -> str | None:
    for result in results:
        failing = set(_named([result], "failed", "error"))
        is_excused = failing and failing <= set(excused) and not result.problem
        if (result.code != 0 or failing) and not is_excused:
            end = result.problem if result.code is None else f"exited {result.code}"
            last = one_line(result.output.strip().rpartition("\n")[2], 200)
            return f"`{one_line(result.command, 80)}` {end}" + (f" ({last})" if last else "")
    return None
