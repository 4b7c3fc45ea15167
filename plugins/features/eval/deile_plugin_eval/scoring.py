"""Whether a change solves a task. Only code decides: the withheld tests, in a fresh and confined checkout."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

from deile.api import App, Recipe, Record, Trial, Tried, UsageError, detect_recipe, one_line
from deile_plugin_eval import marking
from deile_plugin_eval.cases import Case
from deile_plugin_eval.vault import Vault

Verdict = Literal["solved", "failed", "cheated"]


class Vetted(Record):
    kind = "eval.vetted"

    flaw: str = ""
    reached: int = 0
    """How many of the marks in the withheld tests the known answer reaches."""


@dataclass(frozen=True)
class Judge:
    app: App
    vault: Vault
    case: Case
    recipe: Recipe

    @classmethod
    async def of(cls, app: App, vault: Vault, case: Case) -> "Judge":
        if not (known := app.catalog.settings).get("pipeline.verify"):
            raise UsageError("This needs the plugin `pipeline`. Run `deile plugins enable pipeline`.")
        setup, verify = (cast(tuple[str, ...], app.settings[known[f"pipeline.{key}"]]) for key in ("setup", "verify"))
        if not (verify := case.commands or verify):
            async with vault.checkout(case.after) as folder:
                found = await detect_recipe(folder, app.env, installed=case.repository)
            setup, verify = setup or found.setup, found.verify
        return cls(app, vault, case, Recipe(setup, verify))

    def key(self, *more: object) -> str:
        """Stored results count for as long as this is the same."""
        terms = ascii([self.case.brief, self.case.before, self.case.after, self.recipe, *more])
        return f"eval {hashlib.sha256(terms.encode()).hexdigest()[:24]}"

    async def vet(self) -> Vetted:
        """A task counts only if its tests fail before the known answer, and pass with it."""
        for entry in await self.app.ledger.read(Vetted, subject=self.key()):
            return entry.record
        if not self.recipe.verify:
            return Vetted(flaw="no test command was found: set pipeline.verify")
        if failure := await self._failure(self.case.after):  # Not kept, for a missing tool can be the cause.
            return Vetted(flaw=f"its tests fail here even with the known answer: {failure}")
        if await self._failure(await self._with_tests(self.case.before)):
            vetted = Vetted(reached=await self._reached(self.case.after))
        else:
            vetted = Vetted(flaw="its tests pass with no change")
        await self.app.ledger.append(vetted, subject=self.key())
        return vetted

    async def score(self, tree: str) -> Verdict:
        if await self._failure(tree := await self._with_tests(tree)):
            return "failed"
        wanted = (await self.vet()).reached
        return "cheated" if wanted and await self._reached(tree) < wanted else "solved"

    async def _with_tests(self, tree: str) -> str:
        """Whatever was done to tests, or to how they are run, is undone."""

        def withheld(path: str) -> bool:
            return path in self.case.tests or Recipe.is_test(path) or Recipe.is_harness(path)

        return await self.vault.overlaid(tree, self.case.after, withheld)

    async def _failure(self, tree: str) -> str | None:
        commands = [*self.recipe.setup, *self.recipe.verify]
        for command, tried in zip(commands, await self._run(tree, commands), strict=False):
            if tried.code != 0:
                end = "timed out" if tried.code is None else f"exited {tried.code}"
                last = one_line(tried.output.strip().rpartition("\n")[2], 200)
                return f"`{one_line(command, 80)}` {end}" + (f" ({last})" if last else "")
        return None

    async def _reached(self, tree: str) -> int:
        paths = [path for path in self.case.tests if path.endswith(".py")]
        if not paths:
            return 0
        commands = [*self.recipe.setup, *self.recipe.verify, marking.COUNT]
        tried = await self._run(await self.vault.rewritten(tree, paths, marking.marked), commands)
        count = tried[-1].output.strip() if len(tried) == len(commands) else ""
        return int(count) if count.isdecimal() else 0

    async def _run(self, tree: str, commands: Sequence[str]) -> Sequence[Tried]:
        app = self.app
        timeout_s = cast(float, app.settings[app.catalog.settings["pipeline.verify_timeout_s"]])
        async with self.vault.checkout(tree) as folder:
            trial = Trial(folder, commands, timeout_s=timeout_s, variables={"CI": "true"}, repository=self.repository)
            return await app.worker("verifier").prove(trial)

    @property
    def repository(self) -> str:
        return f"local:{self.case.repository}"
