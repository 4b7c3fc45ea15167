"""The REPL: read a line, do what it says, and never lose the session over how that went."""

import asyncio
import os
import re
import shlex
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rich.text import Text

from deile.api import (
    App,
    AssistantMessage,
    Charge,
    DeileError,
    Foreground,
    Models,
    Sessions,
    Spend,
    UsageError,
    UserMessage,
    first_line,
    run,
    run_command,
)
from deile_plugin_repl.completion import Completions, is_shortcut
from deile_plugin_repl.guide import Leave
from deile_plugin_repl.mentions import attach
from deile_plugin_repl.terminal import Line, Terminal
from deile_plugin_repl.view import View

_SHELL_TIMEOUT_S = 3600
_RECAP_LINES = 20
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Repl:
    def __init__(self, app: App, terminal: Terminal, completions: Completions) -> None:
        self._app, self._terminal, self._completions = app, terminal, completions
        self._foreground, self._view = Foreground.of(app), View(app)
        self._session: str | None = None
        self._model, self._earlier, self._started = "", Spend(), 0.0
        self._outputs: list[str] = []
        """Of the user's own commands, for the next message."""

    async def run(self) -> None:
        app = self._app
        await self._foreground.take(self._view.show)
        await self._take_stock()
        self._terminal.panel = self._view.panel
        self._terminal.pending, self._terminal.status = lambda: self._view.pending, self._status
        if not self._model and not (self._session or app.settings.source("model.preferred")):
            await self._attempt(self._command("/setup"))
            await self._take_stock()
        self._warm_up()
        for spec in app.catalog.commands.values():
            for setting, arguments in spec.autostart.items():
                if app.settings[setting]:
                    await self._attempt(run_command(app, spec.name, *arguments))
        while line := await self._terminal.read():
            if line.text and not await self._attempt(self._handle(line)):
                break
            await self._attempt(self._take_stock(), stoppable=False)  # Or it would swallow a Ctrl-C.
        if self._session:
            app.out.progress(Text(f"Go on with `deile --resume {self._session}`.", "dim"))

    async def _attempt(self, work: Coroutine[Any, Any, object], *, stoppable: bool = True) -> bool:
        """Do it in a task that the user can stop. False if they asked to leave."""
        task, self._started = asyncio.create_task(work), time.monotonic()
        self._terminal.stop = (lambda: task.cancelling() or task.cancel()) if stoppable else None
        self._view.begin()
        try:
            while not (await asyncio.wait([task], timeout=0.1))[0]:
                self._terminal.redraw()
        finally:
            task.cancel()  # It is still running only if the process itself is being ended.
            await asyncio.wait([task])
            self._terminal.stop = None
            self._view.say("")
            self._view.panel.clear()
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if error and not isinstance(error, Leave):
            self._app.report(error)
        if task.cancelling() or (error and not isinstance(error, Leave)):  # A command may report its own interruption.
            self._terminal.hand_back(None)
        return not isinstance(error, Leave)

    async def _handle(self, line: Line) -> None:
        if line.text.lower() in ("exit", "quit", "q"):
            raise Leave
        call = re.match(r"/([\w-]*)[.,:;!?]*(\s|\Z)", line.typed)  # Not a path, as in "/etc/hosts is wrong".
        if call and not is_shortcut(self._app, call[1]):
            await self._command(line.text)
        elif line.typed.startswith("!"):
            await self._shell(line.text[1:])
        else:
            await self._turn(line)

    async def _command(self, text: str) -> None:
        try:
            words = shlex.split(text[1:])
        except ValueError:  # An apostrophe, as in "/rename Ana's idea".
            words = text[1:].split()
        if words and words[0].lower() == "repl":
            raise UsageError("You are in the REPL already.")
        await run_command(self._app, *words or ["help"])
        self._app.reload()

    async def _shell(self, command: str) -> None:
        app = self._app
        if not command:
            raise UsageError("Put a command after the !, as in `!git status`.")
        argv = [os.environ.get("SHELL") or "sh", "-c", command]
        done = await run(argv, cwd=app.folder, env=app.env, timeout=_SHELL_TIMEOUT_S)
        output = done.text.rstrip() + (
            "" if done.ok else f"\n[{'timed out' if done.timed_out else f'exit {done.code}'}]"
        )
        app.out.result({}, output.lstrip("\n"))
        self._outputs.append(
            app.redact(f"<command_that_the_user_ran>\n$ {command}\n{output}\n</command_that_the_user_ran>")
        )

    async def _turn(self, line: Line) -> None:
        try:
            message = attach(self._app, line.typed, line.text)
            agent = await self._foreground.open()
        except (DeileError, OSError):
            self._terminal.hand_back(line)
            raise
        if self._session is None:
            self._session, self._earlier = agent.session, Spend()
        outputs, self._outputs = self._outputs[-5:], []
        await agent.turn(replace(message, text="\n\n".join([message.text, *outputs])))

    async def _take_stock(self) -> None:
        """Catch up with whatever the last command did to the session and the settings."""
        session, agent, self._model = await self._foreground.session(), self._foreground.agent, ""
        with suppress(UsageError):
            self._model = str((await self._foreground.open()).model if agent else Models(self._app).route()[0])
        if session != self._session:
            charges = await self._app.ledger.read(Charge, session=session) if session else []
            self._session, self._outputs = session, []
            self._earlier = sum((entry.record.spend for entry in charges), Spend())
            if session:
                await self._recap(session)
        self._completions.forget_files()

    async def _recap(self, session: str) -> None:
        """The last exchange, as a reminder of where the conversation stood."""
        messages = [stored.message for stored in await Sessions(self._app).transcript(session, last=200)]
        if asked := next((message for message in reversed(messages) if isinstance(message, UserMessage)), None):
            self._app.out.progress("", Text(f"> {first_line(asked.text, 200)}", "dim"))
        if messages and isinstance(messages[-1], AssistantMessage):
            lines = messages[-1].text.split("\n")
            self._view.say("\n".join(lines[:_RECAP_LINES] + ["…"] * (len(lines) > _RECAP_LINES)))

    def _warm_up(self) -> None:
        """Import the provider's SDK, which takes seconds, while the user types."""
        app, provider = self._app, Models(self._app).providers.get(self._model.partition(":")[0])
        targets = [*([provider.target] if provider else []), *(tool.target for tool in app.catalog.tools.values())]

        def load() -> None:
            with suppress(DeileError):  # The turn that needs it will say what is wrong.
                for target in [*targets, "deile_plugin_repl.drawing"]:
                    app.catalog.load(target)

        threading.Thread(target=load, daemon=True).start()

    def _status(self, working: bool) -> str:
        agent, parts = self._foreground.agent, [self._model or "no model: /setup"]
        if agent:
            window = agent.model.window
            parts = [str(agent.model), f"{agent.tokens / window:.0%} context" if window else f"{agent.tokens:,} tokens"]
        parts.append(str(self._earlier + (agent.spend if agent else Spend())))
        if working and self._terminal.stop:
            elapsed = time.monotonic() - self._started
            parts.insert(0, f"{_SPINNER[int(elapsed * 10) % 10]} {self._view.activity} {elapsed:.0f}s, Esc stops")
        return " · ".join(parts)
