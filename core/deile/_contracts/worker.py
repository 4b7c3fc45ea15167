"""A worker edits a private clone and answers. It never talks to the forge."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, final

from deile._contracts.errors import UsageError
from deile._contracts.events import Event, Listener, Notice, ToolStarted
from deile._contracts.verification import (
    BaseUnusable,
    CommandResult,
    EnvironmentSpec,
    PreparedCheckout,
    Verification,
    VerifyRequest,
)

if TYPE_CHECKING:
    from deile._app.app import App
    from deile._contracts.money import Cap
    from deile.hookspecs import Route, Stage, WorkerSpec


@dataclass(frozen=True)
class Task:
    stage: Stage
    brief: str
    folder: Path
    route: Route
    _: KW_ONLY
    subject: str = ""
    """What its costs are filed under in the ledger."""
    repository: str = ""
    """The `Forge.key` of the repository that the folder is a clone of."""
    litter: tuple[str, ...] = ()
    """What is never committed there, as in .gitignore."""
    caps: tuple[Cap, ...] = ()
    resume: str | None = None
    """An earlier session to go on with."""
    fresh_above: float | None = None
    """If given, the brief is whole: start afresh if the earlier session is gone or fills this share of the window."""
    started: Callable[[str], Awaitable[None]] | None = None
    """Call it with the session's id as soon as that is known, so that work which is cut short can be resumed."""
    persona: str | None = None
    """For a worker that knows personas."""
    payer: str | None = None
    """A session whose budget a worker's server is to spend."""
    environment: EnvironmentSpec | None = None
    """What `Worker.dispatch` puts into the folder first, so that its tests can run."""
    prepared: PreparedCheckout | None = None
    """Set by `Worker.dispatch` once that is done. Commands in the folder need it."""


@dataclass(frozen=True)
class Outcome:
    text: str
    """The worker's final message."""
    session: str


class Worker(ABC):
    remote: ClassVar[bool] = False
    """Whether it works on another machine, which prepares the checkout itself."""

    def __init__(self, app: App, spec: WorkerSpec) -> None:
        self.app, self.spec = app, spec

    @final
    async def dispatch(self, task: Task, listener: Listener, *, parent: str | None = None) -> Outcome:
        """How to call `work`: it is traced, under `parent` if that is a caller's `traceparent`, and a pause ends it."""

        def counting(event: Event) -> None:
            span["deile.tool_calls"] = int(span.get("deile.tool_calls", 0)) + isinstance(event, ToolStarted)
            listener(event)

        with self.app.telemetry.span("deile.dispatch", parent=parent) as span:
            span |= {"deile.worker": self.spec.name, "deile.stage": task.stage}
            async with self.app.pause.interrupting(), AsyncExitStack() as exits:
                if task.environment and not self.remote:
                    prepare = Verification.of(self.app).prepare
                    try:
                        preparing = prepare(task.folder, task.environment, lambda text: listener(Notice(text)))
                        task = replace(task, prepared=await exits.enter_async_context(preparing))
                    except BaseUnusable as error:  # The verifier's machine may have tools that this one lacks.
                        listener(Notice(f"The tests cannot run in this worker's clone. {error}"))
                return await self.work(task, counting)

    async def prove(self, request: VerifyRequest) -> Sequence[CommandResult]:
        """One result for each command that was run."""
        raise UsageError(f"The worker {self.spec.name} runs no proofs.")

    async def check(self, route: Route) -> None:  # noqa: B027
        """Raise `UsageError` if this route cannot work as things are set up. It must cost nothing."""

    @abstractmethod
    async def work(self, task: Task, listener: Listener) -> Outcome:
        """Carry out the brief. Raise `LimitReached` at a cap and `ProviderError` when the model fails."""
