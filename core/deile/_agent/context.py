"""The core's implementation of `ToolContext`: what a tool can use of its session."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from deile._agent.assignment import Assignment, Choice, Question
from deile._agent.permissions import Permissions
from deile._app.app import App
from deile._contracts.environments import PreparedCheckout
from deile._contracts.messages import UserMessage
from deile._contracts.tool import Need, ToolContext, ToolError
from deile._system import process
from deile._system.git import shared_git_directories
from deile._system.paths import project_root
from deile._system.sandbox import Sandbox
from deile._system.scratch import temporary_directory
from deile.hookspecs import ToolSpec

_T = TypeVar("_T")


class Context(ToolContext):
    running = ToolSpec("read_file", "", risk="read")
    """The tool whose call is in progress. Before the first call, observers are checked against read_file's rules."""

    def __init__(
        self,
        app: App,
        session: str,
        clone: Path | None,
        exits: AsyncExitStack,
        consult: Callable[[UserMessage, str | None], Awaitable[str]],
        terms: Assignment,
        prepared: PreparedCheckout | None = None,
    ) -> None:
        self.app = app
        self.session = session
        self.folder = clone or app.folder
        self.root = clone or project_root(app.folder)
        parent = cast(Context | None, terms.parent)
        if parent:
            self.root = terms.root or parent.root
            self.folder = self.root / parent.folder.relative_to(parent.root)
        self.delegated = parent is not None
        self.name = terms.name
        self.ask: Callable[[Question], Awaitable[Choice | None]] | None = parent.ask if parent else terms.ask
        self.scratch = exits.enter_context(temporary_directory())
        self.unattended = clone is not None
        self.permissions: Permissions = Permissions(
            app.active_project,
            self.root,
            self.scratch,
            unattended=self.unattended,
            parent=parent.permissions if parent else None,
        )
        self._clone = clone or terms.root
        self._consult = consult
        self._prepared = prepared
        self._states: dict[type, Any] = {}
        self._processes: list[process.Process] = []
        exits.push_async_callback(self._stop_processes)

    @property
    def read_only(self) -> bool:
        return self.permissions.read_only_persona is not None

    @property
    def running_programs(self) -> int:
        return sum(started.code is None for started in self._processes)

    def path(self, text: str) -> Path:
        if "\0" in text:
            raise ToolError("A path cannot hold a NUL character.")
        return self.folder / (Path(text).expanduser() if text == "~" or text.startswith("~/") else text)

    def allows(self, need: Need) -> bool:
        return self.permissions.judge(self.running, [need]).verdict == "allow"

    def state(self, kind: type[_T]) -> _T:
        if kind not in self._states:
            self._states[kind] = kind()
        state: _T = self._states[kind]
        return state

    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: Path | None = None,
        variables: Mapping[str, str] | None = None,
        log: Path | None = None,
    ) -> process.Process:
        # `env` sets the model's variables inside the sandbox. Outside, LD_PRELOAD or PATH would act on bwrap itself.
        assignments = [f"{name}={value}" for name, value in (variables or {}).items()]
        argv = ["env", "--", *assignments, *argv] if assignments else argv
        wrapped, env = self._sandbox.wrap(argv, self.app.env, self._prepared.variables if self._prepared else None)
        started = await process.start(wrapped, cwd=cwd or self.folder, env=env, log=log, sweep=True)
        self._processes = [*(other for other in self._processes if other.code is None), started]
        return started

    async def consult(self, message: UserMessage, model: str | None = None) -> str:
        return await self._consult(message, model)

    def apply_settings(self) -> None:
        self.permissions.read_rules(self.app.settings)
        vars(self).pop("_sandbox", None)  # Clears the cached property, so that it is built from the new settings.

    @cached_property
    def _sandbox(self) -> Sandbox:
        writable = [self.root, *(() if self._clone else shared_git_directories(self.root))]
        sandbox = self.app.sandbox(self.scratch, writable)
        return self._prepared.apply(sandbox) if self._prepared else sandbox

    async def _stop_processes(self) -> None:
        for running in self._processes:
            await running.stop()
