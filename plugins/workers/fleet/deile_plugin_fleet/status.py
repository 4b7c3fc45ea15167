"""Describes how each worker is set up, without calling a model or reading a login."""

import re
from contextlib import suppress
from typing import TypedDict, get_args

from deile.api import App, DeileError, Settings, UsageError, run
from deile.hookspecs import Stage, WorkerSpec
from deile.internal import Catalog, temporary_directory
from deile_plugin_fleet import config
from deile_plugin_fleet.cli import accounts
from deile_plugin_fleet.cli.worker import find_cli, resolve_program


class LoginStatus(TypedDict):
    ok: bool
    """Whether at least one account can be used now."""
    profiles: list[str]
    """The accounts, in order of use."""
    resting: list[str]
    """A description of each active cooldown."""
    problem: str | None


async def login_status(app: App, spec: WorkerSpec) -> LoginStatus:
    if not spec.program:
        return LoginStatus(ok=True, profiles=[], resting=[], problem=None)
    names: list[str] = []
    cooldowns: list[str] = []
    try:
        program = resolve_program(app.catalog, app.settings, spec)
        active = await accounts.active_cooldowns(app.store, spec.name)
        for account in accounts.configured_accounts(app.settings, spec, program):
            requested = next((model for _, model in routed_stages(app.catalog, app.settings, spec)), None)
            model = accounts.choose_model(app, spec, program, requested) if account.is_api_key else None
            names.append(f"{model.provider} key" if model else account.name)
            keys = {accounts.cooldown_key(app, account, model, failure) for failure in accounts.COOLDOWN_FAILURES}
            cooldowns += [str(cooldown) for key, cooldown in active.items() if key in keys]
    except UsageError as error:
        return LoginStatus(ok=False, profiles=names, resting=cooldowns, problem=str(error))
    return LoginStatus(ok=len(cooldowns) < len(names), profiles=names, resting=cooldowns, problem=None)


def routed_stages(catalog: Catalog, settings: Settings, spec: WorkerSpec) -> list[tuple[str, str | None]]:
    """The stages that use this worker, each with its model. Where it is a fallback, the stage is in parentheses."""
    stages = []
    for stage in get_args(Stage):
        primary = catalog.route(stage, settings)
        if not primary:
            continue
        for position, route in enumerate([primary, *primary.fallbacks]):
            if route.worker.strip().lower() in (spec.name, *spec.aliases):
                stages.append((f"({stage})" if position > 0 else stage, route.model))
    return stages


async def installed_version(app: App, spec: WorkerSpec) -> str | None:
    """The version that the CLI reports, or "unknown". None if the CLI is not installed."""
    cli = find_cli(app, spec)
    if not cli:
        return None
    with temporary_directory() as scratch, suppress(DeileError):
        argv, env = app.sandbox(scratch, [], profile="worker").wrap([cli.binary, "--version"], app.env)
        finished = await run(argv, cwd=scratch, env=env, timeout=60)
        version = re.search(r"\d+\.\d+(\.\d+)?", finished.text)
        if finished.ok and version:
            return version[0]
    return "unknown"


async def describe(app: App, spec: WorkerSpec) -> dict[str, object]:
    """One row of `deile workers --json`."""
    endpoint = config.endpoint(app.settings, spec)
    program = resolve_program(app.catalog, app.settings, spec) if spec.program else None
    is_local_cli = program is not None and not endpoint
    version = await installed_version(app, spec) if is_local_cli else None
    row: dict[str, object] = {
        "name": spec.name,
        "installed": version is not None or not is_local_cli,
        "version": version,
        "endpoint": endpoint,
        "stages": [stage for stage, _ in routed_stages(app.catalog, app.settings, spec)],
        "port": spec.port,
    }
    if program:
        row |= {"pinned": program.version, "install": program.install, "hosts": program.hosts}
    if is_local_cli:
        row |= await login_status(app, spec)
    return row
