"""The interface of a worker, which does one pipeline stage in a private clone and never talks to the forge."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, final

from deile._contracts.environments import BaseUnusable, EnvironmentProvider, EnvironmentSpec, PreparedCheckout
from deile._contracts.errors import UsageError
from deile._contracts.events import Event, Listener, Notice, ToolStarted

if TYPE_CHECKING:
    from deile._app.app import App
    from deile._contracts.money import Cap
    from deile.hookspecs import Route, Stage, WorkerSpec
    from deile_support.verification import CommandResult, VerifyRequest


@dataclass(frozen=True)
class Task:
    """One stage of work. `brief` is the prompt, `folder` is the clone, and `route` gives the model and effort."""

    stage: Stage
    brief: str
    folder: Path
    route: Route
    _: KW_ONLY
    subject: str = ""
    """The ledger subject under which its costs are recorded."""
    repository: str = ""
    """The `Forge.key` of the repository that the directory is a clone of."""
    generated_files: tuple[str, ...] = ()
    """Patterns, as in .gitignore, for files that are never committed."""
    deny: tuple[str, ...] = ()
    """Permission rules for tool calls that must not run, in addition to those where the worker runs."""
    caps: tuple[Cap, ...] = ()
    resume: str | None = None
    """An earlier session to resume."""
    fresh_above: float | None = None
    """If given, start a new session when the earlier one is gone or fills this share of the context window."""
    started: Callable[[str], Awaitable[None]] | None = None
    """The worker calls this with its session's id as soon as it has one, so that interrupted work can resume."""
    persona: str | None = None
    """The persona to use, if the worker supports personas."""
    payer: str | None = None
    """For a worker on another machine: the session whose budget it spends."""
    environment: EnvironmentSpec | None = None
    """The dependencies that `Worker.dispatch` installs in the clone first, so that its tests can run."""
    prepared: PreparedCheckout | None = None
    """The variables and paths that commands need to use that environment. `Worker.dispatch` sets it."""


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
        """Prepare the clone and call `work`. `deile pause` interrupts it. `parent` is the caller's `traceparent`."""

        def count_tool_calls(event: Event) -> None:
            calls = int(span.get("deile.tool_calls", 0))
            span["deile.tool_calls"] = calls + 1 if isinstance(event, ToolStarted) else calls
            listener(event)

        with self.app.telemetry.span("deile.dispatch", parent=parent) as span:
            span |= {"deile.worker": self.spec.name, "deile.stage": task.stage}
            async with self.app.pause.interrupting(), AsyncExitStack() as exits:
                if task.environment and not self.remote:
                    prepare = EnvironmentProvider.of(self.app).prepare
                    try:
                        preparing = prepare(task.folder, task.environment, lambda text: listener(Notice(text)))
                        task = replace(task, prepared=await exits.enter_async_context(preparing))
                    except BaseUnusable as error:  # The verifier's machine may have tools that this one lacks.
                        listener(Notice(f"The tests cannot run in this worker's clone. {error}"))
                return await self.work(task, count_tool_calls)

    async def prove(self, request: VerifyRequest) -> Sequence[CommandResult]:
        """Run the request's verification commands, and return a result for each. Only a verifier implements this."""
        raise UsageError(f"The worker {self.spec.name} runs no proofs.")

    async def check(self, route: Route) -> None:  # noqa: B027
        """Raise `UsageError` if this route cannot work, as when a key is missing. It must not call a model."""

    @abstractmethod
    async def work(self, task: Task, listener: Listener) -> Outcome:
        """Carry out the brief. Raise `LimitReached` at a cap and `ProviderError` when the model fails."""
