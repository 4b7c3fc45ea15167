"""One run of a coding CLI: start it in the sandbox, read its events, and check that it really answered."""

import asyncio
import re
from contextlib import AsyncExitStack, aclosing
from dataclasses import astuple, dataclass
from typing import Any

from deile.api import (
    Adapter,
    Answered,
    App,
    Began,
    Billed,
    DeileError,
    Launch,
    Listener,
    Models,
    ProviderError,
    Record,
    Task,
    ToolFinished,
    ToolStarted,
    Usage,
)
from deile.hookspecs import Program, WorkerSpec
from deile.internal import (
    Charge,
    Meter,
    Model,
    PreparedCheckout,
    Process,
    core_settings,
    native_effort,
    one_line,
    temporary_directory,
)
from deile_plugin_fleet import config
from deile_plugin_fleet.cli.accounts import Account
from deile_plugin_fleet.cli.confinement import open_sandbox, without_proxy_for_loopback
from deile_plugin_fleet.cli.homes import prepare_home
from deile_plugin_fleet.cli.proxy import Proxy
from deile_support.processes import start_with_pipes

_URL = re.compile(r"https?://")
_EXIT_WAIT_S = 3
_SAVE_WAIT_S = 1
_STDERR_POLL_S = 0.5
_STDERR_CHARACTERS = 30_000


class CliSession(Record):
    """Links a DEILE session to the CLI's own session, and to the account that it was started on."""

    kind = "fleet.session"

    account: str
    native: str
    """The CLI's id for the session."""
    reported: Usage = Usage()
    micros: int = 0
    """For a CLI that reports running totals, `reported` and `micros` are the totals of its last report."""


@dataclass(frozen=True)
class Cli:
    """An installed coding CLI."""

    app: App
    spec: WorkerSpec
    program: Program
    adapter: type[Adapter]
    binary: str


