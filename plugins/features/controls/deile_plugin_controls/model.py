"""`deile model`."""

import math
from dataclasses import asdict

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, Foreground, Models, UsageError, model_options, with_app
from deile.hookspecs import Setting
from deile.internal import (
    Model,
    SessionChoices,
    core_settings,
    format_usd,
    provider_caps,
    save_setting,
    to_micros,
    unknown_name_error,
)
from deile_plugin_controls.conversation import effort_in_force
from deile_support.capabilities import ModelChooser

_PERIODS = {"day": core_settings.DAILY_CAPS, "month": core_settings.MONTHLY_CAPS}
_CAP_SETTINGS: dict[str, Setting[float | None]] = {"run": core_settings.RUN_CAP, "session": core_settings.SESSION_CAP}


class Chooser(ModelChooser):
    async def show_current(self) -> None:
        await _show_current(self.app)

    async def use(self, name: str) -> None:
        await _use(self.app, name)


@click.group()
def model() -> None:
    """List and choose models, routing and budgets."""


@model.command("list")
@with_app
async def list_models(app: App) -> None:
    """Show the known models. Prices are dollars for a million tokens. Any other PROVIDER:MODEL works too."""
    models = Models(app)
    table = Table("Model", box=None, pad_edge=False)
    for heading in ("Tier", "Window", "In", "Out"):
        table.add_column(heading, justify="right")
    table.add_column("")
    listed = sorted(models.listed(), key=lambda found: not models.active(found.provider))
    for found in listed:
        active, price = models.active(found.provider), found.price
        table.add_row(
            Text(str(found), overflow="fold"),
            str(found.tier or ""),
            f"{found.window // 1000:,}k" if found.window else "?",
            *(("unknown", "") if found.price_is_assumed else (f"{price.input:g}", f"{price.output:g}")),
            "" if active else "no key",
            style="" if active else "dim",
        )
    app.out.result(
        {"models": [_model_as_data(found) | {"active": models.active(found.provider)} for found in listed]}, table
    )


@model.command()
@click.option("--pick", is_flag=True, hidden=True, help="In the REPL, offer the list too. A bare /model sets it.")
@model_options
@with_app
async def current(app: App, pick: bool) -> None:
    """Show the model that is asked first, why, and what it falls back to."""
    await _show_current(app)
    if pick and Foreground.of(app).live and not app.out.json:
        await _pick(app)


async def _show_current(app: App) -> None:
    settings = app.settings
    source = settings.source(core_settings.MODEL.key)
    foreground = Foreground.of(app)
    session_choices = await foreground.choices() if foreground.live else SessionChoices()
    if source != "flag" and session_choices.model:
        source = "this session"
    try:
        first, *others = Models(app).route(session_choices.model if source == "this session" else None)
    except UsageError as error:
        app.out.result({"model": None, "text": str(error)}, str(error))
        return
    strategy = settings[core_settings.STRATEGY]
    effort, _ = effort_in_force(settings, session_choices)
    if source:
        why = f"named by {'--model' if source == 'flag' else source}"
    else:
        why = f"no model is named, so {core_settings.STRATEGY.key} = {strategy} chose it from tier {first.tier}"
        if strategy in ("round_robin", "least_busy"):
            why += "; a session may start with another of this tier"
    app.out.result(
        {**_model_as_data(first), "strategy": strategy, "effort": effort, "fallbacks": list(map(str, others))},
        Text.assemble((str(first), "bold"), f" ({why})"),
        f"Effort: {effort}",
        f"Falls back to: {', '.join(map(str, others)) or 'nothing'}",
    )


@model.command()
@click.argument("name", metavar="PROVIDER:MODEL")
@with_app
async def use(app: App, name: str) -> None:
    """Use this model from now on. `auto` leaves the choice to routing again."""
    await _use(app, name)


@model.command()
@with_app
async def select(app: App) -> None:
    """Pick the model to use from a list."""
    await _pick(app)


