"""`deile eval`."""

import math
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from deile.api import App, DeileError, Settings, UsageError, model_options, with_app
from deile.hookspecs import Route
from deile.internal import Catalog, Output, core_settings, format_usd, one_line, to_micros
from deile_plugin_eval import report, tasks
from deile_plugin_eval.attempt import AttemptOptions, AttemptResult, attempt, route_name
from deile_plugin_eval.scoring import Scorer
from deile_plugin_eval.task_repo import TaskRepo
from deile_support.confinement import require_sandbox_or_consent

_MAX_UNUSABLE_IN_A_ROW = 10
_POSITIVE = click.FloatRange(0, 1e6, min_open=True)


@click.command("eval")
@click.argument("route_names", nargs=-1, metavar="[WORKER[@PROVIDER:MODEL]]...")
@click.option(
    "--tasks",
    "tasks_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Read tasks from this JSON Lines file, in SWE-bench's format.",
)
@click.option(
    "--repos",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The directory with clones of the repositories that --tasks names.",
)
@click.option("--count", default=10, type=click.IntRange(1), show_default=True, help="How many tasks to run.")
@click.option(
    "--task-cost", default=1.0, type=_POSITIVE, metavar="USD", show_default=True, help="The cost cap on each attempt."
)
@click.option(
    "--timeout", default=1800.0, type=_POSITIVE, metavar="S", show_default=True, help="The time limit of each attempt."
)
@click.option("--label", default="", help="A name for this run. Results are reused only under the same label.")
@click.option("--dry-run", is_flag=True, help="Find and check the tasks, without calling a model.")
@model_options
@with_app
async def evaluate(
    app: App,
    route_names: Sequence[str],
    tasks_file: Path | None,
    repos: Path | None,
    count: int,
    task_cost: float,
    timeout: float,
    label: str,
    dry_run: bool,
) -> None:
    """Have each worker solve tasks from this repository's history, and score them with withheld tests.

    To resume after an interruption, run the same command again: finished attempts are not repeated.
    """
    if math.isnan(task_cost) or math.isnan(timeout):
        raise UsageError("--task-cost and --timeout must be numbers.")
    routes = list(dict.fromkeys(_parse_route(app.catalog, app.settings, name) for name in route_names or ["deile"]))
    if not dry_run:
        await require_sandbox_or_consent(app)
        for route in routes:
            await app.worker(route.worker).check(route)
    sandboxed = bool(app.sandbox(app.home, []).backend)
    if not sandboxed:
        app.out.warn("Without a sandbox a worker can read the answers, so these scores prove nothing.")
    answer_paths = [tasks_file.resolve()] if tasks_file else []
    options = AttemptOptions(
        cap_micros=to_micros(task_cost), timeout_s=timeout, label=label, sandboxed=sandboxed, answer_paths=answer_paths
    )

    async with TaskRepo.open(app) as task_repo:
        if tasks_file:
            clones = repos.resolve() if repos else None
            candidates = tasks.from_file(app.active_project, app.out, task_repo, tasks_file, clones)
        else:
            candidates = tasks.from_history(app, task_repo)
        scorers = await _select_usable_tasks(app, task_repo, candidates, count)
        max_cost = format_usd(options.cap_micros * len(scorers) * len(routes))
        estimate = f"Tasks: {len(scorers)}. Routes: {len(routes)}. The run will cost at most {max_cost}."
        if dry_run:
            names = [scorer.task.name for scorer in scorers]
            app.out.result({"tasks": names, "text": estimate}, *map(one_line, names), estimate)
            return
        app.out.progress(estimate)
        if not app.yes:
            await _confirm(app.out, estimate)
        results = await _run_attempts(app.out, scorers, routes, options)

    summaries = [
        report.summary(name, [result for result in results if result.route == name]) for name in map(route_name, routes)
    ]
    data = {"routes": summaries, "results": [result.model_dump() for result in results]}
    app.out.result(data, report.table(summaries), "The ranges in brackets are 95% confidence intervals.")


def _parse_route(catalog: Catalog, settings: Settings, text: str) -> Route:
    """Parse `WORKER[@MODEL]`. The default model is filled in, so its results are never reused for another model."""
    worker, _, model = text.partition("@")
    spec = catalog.worker(worker.strip())
    default_model = None if spec.program else settings[core_settings.MODEL]
    return Route(spec.name, model.strip() or default_model, settings[core_settings.EFFORT])


async def _confirm(out: Output, estimate: str) -> None:
    if not out.interactive:
        raise UsageError(f"{estimate} Pass --yes to go ahead.")
    answer = await out.ask("Go ahead? [y/N] ")
    if answer.lower() not in ("y", "yes"):
        raise DeileError("Nothing was run.")


async def _select_usable_tasks(
    app: App, task_repo: TaskRepo, candidates: AsyncIterator[tasks.EvalTask], count: int
) -> list[Scorer]:
    scorers: list[Scorer] = []
    unusable_in_a_row = 0
    async for task in candidates:
        scorer = Scorer(app, task_repo, task)
        name = one_line(task.name)
        if any(scorer.cache_key() == other.cache_key() for other in scorers):
            app.out.progress(f"{name}: skipped, because it duplicates an earlier task")
            continue
        validation = await scorer.validate()
        if validation.flaw:
            app.out.progress(f"{name}: skipped, because {validation.flaw}")
            unusable_in_a_row += 1
        else:
            app.out.progress(f"{name}: usable")
            scorers.append(scorer)
            unusable_in_a_row = 0
        if len(scorers) == count or unusable_in_a_row == _MAX_UNUSABLE_IN_A_ROW:
            break
    if not scorers:
        hint = "A task needs a clone of its repository, and a change to both code and tests."
        if unusable_in_a_row:
            hint = "The reason for skipping each task is shown above."
        raise UsageError(f"No task was found whose tests fail before a change and pass after it. {hint}")
    return scorers


async def _run_attempts(
    out: Output, scorers: Sequence[Scorer], routes: Sequence[Route], options: AttemptOptions
) -> list[AttemptResult]:
    """Run task by task, so that an interrupted run has results for the same tasks from every route."""
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    results = []
    with Progress(*columns, console=console, transient=True, disable=out.json or not console.is_terminal) as progress:
        bar = progress.add_task("", total=len(scorers) * len(routes))
        for scorer in scorers:
            for route in routes:
                progress.update(bar, description=one_line(route_name(route), 40))
                result = await attempt(scorer, route, options)
                results.append(result)
                cost = "an unknown cost" if result.micros is None else format_usd(result.micros)
                line = one_line(f"{result.task}: {result.route} {result.outcome}, for {cost}", 200)
                progress.stop()  # Otherwise the line would be printed over the bar.
                out.progress(line, data={"type": "tried", **result.model_dump()})
                progress.advance(bar)
                progress.start()
    return results
