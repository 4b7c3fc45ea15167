"""A coding CLI as a worker: chooses the account and the session, and moves to the next account when one is used up."""

import asyncio
import time
from uuid import uuid4

from deile.api import App, Listener, Notice, Outcome, ProviderError, Settings, Task, UsageError, Worker
from deile.hookspecs import Program, Route, WorkerSpec
from deile.internal import Catalog, Charge, Model, Output, Project, core_settings, find_program, retry_wait
from deile_plugin_fleet import config
from deile_plugin_fleet.cli import accounts
from deile_plugin_fleet.cli.accounts import COOLDOWN_FAILURES, Account, Cooldown
from deile_plugin_fleet.cli.run import Cli, CliSession, Run


def resolve_program(catalog: Catalog, settings: Settings, spec: WorkerSpec) -> Program:
    """The worker's declared program, as its adapter adjusts it for the user's settings."""
    program: Program = catalog.load(spec.target).program(spec.program, settings)
    return program


def find_cli(app: App, spec: WorkerSpec) -> Cli | None:
    """The worker's CLI, or None if it is not installed."""
    program = resolve_program(app.catalog, app.settings, spec)
    for name in program.binaries:
        if binary := find_program(name, app.env.get("PATH")):
            return Cli(app, spec, program, app.catalog.load(spec.target), binary)
    return None


def warn_about_unknown_workers(project: Project, out: Output) -> None:
    """Warn about mistyped worker names in the settings, which would silently run work locally, on the paid key."""
    for setting in (config.PROFILES, config.ENDPOINTS):
        for name in project.settings[setting]:
            try:
                project.runtime.catalog.worker(name)
            except UsageError as error:
                out.warn(f"{setting.key}.{name} has no effect. {error}")


class CliWorker(Worker):
    async def check(self, route: Route) -> None:
        self._resolve(route)

    async def work(self, task: Task, listener: Listener) -> Outcome:
        cli, candidates = self._resolve(task.route)
        name = self.spec.name
        cooldowns: list[Cooldown] = []
        with self.app.lease(f"folder {task.folder.resolve()}", held=f"Another worker is running in {task.folder}."):
            for account, model in candidates:
                keys = {
                    failure: accounts.cooldown_key(self.app, account, model, failure) for failure in COOLDOWN_FAILURES
                }
                active = await accounts.active_cooldowns(self.app.store, name)
                cooldown = next((active[key] for key in keys.values() if key in active), None)
                if cooldown:
                    cooldowns.append(cooldown)
                    continue
                if cooldowns:
                    listener(Notice(f"{name}: {cooldowns[-1]} Continuing with {account}."))
                try:
                    return await self._run_with_retries(cli, task, account, model, listener)
                except ProviderError as error:
                    if error.failure not in COOLDOWN_FAILURES:
                        raise
                    cooldowns.append(
                        await accounts.start_cooldown(
                            self.app.runtime, self.app.settings, name, keys[error.failure], error
                        )
                    )
        earliest = min(cooldowns, key=lambda cooldown: cooldown.until)
        reasons = " ".join(map(str, cooldowns))
        raise ProviderError(
            earliest.error.failure,
            f"{name} has no usable account. {reasons} To retry now, run `deile workers wake`.",
            retry_after=max(0.0, earliest.until - time.time()),
        )

    def _resolve(self, route: Route) -> tuple[Cli, list[tuple[Account, Model | None]]]:
        """The CLI, and the accounts to try in order. An API key comes with its model; a login with None."""
        app = self.app
        spec = self.spec
        warn_about_unknown_workers(app.active_project, app.out)
        cli = find_cli(app, spec)
        if not cli:
            program = resolve_program(app.catalog, app.settings, spec)
            raise UsageError(f"The worker {spec.name} needs {program.binaries[0]} on the PATH: {program.install}")
        if not app.settings[core_settings.NETWORK]:
            raise UsageError(
                f"{spec.name} needs the network to reach its model, but sandbox.network is off."
                " Run `deile settings set sandbox.network allowlist`, or give this stage to DEILE's own agent, the"
                " worker named `deile`."
            )
        return cli, [
            (account, accounts.choose_model(app, spec, cli.program, route.model) if account.is_api_key else None)
            for account in accounts.configured_accounts(app.settings, spec, cli.program)
        ]

    async def _run_with_retries(
        self, cli: Cli, task: Task, account: Account, model: Model | None, listener: Listener
    ) -> Outcome:
        # A brief that only follows up on an earlier one makes no sense in a new session.
        can_start_afresh = not task.resume or task.fresh_above is not None
        cli_session = await self._session_to_resume(cli, task, account, model)
        session = task.resume
        attempt = 0
        while True:
            attempt += 1
            if not cli_session and not can_start_afresh:
                raise ProviderError("no_result", f"{self.spec.name} cannot resume its session on {account}.")
            if not cli_session or not session:
                session = str(uuid4())
            run = Run(cli, task, account, model, session, cli_session, listener)
            try:
                return Outcome(await run.answer(), run.session)
            except ProviderError as error:
                resume_failed = error.failure == "no_result" and cli_session and not run.model_was_called
                if resume_failed and can_start_afresh:
                    listener(Notice(f"{error} Starting a new session."))
                    cli_session = None
                    continue
                # With an API key, the proxy has already waited and retried.
                if account.is_api_key or error.failure != "rate_limit":
                    raise
                wait = retry_wait(self.app.settings, error, attempt)
                if wait is None:
                    raise
                listener(Notice(f"{self.spec.name}: {str(error).rstrip('.')}. Trying again in {wait:.1f} s."))
            await asyncio.sleep(wait)
            cli_session = run.cli_session if cli.program.resumes else None

    async def _session_to_resume(
        self, cli: Cli, task: Task, account: Account, model: Model | None
    ) -> CliSession | None:
        """The CLI session to resume. None if there is none, it began on another account, or its context is too full."""
        if not task.resume or not cli.program.resumes:
            return None
        entries = await self.app.ledger.read(CliSession, session=task.resume, last=1)
        if not entries or entries[0].record.account != account.name:
            return None
        if model and model.window and task.fresh_above is not None:
            charges = [entry.record for entry in await self.app.ledger.read(Charge, session=task.resume, last=10)]
            measured = [charge for charge in charges if charge.model == model.id and not charge.estimated]
            # The size of the context is the input of the last call, not the sum over all calls.
            if measured and measured[-1].usage.input_tokens >= model.window * task.fresh_above:
                return None
        return entries[0].record
