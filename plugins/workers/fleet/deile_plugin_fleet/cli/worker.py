"""A coding CLI as a worker: which account it runs on, which session it goes on with, and what it does when dry."""

import asyncio
import itertools
import time
from uuid import uuid4

from deile.api import (
    App,
    Charge,
    Listener,
    Model,
    Notice,
    Outcome,
    ProviderError,
    Task,
    UsageError,
    Worker,
    find_program,
    retry_wait,
)
from deile.hookspecs import Program, Route, WorkerSpec
from deile_plugin_fleet import config
from deile_plugin_fleet.cli import accounts
from deile_plugin_fleet.cli.accounts import Account
from deile_plugin_fleet.cli.run import Cli, Run, Session

_DRY = ("auth", "credit", "rate_limit")


def program_of(app: App, spec: WorkerSpec) -> Program:
    program: Program = app.catalog.load(spec.target).program(spec.program, app.settings)
    return program


def installed(app: App, spec: WorkerSpec) -> Cli | None:
    program = program_of(app, spec)
    binary = next(filter(None, (find_program(name, app.env.get("PATH")) for name in program.binaries)), None)
    return Cli(app, spec, program, app.catalog.load(spec.target), binary) if binary else None


def warn_of_strays(app: App) -> None:
    """Under a mistyped name, work would run here and on the paid key with no word of it."""
    for setting in (config.PROFILES, config.ENDPOINTS):
        for name in app.settings[setting]:
            try:
                app.catalog.worker(name)
            except UsageError as error:
                app.out.warn(f"{setting.key}.{name} has no effect. {error}")


class CliWorker(Worker):
    async def check(self, route: Route) -> None:
        self._plan(route)

    async def work(self, task: Task, listener: Listener) -> Outcome:
        (cli, plan), name, dry = self._plan(task.route), self.spec.name, list[accounts.Rest]()
        with self.app.lease(f"folder {task.folder.resolve()}", held=f"Another worker is at work in {task.folder}."):
            for account, model in plan:
                identities = {failure: accounts.identity(self.app, account, model, failure) for failure in _DRY}
                resting = await accounts.rests(self.app, name)
                if not (rest := next(filter(None, map(resting.get, identities.values())), None)):
                    if dry:
                        listener(Notice(f"{name}: {dry[-1]} Going on with {account}."))
                    try:
                        return await self._persist(cli, task, account, model, listener)
                    except ProviderError as error:
                        if error.failure not in _DRY:
                            raise
                        rest = await accounts.lay_off(self.app, name, identities[error.failure], error)
                dry.append(rest)
        first = min(dry, key=lambda rest: rest.until)
        text = f"{name} cannot go on. {' '.join(map(str, dry))} `deile workers wake` ends the rest."
        raise ProviderError(first.error.failure, text, retry_after=max(0.0, first.until - time.time()))

    def _plan(self, route: Route) -> tuple[Cli, list[tuple[Account, Model | None]]]:
        app, spec = self.app, self.spec
        warn_of_strays(app)
        if not (cli := installed(app, spec)):
            program = program_of(app, spec)
            raise UsageError(f"The worker {spec.name} needs {program.binaries[0]} on the PATH: {program.install}")
        if not app.settings[app.catalog.settings["sandbox.network"]]:
            raise UsageError(f"{spec.name} must reach its model, but sandbox.network is off. Use the worker deile.")
        return cli, [
            (account, accounts.model_for(app, spec, cli.program, route.model) if account.metered else None)
            for account in accounts.accounts(app, spec, cli.program)
        ]

    async def _persist(
        self, cli: Cli, task: Task, account: Account, model: Model | None, listener: Listener
    ) -> Outcome:
        whole = not task.resume or task.fresh_above is not None
        known, session = await self._earlier(cli, task, account, model), task.resume
        for tried in itertools.count(1):
            if not (known or whole):
                raise ProviderError("no_result", f"{self.spec.name} cannot go on with its session on {account}.")
            run = Run(cli, task, account, model, session if known and session else str(uuid4()), known, listener)
            try:
                return Outcome(await run.answer(), run.session)
            except ProviderError as error:
                if error.failure == "no_result" and known and whole and not run.active:
                    listener(Notice(f"{error} Starting a new session."))
                    known = None
                    continue
                # On a key, the proxy has done the waiting.
                if (
                    model
                    or error.failure != "rate_limit"
                    or (wait := retry_wait(self.app.settings, error, tried)) is None
                ):
                    raise
                listener(Notice(f"{self.spec.name}: {str(error).rstrip('.')}. Trying again in {wait:.1f} s."))
            await asyncio.sleep(wait)
            known, session = run.known if cli.program.resumes else None, run.session
        raise AssertionError

    async def _earlier(self, cli: Cli, task: Task, account: Account, model: Model | None) -> Session | None:
        """The session to go on with. Its size is that of its last call, and not the sum of them."""
        found = await self.app.ledger.read(Session, session=task.resume, last=1) if task.resume else []
        if not (found and cli.program.resumes and found[0].record.account == account.name):
            return None
        if model and model.window and task.fresh_above is not None:
            charges = [entry.record for entry in await self.app.ledger.read(Charge, session=task.resume, last=10)]
            sizes = [
                charge.usage.input_tokens for charge in charges if charge.model == model.id and not charge.estimated
            ]
            if sizes and sizes[-1] >= model.window * task.fresh_above:
                return None
        return found[0].record