@dataclass
class Run:
    """One run of a CLI on one account. `answer` carries it out."""

    cli: Cli
    task: Task
    account: Account
    model: Model | None
    """The model to call with the API key. None if the account is a login."""
    session: str
    cli_session: CliSession | None
    """The CLI's own session. None until it has one that can be resumed."""
    listener: Listener
    model_was_called: bool = False

    def __post_init__(self) -> None:
        task = self.task
        subject = task.subject or task.stage
        self._meter = Meter(self.cli.app, self.listener, self.session, subject, task.stage, task.caps)
        self._answer = ""
        self._stderr = ""

    async def answer(self) -> str:
        """Run the CLI and return its final message. Exit code 0 is not enough: CLIs also exit 0 after an error."""
        proxy = Proxy(self.cli.app, self.model, self._meter, self.listener) if self.model else None
        async with AsyncExitStack() as exits:
            adapter, argv, env = await self._prepare(exits, proxy)
            started = start_with_pipes(argv, cwd=self.task.folder.resolve(), env=env)
            process, stdout, stdin = await exits.enter_async_context(started)
            reading = asyncio.create_task(self._read_events(adapter, stdout, stdin))
            exits.push_async_callback(_cancel, reading)
            if proxy:
                stop = proxy.stop
            else:
                stop = asyncio.create_task(self._watch_stderr(adapter, process))
                exits.callback(stop.cancel)
            endings: list[asyncio.Future[Any]] = [reading, stop]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if proxy and proxy.calls:
                self.model_was_called = True
            if stop.done():
                if proxy:  # The CLI can spend no more. Give it a moment to save its last step for a resume.
                    await process.wait(_SAVE_WAIT_S)
                raise stop.result()
            failure = reading.result()
            stdin.close()
            exit_code = None if failure else await process.wait(_EXIT_WAIT_S)
        await self._check_outcome(process, proxy, failure, exit_code)
        return self._answer

    async def _prepare(self, exits: AsyncExitStack, proxy: Proxy | None) -> tuple[Adapter, list[str], dict[str, str]]:
        """Create the CLI's directories and start the proxy. Return the adapter, argv and environment."""
        cli = self.cli
        app = cli.app
        directory = self.task.folder.resolve()
        remaining = await self._meter.remaining(self.model.provider if self.model else None)
        home = self.account.directory
        if home is None:
            home = await prepare_home(app.home, cli.spec.name, directory, fresh=not self.cli_session)
        scratch = exits.enter_context(temporary_directory())
        launch_files = scratch / "launch"
        launch_files.mkdir()
        effort = self.task.route.effort or app.settings[core_settings.EFFORT]
        launch = Launch(
            self.task.stage,
            self.task.brief,
            folder=directory,
            home=home,
            scratch=launch_files,
            session=self.cli_session.native if self.cli_session else self.session,
            resumed=bool(self.cli_session),
            model=self.model.id if self.model else self._model_on_login(),
            effort=native_effort(effort, cli.adapter.efforts),
            endpoint=await exits.enter_async_context(proxy.serve(cli.program.apis)) if proxy else None,
            budget_usd=remaining.micros / 1e6 if remaining and remaining.micros else None,
            settings=app.settings,
        )
        adapter = cli.adapter(launch)
        command = adapter.command()

        variables = {
            "HOME": str(scratch if self.account.directory else home),
            "NO_COLOR": "1",
            **self.account.variables,
        }
        user_variables = app.settings.variables(f"DEILE_CLI_{config.variable_name(cli.spec.name)}_ENV_")
        if launch.endpoint:  # The adapter's variables win, or one of the user's could route the calls around the proxy.
            variables |= {**user_variables, **command.variables}
            hosts = [launch.endpoint.url]
        else:
            variables |= {**command.variables, **user_variables}
            hosts = [*cli.program.hosts, *filter(_URL.match, user_variables.values())]

        prepared = self.task.prepared or PreparedCheckout()
        sandbox = await exits.enter_async_context(
            open_sandbox(app, directory, scratch, home, hosts, prepared, self.listener)
        )
        test_variables = {name: value for name, value in prepared.variables.items() if name not in command.variables}
        variables = {**without_proxy_for_loopback(app.env), **variables, **test_variables}
        argv, env = sandbox.wrap([cli.binary, *command.arguments], app.env, variables)
        return adapter, argv, env

    async def _check_outcome(
        self, process: Process, proxy: Proxy | None, failure: ProviderError | None, exit_code: int | None
    ) -> None:
        """Raise the most specific error that is known, unless the CLI answered and its calls were metered."""
        name = self.cli.spec.name
        # Text that the CLI printed before it crashed does not count as an answer.
        if failure or exit_code or not self._answer.strip():
            if proxy and proxy.error:
                raise proxy.error
            if failure and not proxy:
                raise failure
            await self._meter.remaining()  # Raises if a cap was reached.
            output = str(failure) if failure else (self._stderr + process.read())[-600:]
            detail = one_line(output, 400) or "It printed nothing."
            exit_note = f" (exit {exit_code})" if exit_code else ""
            raise ProviderError("no_result", f"{name} gave no answer{exit_note}. {detail}")
        if proxy and not proxy.calls:
            raise proxy.error or DeileError(f"{name} answered without the metering proxy, so no cap covers its calls.")

    def _model_on_login(self) -> str | None:
        """The model name to pass to a CLI on a login, where it need not be in DEILE's catalog."""
        provider, _, name = (self.task.route.model or "").partition(":")
        return name if provider in Models(self.cli.app).providers else self.task.route.model

    async def _read_events(
        self, adapter: Adapter, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter
    ) -> ProviderError | None:
        """Handle the CLI's events until its output ends. Return the first error that it reports."""
        async with aclosing(adapter.converse(stdout, stdin)) as events:
            async for event in events:
                match event:
                    case Began(session=native) if not self.cli_session or self.cli_session.native != native:
                        await self._save_session(CliSession(account=self.account.name, native=native))
                        if self.task.started:
                            await self.task.started(self.session)
                    case Answered(text=text):
                        self._answer = text
                    case ToolStarted():
                        self.model_was_called = True
                        self.listener(
                            ToolStarted(event.call_id, event.name, one_line(self.cli.app.redact(event.caption)))
                        )
                        self.listener(ToolFinished(event.call_id, event.name, True, ""))
                    case Billed() if not self.model:  # With an API key, the proxy records the cost instead.
                        await self._record_reported_cost(event)
                    case ProviderError():
                        return event
        return None

    async def _watch_stderr(self, adapter: Adapter, process: Process) -> DeileError:
        """Return the first provider error that the adapter recognises on stderr."""
        partial_line = ""
        while True:
            await asyncio.sleep(_STDERR_POLL_S)
            text = process.read()
            *lines, partial_line = (partial_line[-_STDERR_CHARACTERS:] + text).split("\n")
            self._stderr = (self._stderr + text)[-_STDERR_CHARACTERS:]
            for line in lines:
                if failure := adapter.read_stderr(line):
                    return failure

    async def _record_reported_cost(self, billed: Billed) -> None:
        """Record what the CLI says that it used. On a login there is no proxy to measure it."""
        usage = billed.usage
        micros = billed.micros
        previous = self.cli_session
        async with self.cli.app.store.transaction():
            if self.cli.adapter.cumulative and previous and usage.input_tokens:
                await self._save_session(previous.model_copy(update={"reported": usage, "micros": micros or 0}))
                # These are running totals, so subtract the last report. A lower total means that the count restarted.
                if usage.input_tokens >= previous.reported.input_tokens:
                    pairs = zip(astuple(usage), astuple(previous.reported), strict=True)
                    usage = Usage(*(max(0, total - earlier) for total, earlier in pairs))
                    if micros:
                        micros = max(0, micros - previous.micros)
            if usage.input_tokens or micros:
                name = self._model_on_login() or "default"
                listed = next((model for model in Models(self.cli.app).listed() if model.id == name), None)
                if listed and micros is None:
                    micros = listed.cost(usage)
                await self._meter.record(Charge(provider=self.cli.spec.name, model=name, usage=usage, micros=micros))
        if not self.cli.adapter.cumulative:
            await self._meter.remaining()  # Raises if a cap was reached.

    async def _save_session(self, cli_session: CliSession) -> None:
        self.cli_session = cli_session
        await self.cli.app.ledger.append(cli_session, session=self.session, subject=self.task.subject)


async def _cancel(task: asyncio.Task[ProviderError | None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
