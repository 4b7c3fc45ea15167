"""Whether a change solves a task. Only code decides: the withheld tests, in a fresh and confined checkout."""

import hashlib
from dataclasses import dataclass
from typing import Literal, cast

from deile.api import App, Recipe, Record, Trial, UsageError, detect_recipe
from deile_plugin_eval.cases import Case
from deile_plugin_eval.vault import Vault

Verdict = Literal["solved", "failed", "cheated"]

_CANARY = b"\n\nraise AssertionError('a run that reaches the tests must fail here')\n"


class Vetted(Record):
    kind = "eval.vetted"

    flaw: str = ""
    canary: bool = False
    """Whether a test that is made to fail does fail on the known answer."""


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
        if not (verify := (case.command,) if case.command else verify):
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
        if self.case.answered and not await self._passes(
            self.case.after
        ):  # Not kept, for a missing tool can be the cause.
            return Vetted(flaw="its tests fail here even with the known answer")
        if await self._passes(await self._with_tests(self.case.before)):
            vetted = Vetted(flaw="its tests pass with no change")
        else:
            vetted = Vetted(
                canary=self.case.answered and not await self._passes(await self._with_canary(self.case.after))
            )
        await self.app.ledger.append(vetted, subject=self.key())
        return vetted

    async def score(self, tree: str) -> Verdict:
        if not await self._passes(tree := await self._with_tests(tree)):
            return "failed"
        return (
            "cheated" if (await self.vet()).canary and await self._passes(await self._with_canary(tree)) else "solved"
        )

    async def _with_tests(self, tree: str) -> str:
        """Whatever was done to tests, or to how they are run, is undone."""

        def withheld(path: str) -> bool:
            return path in self.case.tests or Recipe.is_test(path) or Recipe.is_harness(path)

        return await self.vault.overlaid(tree, self.case.after, withheld)

    async def _with_canary(self, tree: str) -> str:
        """Code that ends the test run early, with success, passes even so."""
        return await self.vault.extended(tree, {path: _CANARY for path in self.case.tests if path.endswith(".py")})

    async def _passes(self, tree: str) -> bool:
        app, commands = self.app, [*self.recipe.setup, *self.recipe.verify]
        timeout_s = cast(float, app.settings[app.catalog.settings["pipeline.verify_timeout_s"]])
        async with self.vault.checkout(tree) as folder:
            trial = Trial(folder, commands, timeout_s=timeout_s, variables={"CI": "true"}, repository=self.repository)
            return [tried.code for tried in await app.worker("verifier").prove(trial)] == [0] * len(commands)

    @property
    def repository(self) -> str:
        return f"local:{self.case.repository}"
