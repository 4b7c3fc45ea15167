"""`dispatch_parallel_subagents`."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from deile.api import (
    Agent,
    Assignment,
    DeileError,
    Event,
    Execute,
    Need,
    Notice,
    Read,
    Subtask,
    Task,
    Tool,
    ToolContext,
    ToolError,
    ToolFinished,
    ToolStarted,
    UserMessage,
    Write,
    find_persona,
    first_line,
    scratch_folder,
)
from deile.hookspecs import Route
from deile_plugin_subagents import PARALLEL, RUNNER, TIME
from deile_plugin_subagents.copies import Copies

_ANSWER_CHARACTERS = 10_000
_COPY = (
    "You work in a copy of the project, without the files that git ignores. Your changes are merged when you finish."
)


class Errand(BaseModel):
    description: str = Field(description="A few words")
    prompt: str = Field(description="All that it needs to know: it sees nothing of this conversation")
    persona: str = Field("developer", description="analyst, architect and reviewer only read, and start sooner")
    model: str | None = Field(None, description="PROVIDER:MODEL, if not yours")


class Dispatch(Tool):
    """Run independent subtasks at once, each in a clean session. One that may write gets a copy of the project, and its
    changes are merged back: give each its own files."""

    subtasks: list[Errand] = Field(min_length=2, max_length=5)

    def needs(self, context: ToolContext) -> Sequence[Need]:
        writes = not all(find_persona(context.app, one.persona).read_only for one in self.subtasks)
        needs: list[Need] = [Write(context.root) if writes else Read(context.root)]
        # A server asks no questions, so one is asked here for all that it may do.
        return needs + [Execute("sub-agents on the remote worker")] * (context.app.settings[RUNNER] == "worker")

    def caption(self) -> str:
        return "; ".join(one.description for one in self.subtasks)

    async def run(self, context: ToolContext) -> str:
        slots = asyncio.Semaphore(context.app.settings[PARALLEL])
        with scratch_folder() as place:
            copies = Copies(context.app, context.root, place)
            children = [_Child(context, copies, number, one) for number, one in enumerate(self.subtasks, 1)]
            async with asyncio.TaskGroup() as group:
                reports = [group.create_task(child.report(slots)) for child in children]
        text = "\n\n".join(report.result() for report in reports)
        if not any(child.finished for child in children):
            raise ToolError(text)
        return text


@dataclass
class _Child:
    context: ToolContext
    copies: Copies
    number: int
    errand: Errand
    finished: bool = False
    _copy: Path | None = None

    async def report(self, slots: asyncio.Semaphore) -> str:
        self._tell("waiting")
        async with slots:
            self._tell("running")
            try:
                text = await self._answer()
            except asyncio.CancelledError:
                if changes := await self._changes():
                    self.context.listener(Notice(f"Sub-agent {self.number} was stopped. {changes}"))
                raise
            changes = await self._changes()
        state: Literal["done", "failed"] = "done" if self.finished else "failed"
        self._tell(state, changes if self.finished else first_line(text, 200))
        parts = [f"## {self.number}. {self.errand.description}: {state}", text[-_ANSWER_CHARACTERS:], changes]
        return "\n".join(filter(None, parts))

    async def _answer(self) -> str:
        try:
            async with asyncio.timeout(self.context.app.settings[TIME]):
                text, self.finished = await self._work(), True
        except TimeoutError:
            return f"It ran out of time ({TIME.key})."
        except Exception as error:  # noqa: BLE001  One failure spares the others.
            return str(error) if isinstance(error, DeileError) else f"{type(error).__name__}: {error}"
        return text

    async def _work(self) -> str:
        context, app, errand = self.context, self.context.app, self.errand
        persona, remote = find_persona(app, errand.persona), app.settings[RUNNER] == "worker"
        folder = await self.copies.make(str(self.number)) if remote or not persona.read_only else None
        self._copy = None if persona.read_only else folder
        brief = f"{errand.prompt}\n\n{_COPY}" if self._copy else errand.prompt
        if remote and folder:
            route, repository = Route("deile", errand.model), (await app.forge()).key
            task = Task(
                "implement", brief, folder, route, repository=repository, persona=persona.name, payer=context.session
            )
            return (await app.worker("deile").dispatch(task, self._hear)).text
        if folder:
            (folder / context.folder.relative_to(context.root)).mkdir(parents=True, exist_ok=True)
        name = f"sub-agent {self.number}"
        terms = Assignment(persona=persona.name, model=errand.model, parent=context, root=folder, name=name)
        async with Agent(app, self._hear, terms=terms) as agent:
            return await agent.turn(UserMessage(brief))

    async def _changes(self) -> str:
        if not self._copy:
            return ""
        try:
            return await self.copies.bring_back(
                self._copy, lambda path: self.context.allows(Write(path)), finished=self.finished
            )
        except (DeileError, OSError) as error:
            self.finished = False
            return f"Its changes could not be brought back: {error}"

    def _hear(self, event: Event) -> None:
        match event:
            case ToolStarted(name=name, caption=caption):
                self._tell("running", f"{name} {caption}")
            case ToolFinished(ok=False, text=text) | Notice(text=text):
                self._tell("running", first_line(text, 200))

    def _tell(self, state: Literal["waiting", "running", "done", "failed"], text: str = "") -> None:
        self.context.listener(Subtask(self.number, self.errand.description, state, text))