async def _pick(app: App) -> None:
    models = Models(app)
    usable = [found for found in models.listed() if models.active(found.provider)]
    names = ["auto", *map(str, usable)]
    details = ["routing chooses", *map(_describe_price, usable)]
    width = max(map(len, names))
    options = [f"{name:<{width}}  {detail}" for name, detail in zip(names, details, strict=True)]
    await _use(app, names[await app.out.choose("Model", options)])


def _describe_price(found: Model) -> str:
    if found.price_is_assumed:
        return "price unknown"
    return f"${found.price.input:g} in, ${found.price.output:g} out per million"


async def _use(app: App, name: str) -> None:
    chosen = None if name.lower() == "auto" else str(Models(app).route(name)[0])
    save_setting(app, core_settings.MODEL, chosen)
    if (foreground := Foreground.of(app)).live:
        await foreground.choose(model=chosen)
    app.out.result({"model": chosen}, f"Using {chosen}." if chosen else "Routing chooses the model.")


@model.command()
@click.argument("name", required=False, type=click.Choice(core_settings.STRATEGY.choices, case_sensitive=False))
@with_app
async def strategy(app: App, name: str | None) -> None:
    """Show or set how routing chooses within a tier."""
    if name:
        save_setting(app, core_settings.STRATEGY, name)
    if named := app.settings[core_settings.MODEL]:
        app.out.warn(f"Routing is not in use while {named} is named. `deile model use auto` turns it on.")
    name = name or app.settings[core_settings.STRATEGY]
    app.out.result({"strategy": name}, f"Strategy: {name}")


@model.command()
@click.argument("scope", required=False)
@click.argument("usd", required=False, type=click.FloatRange(min=0))
@with_app
async def budget(app: App, scope: str | None, usd: float | None) -> None:
    """Show the caps, or set one. SCOPE is run, session, PROVIDER.day or PROVIDER.month."""
    if scope:
        if usd is None or not math.isfinite(usd):
            raise UsageError(f"Give the cap in dollars, as in `deile model budget {scope} 5`.")
        _set_cap(app, scope.lower(), usd)
        app = app.derive()
    rows: list[tuple[str, int | None, int | None]] = []  # The scope, its cap and its spending, in micro-dollars.
    for name, setting in _CAP_SETTINGS.items():
        cap_usd = app.settings[setting]
        rows.append((name, None if cap_usd is None else to_micros(cap_usd), None))
    for provider in filter(Models(app).active, app.active_project.providers):
        limits = provider_caps(app.active_project, provider)
        spent = await app.runtime.accounts.spent([cap.account for cap in limits])
        for period, cap in zip(_PERIODS, limits, strict=True):
            if cap.micros is not None or spent[cap.account]:
                rows.append((f"{provider}.{period}", cap.micros, spent[cap.account]))
    table = Table("Scope", "Cap", "Spent", box=None, pad_edge=False)
    for name, limit, used in rows:
        table.add_row(name, "none" if limit is None else format_usd(limit), "" if used is None else format_usd(used))
    policy = app.settings[core_settings.BUDGET_POLICY]
    data = [{"scope": name, "cap_usd": _usd(limit), "spent_usd": _usd(used)} for name, limit, used in rows]
    app.out.result({"policy": policy, "caps": data}, table, f"At a cap: {policy} ({core_settings.BUDGET_POLICY.key})")


def _set_cap(app: App, scope: str, usd: float) -> None:
    provider, _, period = scope.rpartition(".")
    if scope in _CAP_SETTINGS:
        save_setting(app, _CAP_SETTINGS[scope], usd)
    elif period not in _PERIODS:
        raise UsageError(f"'{scope}' is not a scope. Use run, session, PROVIDER.day or PROVIDER.month.")
    elif provider not in app.active_project.providers:
        raise unknown_name_error("provider", provider, app.active_project.providers)
    else:
        app.settings.save(_PERIODS[period], {**app.settings.saved(_PERIODS[period]), provider: usd})


def _usd(micros: int | None) -> float | None:
    return None if micros is None else micros / 1_000_000


def _model_as_data(found: Model) -> dict[str, object]:
    return {
        "model": str(found),
        "tier": found.tier,
        "window": found.window,
        "price": None if found.price_is_assumed else asdict(found.price),
        "assumed_price": asdict(found.price) if found.price_is_assumed else None,
    }
