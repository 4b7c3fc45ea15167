"""The dispatch matrix: who carries out each stage, and under which limits."""

from contextlib import suppress
from typing import Any

import click
from rich.table import Table

from deile.api import App, DeileError, Models, UsageError, with_app
from deile.hookspecs import Stage
from deile_plugin_pipeline import config
from deile_plugin_pipeline.commands.project import in_project, open_project
from deile_plugin_pipeline.daemon import presence
from deile_plugin_pipeline.policy import policy_of
from deile_plugin_pipeline.reconciler import check_routes


@click.command()
@with_app
async def matrix(app: App) -> None:
    """Show each stage's worker, model, effort and limits."""
    app, table, rows = in_project(app), Table("Stage", *config.MATRIX_HEADINGS.values(), box=None, pad_edge=False), []
    policy, models = policy_of(app), Models(app)
    for stage, chosen in policy.routes.items():
        rows.append({"stage": stage, **{field: getattr(chosen, field) for field in config.MATRIX}})
        table.add_row(*("-" if value is None else str(value).removesuffix(".0") for value in rows[-1].values()))
    choices = {
        "workers": [name for name in app.catalog.workers if name != "verifier"],
        "models": [str(model) for model in models.listed() if models.active(model.provider)],
        "efforts": config.EFFORTS["implement"].choices,
    }
    text = f"Items at once: {policy.parallel}. A change takes effect at the next tick."
    app.out.result({"rows": rows, "text": text, **choices}, table, text)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("stage", type=click.Choice(config.STAGES, case_sensitive=False))
@click.argument("field", type=click.Choice(list(config.MATRIX), case_sensitive=False))
@click.argument("value", default="")
@with_app
async def route(app: App, stage: Stage, field: str, value: str) -> None:
    """Set one cell of the matrix, or without a value give it back its default. A route that cannot work is refused."""
    app, setting = in_project(app), config.MATRIX[field][stage]
    source = app.settings.source(setting.key) or ""
    mounted = source.endswith(f" in {app.settings.variables('DEILE_VARIABLES_').get('DIR')}")
    if source and not (source.endswith(".json") or mounted):
        raise UsageError(f"{source} sets {setting.key}, and beats any file. Change it there.")
    wanted: Any = None if value.strip() in ("", "-") else value.strip()
    if wanted is not None:
        trial = app.derive(settings={setting.key: wanted})
        await check_routes(trial, policy_of(trial))
        wanted = trial.settings[setting]
    in_own_file = source == str(app.project / ".deile" / "settings.json") and app.project / ".deile" != app.home
    app.settings.save(setting, wanted, project=in_own_file)
    app.reload()
    now = getattr(policy_of(app).routes[stage], field)
    if wanted is not None and now != wanted:
        raise DeileError(f"It was saved, but a flag or a plugin chooses {now} for {stage}.")
    with suppress(DeileError):  # There is no repository here.
        presence.wake((await open_project(app))[1])
    app.out.result({"value": now, "text": (text := f"{stage}: {field} is {'-' if now is None else now}.")}, text)
