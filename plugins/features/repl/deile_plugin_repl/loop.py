"""The REPL's main loop: read a line and handle it. An error is reported, and never ends the session."""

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

from deile.api import App, AssistantMessage, DeileError, Foreground, Models, UsageError, UserMessage, run, run_command
from deile.internal import Charge, Spend, core_settings, first_line
from deile_plugin_repl.completion import Completions, is_shortcut
from deile_plugin_repl.guide import ExitRepl
from deile_plugin_repl.mentions import attach_mentions
from deile_plugin_repl.setup import set_up_model
from deile_plugin_repl.terminal import Line, Terminal
from deile_plugin_repl.view import View
from deile_support.sessions import Sessions

_SHELL_TIMEOUT_S = 3600
_MAX_SHELL_OUTPUTS = 5
_RECAP_LINES = 20
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_SLASH_COMMAND = re.compile(r"/(?P<name>[\w-]*)[.,:;!?]*(\s|\Z)")
"""Matches `/name` at the start of a line, but not a path, as in "/etc/hosts is wrong"."""


class Repl:
    def __init__(self, app: App, terminal: Terminal, completions: Completions) -> None:
        self._app = app
        self._terminal = terminal
        self._completions = completions
        self._foreground = Foreground.of(app)
        self._view = View(app)
        self._session: str | None = None
        self._model = ""
        self._earlier_spend = Spend()
        """What the session had cost before it was opened here."""
        self._task_started_at = 0.0
        self._shell_outputs: list[str] = []
        """The output of the user's `!` commands, to send with the next message."""

    async def run(self) -> None:
        app = self._app
        await self._foreground.take(self._view.show)
        await self._refresh()
        self._terminal.subagents = self._view.subagents
        self._terminal.pending = lambda: self._view.pending
        self._terminal.status = self._status_line
        is_first_run = not (self._model or self._session or app.settings.source(core_settings.MODEL.key))
        if is_first_run:
            await self._run_task(set_up_model(app))
            app.reload()
            await self._refresh()
        self._preload_in_background()
        for spec in app.catalog.commands.values():
            for setting, arguments in spec.autostart.items():
                if app.settings[setting]:
                    await self._run_task(run_command(app, spec.name, *arguments))

        while line := await self._terminal.read():
            if line.text:
                keep_going = await self._run_task(self._handle(line))
                if not keep_going:
                    break
            await self._run_task(self._refresh(), stoppable=False)  # If stoppable, it would swallow a Ctrl-C.
        if self._session:
            app.out.progress(Text(f"Continue with `deile --resume {self._session}`.", "dim"))

    async def _run_task(self, work: Coroutine[Any, Any, object], *, stoppable: bool = True) -> bool:
        """Run `work` in a task that the user can stop, and report its error. Returns False if the REPL should exit."""
        task = asyncio.create_task(work)
        self._task_started_at = time.monotonic()

        def stop() -> None:
            if not task.cancelling():
                task.cancel()

        self._terminal.stop = stop if stoppable else None
        self._view.begin()
        try:
            while True:
                await asyncio.wait([task], timeout=0.1)
                if task.done():
                    break
                self._terminal.redraw()
        finally:
            task.cancel()  # The task is still running only if the process itself is being ended.
            await asyncio.wait([task])
            self._terminal.stop = None
            self._view.flush()
            self._view.subagents.clear()
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if isinstance(error, ExitRepl):
            return False
        if error:
            self._app.report(error)
        if error or task.cancelling():  # A command that handles its own interruption raises no error.
            self._terminal.return_to_editor(None)
        return True

    async def _handle(self, line: Line) -> None:
        if line.text.lower() in ("exit", "quit", "q"):
            raise ExitRepl
        command = _SLASH_COMMAND.match(line.typed)
        if command and not is_shortcut(self._app, command["name"]):
            await self._run_slash_command(line.text[1:])
        elif line.typed.startswith("!"):
            await self._run_shell_command(line.text[1:])
        else:
            await self._run_turn(line)

    async def _run_slash_command(self, text: str) -> None:
        try:
            words = shlex.split(text)
        except ValueError:  # An unmatched apostrophe, as in "/rename Ana's idea".
            words = text.split()
        if not words:
            words = ["help"]
        if words[0].lower() == "repl":
            raise UsageError("You are in the REPL already.")
        await run_command(self._app, *words)
        self._app.reload()

    async def _run_shell_command(self, command: str) -> None:
        app = self._app
        if not command:
            raise UsageError("Put a command after the !, as in `!git status`.")
        argv = [os.environ.get("SHELL") or "sh", "-c", command]
        result = await run(argv, cwd=app.folder, env=app.env, timeout=_SHELL_TIMEOUT_S)
        output = result.text.rstrip()
        if not result.ok:
            output += "\n[timed out]" if result.timed_out else f"\n[exit {result.code}]"
        app.out.result({}, output.lstrip("\n"))
        note = f"<command_that_the_user_ran>\n$ {command}\n{output}\n</command_that_the_user_ran>"
        self._shell_outputs.append(app.redact(note))

    async def _run_turn(self, line: Line) -> None:
        try:
            message = attach_mentions(self._app.active_project, self._app.out, line.typed, line.text)
            agent = await self._foreground.open()
        except (DeileError, OSError):
            self._terminal.return_to_editor(line)
            raise
        if self._session is None:
            self._session = agent.session
            self._earlier_spend = Spend()
        text = "\n\n".join([message.text, *self._shell_outputs[-_MAX_SHELL_OUTPUTS:]])
        self._shell_outputs = []
        await agent.turn(replace(message, text=text))

    async def _refresh(self) -> None:
        """Pick up what the last command changed: the session, the model and the files."""
        session = await self._foreground.session()
        self._model = ""
        with suppress(UsageError):  # No model is set up.
            if self._foreground.agent:
                agent = await self._foreground.open()
                self._model = str(agent.model)
            else:
                self._model = str(Models(self._app).route()[0])
        if session != self._session:
            charges = await self._app.ledger.read(Charge, session=session) if session else []
            self._session = session
            self._shell_outputs = []
            self._earlier_spend = sum((entry.record.spend for entry in charges), Spend())
            if session:
                await self._show_last_exchange(session)
        self._completions.clear_file_cache()

    async def _show_last_exchange(self, session: str) -> None:
        messages = [stored.message for stored in await Sessions(self._app.runtime).transcript(session, last=200)]
        user_messages = [message for message in messages if isinstance(message, UserMessage)]
        if user_messages:
            self._app.out.progress("", Text(f"> {first_line(user_messages[-1].text, 200)}", "dim"))
        if messages and isinstance(messages[-1], AssistantMessage):
            lines = messages[-1].text.split("\n")
            if len(lines) > _RECAP_LINES:
                lines = [*lines[:_RECAP_LINES], "…"]
            self._view.print_markdown("\n".join(lines))

    def _preload_in_background(self) -> None:
        """Import the provider's SDK and the tools while the user types, because that takes seconds."""
        catalog = self._app.catalog
        provider = Models(self._app).providers.get(self._model.partition(":")[0])
        targets = [provider.target] if provider else []
        targets += [tool.target for tool in catalog.tools.values()]
        targets.append("deile_plugin_repl.drawing")

        def load() -> None:
            with suppress(DeileError):  # The turn that needs the module will report the error.
                for target in targets:
                    catalog.load(target)

        threading.Thread(target=load, daemon=True).start()

    def _status_line(self, show_activity: bool) -> str:
        parts = []
        if show_activity and self._terminal.stop:
            elapsed = time.monotonic() - self._task_started_at
            spinner = _SPINNER[int(elapsed * 10) % len(_SPINNER)]
            parts.append(f"{spinner} {self._view.activity} {elapsed:.0f}s, Esc stops")
        agent = self._foreground.agent
        if agent:
            window = agent.model.window
            context = f"{agent.tokens / window:.0%} context" if window else f"{agent.tokens:,} tokens"
            parts += [str(agent.model), context, str(self._earlier_spend + agent.spend)]
        else:
            parts += [self._model or "no model: /setup", str(self._earlier_spend)]
        return " · ".join(parts)
