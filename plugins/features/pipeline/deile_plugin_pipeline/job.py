"""One step on one issue: what it works with."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from deile.api import App, Forge, Recipe, Record, Sandbox, detect_recipe
from deile_plugin_pipeline import config
from deile_plugin_pipeline.decide import Observation
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.narration import Narrator


class Halt(Exception):
    """The issue cannot go on without a person."""

    def __init__(self, reason: str, *, limit: bool = False) -> None:
        super().__init__(reason)
        self.limit = limit


def subject_of(forge: Forge, number: int) -> str:
    return f"{forge.key}#{number}"


def branch_of(number: int) -> str:
    return f"auto/issue-{number}"


@dataclass(frozen=True)
class Job:
    app: App
    forge: Forge
    mirror: Mirror
    narrator: Narrator
    seen: Observation
    recipes: dict[str, Recipe]
    """Detected recipes by base commit, shared between jobs."""

    @property
    def number(self) -> int:
        return self.seen.issue.number

    @property
    def subject(self) -> str:
        return subject_of(self.forge, self.number)

    @property
    def branch(self) -> str:
        return branch_of(self.number)

    @property
    def folder(self) -> Path:
        return self.mirror.folder / str(self.number)

    @property
    def base(self) -> str:
        assert self.seen.base
        return self.seen.base

    @property
    def head(self) -> str:
        assert self.seen.head
        return self.seen.head

    async def record(self, record: Record) -> None:
        await self.app.ledger.append(record, subject=self.subject)

    def say(self, stage: str, text: str, outcome: str = "") -> None:
        self.narrator.say(self.number, stage, text, outcome)

    async def recipe(self) -> Recipe:
        """From settings, or else from the base. Never from the change under test."""
        settings = self.app.settings
        if settings.source(config.VERIFY.key):
            return Recipe(settings[config.SETUP], settings[config.VERIFY])
        if (found := self.recipes.get(self.base)) is None:
            async with self.mirror.checkout(self.folder / "detect", self.base, self.branch) as git:
                found = await detect_recipe(git.folder, self.app.env, installed=self.app.project)
            self.recipes.clear()
            self.recipes[self.base] = found
        return Recipe(settings[config.SETUP] if settings.source(config.SETUP.key) else found.setup, found.verify)

    @contextmanager
    def sandbox(self, folder: Path) -> Iterator[Sandbox]:
        with tempfile.TemporaryDirectory(prefix="deile-", ignore_cleanup_errors=True) as scratch:
            yield self.app.sandbox(Path(scratch), [folder])
