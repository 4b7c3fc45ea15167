"""One run of a CLI: confined, watched, and believed only as far as it must be."""

import asyncio
from contextlib import AsyncExitStack, aclosing
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

from deile.api import (
    Adapter,
    Answered,
    App,
    Began,
    Billed,
    Charge,
    DeileError,
    Launch,
    Listener,
    Meter,
    Model,
    Models,
    PreparedCheckout,
    Process,
    ProviderError,
    Record,
    Task,
    ToolFinished,
    ToolStarted,
    Usage,
    native_effort,
    one_line,
    scratch_folder,
    talking,
)
from deile.hookspecs import Program, WorkerSpec
from deile_plugin_fleet import config
from deile_plugin_fleet.cli.accounts import Account
from deile_plugin_fleet.cli.homes import home_for
from deile_plugin_fleet.cli.proxy import Proxy

_INHERITED = ("PATH", "LANG", "LC_ALL", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")
_INHERITED += ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")  # type: ignore[assignment]
_EXIT_S, _SAVE_S, _OVERHEAR_S = 3, 1, 0.5
_LINE_CHARACTERS = 30_000


class Session(Record):
    """A CLI's own name for one of DEILE's sessions, and the account that holds it."""

    kind = "fleet.session"

    account: str
    native: str
    reported: Usage = Usage()
    micros: int = 0
    """These two are what its last report of running totals came to."""


@dataclass(frozen=True)
class Cli:
    app: App
    spec: WorkerSpec
    program: Program
    adapter: type[Adapter]
    binary: str

    def variables(self, home: Path) -> dict[str, str]:
        """All that it gets of the user's environment."""
        env = self.app.env
        direct = ",".join(filter(None, ["127.0.0.1", env.get("NO_PROXY") or env.get("no_proxy")]))
        fixed = {"HOME": str(home), "NO_COLOR": "1", "NO_PROXY": direct, "no_proxy": direct}
        return {name: env[name] for name in _INHERITED if name in env} | fixed


@dataclass
class Run:
    cli: Cli
    task: Task
    account: Account
    model: Model | None
    """None on a login."""
    session: str
    known: Session | None
    """Set once there is a session to go on with."""
    listener: Listener
    active: bool = False
    """It has shown that its model is at work."""

    def __post_init__(self) -> None:
        app, task = self.cli.app, self.task
        self._meter = Meter(app, self.listener, self.session, task.subject or task.stage, task.stage, task.caps)
        self._text = self._said = ""

    async def answer(self) -> str:
        """The final message. An exit code of 0 proves nothing."""
        cli, app, folder, model = self.cli, self.cli.app, self.task.folder.resolve(), self.model
        room = await self._meter.room(model.provider if model else None)
        home = self.account.folder or await home_for(app, cli.spec.name, folder, fresh=not self.known)
        proxy = Proxy(app, model, self._meter, self.listener) if model else None
        async with AsyncExitStack() as exits:
            scratch = exits.enter_context(scratch_folder())
            (files := scratch / "launch").mkdir()
            effort = self.task.route.effort or str(app.settings[app.catalog.settings["model.reasoning_effort"]])
            launch = Launch(
                self.task.stage,
                self.task.brief,
                folder=folder,
                home=home,
                scratch=files,
                session=self.known.native if self.known else self.session,
                resumed=bool(self.known),
                model=model.id if model else self._own_model(),
                effort=native_effort(effort, cli.adapter.efforts),
                endpoint=await exits.enter_async_context(proxy.serve(cli.program.apis)) if proxy else None,
                budget_usd=room.micros / 1e6 if room and room.micros else None,
                settings=app.settings,
            )
            adapter = cli.adapter(launch)
            command, extra = adapter.command(), app.settings.variables(f"DEILE_CLI_{config.upper(cli.spec)}_ENV_")
            env = {**cli.variables(scratch if self.account.folder else home), **self.account.variables}
            # On a key the adapter has the last word, or a variable could lead the calls past the proxy.
            env |= {**extra, **command.variables} if proxy else {**command.variables, **extra}
            prepared = self.task.prepared or PreparedCheckout()
            sandbox = prepared.apply(app.sandbox(scratch, [folder], login=home))
            sandbox = replace(sandbox, own_home=False)  # The CLI has a writable home already.
            for_tests = {name: value for name, value in prepared.variables.items() if name not in command.variables}
            argv, env = sandbox.wrap([cli.binary, *command.arguments], env, for_tests)
            process, output, input = await exits.enter_async_context(talking(argv, cwd=folder, env=env))
            listening = asyncio.create_task(self._listen(adapter, output, input))
            exits.push_async_callback(_ended, listening)
            stop = proxy.stop if proxy else asyncio.create_task(self._overhear(adapter, process))
            if not proxy:
                exits.callback(stop.cancel)
            ends: list[asyncio.Future[Any]] = [listening, stop]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            self.active |= bool(proxy and proxy.calls)
            if stop.done():
                if proxy:  # It can spend no more, and may not yet have saved its last step for a resume.
                    await process.wait(_SAVE_S)
                raise stop.result()
            failure = listening.result()
            input.close()
            code = None if failure else await process.wait(_EXIT_S)
        unanswered = failure or code or not self._text.strip()  # What one said before it crashed is no answer.
        if proxy and proxy.error and unanswered:
            raise proxy.error
        if failure and not proxy:
            raise failure
        if unanswered:
            await self._meter.room()
            said = one_line(str(failure or (self._said + process.read())[-600:]), 400) or "It said nothing."
            raise ProviderError(
                "no_result", f"{cli.spec.name} gave no answer{f' (exit {code})' if code else ''}. {said}"
            )
        if proxy and not proxy.calls:
            raise proxy.error or DeileError(
                f"{cli.spec.name} answered without the metering proxy, so no cap covers it."
            )
        return self._text

    def _own_model(self) -> str | None:
        """On a login, any name that the CLI knows will do."""
        provider, _, name = (self.task.route.model or "").partition(":")
        return name if provider in Models(self.cli.app).providers else self.task.route.model

    async def _listen(
        self, adapter: Adapter, output: asyncio.StreamReader, input: asyncio.StreamWriter
    ) -> ProviderError | None:
        async with aclosing(adapter.converse(output, input)) as signs:
            async for sign in signs:
                match sign:
                    case Began(session=native) if not self.known or self.known.native != native:
                        await self._remember(Session(account=self.account.name, native=native))
                        if self.task.started:
                            await self.task.started(self.session)
                    case Answered(text=text):
                        self._text = text
                    case ToolStarted():
                        self.active = True
                        self.listener(ToolStarted(sign.call_id, sign.name, one_line(self.cli.app.redact(sign.caption))))
                        self.listener(ToolFinished(sign.call_id, sign.name, True, ""))
                    case Billed() if not self.model:
                        await self._book(sign)
                    case ProviderError():
                        return sign
        return None

    async def _overhear(self, adapter: Adapter, process: Process) -> DeileError:
        rest = ""
        while True:
            await asyncio.sleep(_OVERHEAR_S)
            heard = process.read()
            *lines, rest = (rest[-_LINE_CHARACTERS:] + heard).split("\n")
            self._said = (self._said + heard)[-_LINE_CHARACTERS:]
            if failure := next(filter(None, map(adapter.overhear, lines)), None):
                return failure

    async def _book(self, billed: Billed) -> None:
        """On a login there is only the CLI's word. Its running totals count from where the last run left them."""
        usage, micros, known = billed.usage, billed.micros, self.known
        async with self.cli.app.store.transaction():
            if self.cli.adapter.cumulative and known and usage.input_tokens:
                await self._remember(known.model_copy(update={"reported": usage, "micros": micros or 0}))
                if usage.input_tokens >= known.reported.input_tokens:
                    usage = Usage(
                        *(max(0, now - then) for now, then in zip(astuple(usage), astuple(known.reported), strict=True))
                    )
                    micros = micros and max(0, micros - known.micros)
            if usage.input_tokens or micros:
                name = self._own_model() or "default"
                listed = next((model for model in Models(self.cli.app).listed() if model.id == name), None)
                micros = listed.cost(usage) if listed and micros is None else micros
                await self._meter.book(Charge(provider=self.cli.spec.name, model=name, usage=usage, micros=micros))
        if not self.cli.adapter.cumulative:
            await self._meter.room()

    async def _remember(self, known: Session) -> None:
        self.known = known
        await self.cli.app.ledger.append(known, session=self.session, subject=self.task.subject)


async def _ended(task: asyncio.Task[ProviderError | None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
