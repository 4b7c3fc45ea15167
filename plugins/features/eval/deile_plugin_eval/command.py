"""The command."""

import math
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import cast

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from deile.api import App, DeileError, UsageError, format_usd, model_options, one_line, to_micros, with_app
from deile.hookspecs import Route
from deile_plugin_eval import cases, report
from deile_plugin_eval.attempt import Result, Terms, attempt, name_of
from deile_plugin_eval.scoring import Judge
from deile_plugin_eval.vault import Vault

_FLAWED_IN_A_ROW = 10
_POSITIVE = click.FloatRange(0, 1e6, min_open=True)


@click.command("eval")
@click.argument("routes", nargs=-1, metavar="[WORKER[@PROVIDER:MODEL]]...")
@click.option(
    "--tasks", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="JSON Lines, as SWE-bench has them."
)
@click.option("--repos", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Holds the tasks' clones.")
@click.option("--count", default=10, type=click.IntRange(1), show_default=True, help="How many tasks.")
@click.option("--task-cost", default=1.0, type=_POSITIVE, metavar="USD", show_default=True, help="The cap on each try.")
@click.option("--timeout", default=1800.0, type=_POSITIVE, metavar="S", show_default=True, help="The time for each.")
@click.option("--label", default="", help="Another label starts afresh, and reuses no earlier result.")
@click.option("--dry-run", is_flag=True, help="Find and check the tasks, and call no model.")
@model_options
@with_app
async def evaluate(
    app: App,
    routes: Sequence[str],
    tasks: Path | None,
    repos: Path | None,
    count: int,
    task_cost: float,
    timeout: float,
    label: str,
    dry_run: bool,
) -> None:
    """Have each route solve tasks from this repository's history, whose tests are withheld.

    Run it again to go on after a stop: finished tries are not repeated.
    """
    if math.isnan(task_cost + timeout):
        raise UsageError("--task-cost and --timeout take numbers.")
    chosen = list(dict.fromkeys(_route(app, text) for text in routes or ["deile"]))
    for route in () if dry_run else chosen:
        await app.worker(route.worker).check(route)
    if not (confined := bool(app.sandbox(app.home, []).backend)):
        app.out.warn("Without a sandbox a worker can read the answers, so these scores prove nothing.")
    terms = Terms(to_micros(task_cost), timeout, label, confined, [tasks.resolve()] if tasks else [])
    async with Vault.open(app) as vault:
        found = (
            cases.from_file(app, vault, tasks, repos and repos.resolve()) if tasks else cases.from_history(app, vault)
        )
        judges = await _sound(app, vault, found, count)
        most = format_usd(terms.micros * len(judges) * len(chosen))
        text = f"Tasks: {len(judges)}. Routes: {len(chosen)}. That costs at most {most}."
        if dry_run:
            names = [judge.case.name for judge in judges]
            return app.out.result({"tasks": names, "text": text}, *map(one_line, names), text)
        app.out.progress(text)
        if not (app.yes or app.out.interactive):
            raise UsageError(f"{text} Pass --yes to go ahead.")
        if not app.yes and (await app.out.ask("Go ahead? [y/N] ")).lower() not in ("y", "yes"):
            raise DeileError("Nothing was run.")
        results = await _run(app, judges, chosen, terms)
    rows = [report.summary(name, [one for one in results if one.route == name]) for name in map(name_of, chosen)]
    data = {"routes": rows, "results": [one.model_dump() for one in results]}
    return app.out.result(data, report.table(rows), "In brackets are 95% intervals.")


def _route(app: App, text: str) -> Route:
    """The usual model is named too, so that results for one are never taken for another's."""
    worker, _, model = (part.strip() for part in text.partition("@"))
    spec, known = app.catalog.worker(worker), app.catalog.settings
    usual = None if spec.program else cast(str | None, app.settings[known["model.preferred"]])
    return Route(spec.name, model or usual, str(app.settings[known["model.reasoning_effort"]]))


async def _sound(app: App, vault: Vault, found: AsyncIterator[cases.Case], count: int) -> list[Judge]:
    judges, flawed = list[Judge](), 0
    async for case in found:
        judge = Judge(app, vault, case)
        repeated = any(judge.key() == other.key() for other in judges)
        flaw = "it repeats an earlier one" if repeated else (await judge.vet()).flaw
        app.out.progress(f"{one_line(case.name)}: {f'left out, for {flaw}' if flaw else 'a fair task'}")
        judges, flawed = (judges, flawed + (not repeated)) if flaw else ([*judges, judge], 0)
        if len(judges) == count or flawed == _FLAWED_IN_A_ROW:
            break
    if not judges:
        cause = "Each reason is above." if flawed else "A task needs its clone, and a change to both code and tests."
        raise UsageError(f"No task was found whose tests fail before a change and pass after it. {cause}")
    return judges


async def _run(app: App, judges: Sequence[Judge], routes: Sequence[Route], terms: Terms) -> list[Result]:
    """Task by task, so that the routes have done the same ones wherever it stops."""
    console, results = Console(stderr=True), []
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=app.out.json or not console.is_terminal) as bar:
        whole = bar.add_task("", total=len(judges) * len(routes))
        for judge in judges:
            for route in routes:
                bar.update(whole, description=one_line(name_of(route), 40))
                results.append(done := await attempt(judge, route, terms))
                cost = "an unknown cost" if done.micros is None else format_usd(done.micros)
                line = one_line(f"{done.task}: {done.route} {done.outcome}, for {cost}", 200)
                bar.stop()  # Or the line would be written into it.
                app.out.progress(line, data={"type": "tried", **done.model_dump()})
                bar.advance(whole)
                bar.start()
    return results
