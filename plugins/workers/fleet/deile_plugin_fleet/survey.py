"""How each worker is set up, found without calling a model or opening a login."""

import re
from contextlib import suppress
from typing import TypedDict, get_args

from deile.api import App, DeileError, UsageError, run, scratch_folder
from deile.hookspecs import Stage, WorkerSpec
from deile_plugin_fleet import config
from deile_plugin_fleet.cli import accounts
from deile_plugin_fleet.cli.worker import installed, program_of


class Logins(TypedDict):
    ok: bool
    profiles: list[str]
    """In the order of use."""
    resting: list[str]
    problem: str | None


async def logins(app: App, spec: WorkerSpec) -> Logins:
    names, resting = [], []
    try:
        if spec.program:
            program, rests = program_of(app, spec), await accounts.rests(app, spec.name)
            for account in accounts.accounts(app, spec, program):
                named = next((model for _, model in stages(app, spec)), None)
                model = accounts.model_for(app, spec, program, named) if account.metered else None
                names.append(f"{model.provider} key" if model else account.name)
                ours = {accounts.identity(app, account, model, failure) for failure in ("auth", "rate_limit")}
                resting += [str(rest) for name, rest in rests.items() if name in ours]
    except UsageError as error:
        return Logins(ok=False, profiles=names, resting=resting, problem=str(error))
    return Logins(ok=not resting or len(resting) < len(names), profiles=names, resting=resting, problem=None)


def stages(app: App, spec: WorkerSpec) -> list[tuple[str, str | None]]:
    """Those that are routed to it, each with its model."""
    found = []
    for stage in get_args(Stage):
        route = app.catalog.route(stage, app.settings)
        for rung, chosen in enumerate([route, *route.fallbacks] if route else []):
            if chosen.worker.strip().lower() in (spec.name, *spec.aliases):
                found.append((f"({stage})" if rung else stage, chosen.model))
    return found


async def version(app: App, spec: WorkerSpec) -> str | None:
    """None if it is not installed."""
    if not (cli := installed(app, spec)):
        return None
    with scratch_folder() as scratch, suppress(DeileError):
        argv, env = app.sandbox(scratch, []).wrap([cli.binary, "--version"], cli.variables(scratch))
        done = await run(argv, cwd=scratch, env=env, timeout=60)
        if done.ok and (found := re.search(r"\d+\.\d+(\.\d+)?", done.text)):
            return found[0]
    return "unknown"


async def describe(app: App, spec: WorkerSpec) -> dict[str, object]:
    endpoint, program = config.endpoint(app.settings, spec), spec.program and program_of(app, spec)
    here = program and not endpoint
    found = await version(app, spec) if here else None
    row: dict[str, object] = {
        "name": spec.name,
        "installed": bool(found or not here),
        "version": found,
        "endpoint": endpoint,
    }
    row |= {"stages": [stage for stage, _ in stages(app, spec)], "port": spec.port}
    if program:
        row |= {"pinned": program.version, "install": program.install, "hosts": program.hosts}
    return row | (dict(await logins(app, spec)) if here else {})
