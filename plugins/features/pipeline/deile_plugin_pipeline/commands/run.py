"""Running the daemon, in this process or in the background."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

import click
from rich.table import Table

from deile.api import App, DeileError, UsageError, model_options, with_app
from deile.hookspecs import Setting
from deile.internal import LeaseHeld, chosen_repository, core_settings, one_line, remove_directory, silenced
from deile_plugin_pipeline import config
from deile_plugin_pipeline.commands.arguments import item_option
from deile_plugin_pipeline.commands.explain import describe_next_step
from deile_plugin_pipeline.commands.repository import (
    Repository,
    in_pipeline_project,
    is_in_repository,
    listed_locations,
    require_one,
    select_repositories,
)
from deile_plugin_pipeline.commands.run_summary import RepositorySummary, RunSummary
from deile_plugin_pipeline.daemon import cleanup, control
from deile_plugin_pipeline.daemon.daemon import Daemon
from deile_plugin_pipeline.daemon.feed import may_need_work
from deile_plugin_pipeline.daemon.shared import Mode
from deile_plugin_pipeline.decision.decide import decide
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.policy import read_policy
from deile_plugin_pipeline.reconciler import repository_lease
from deile_plugin_pipeline.run_filter import ACTIONS_BY_NAME, RunFilter
from deile_plugin_pipeline.state.item import ItemNotFound, ItemRef
from deile_plugin_pipeline.state.waits import Wait, WaitsOn
from deile_support.capabilities import PipelineRun, PipelineRunner

_FLAGS_PASSED_TO_DAEMON: Mapping[str, Setting[object]] = {
    "--model": core_settings.MODEL,
    "--effort": core_settings.EFFORT,
    "--max-cost": core_settings.RUN_CAP,
}

_dry_run_option = click.option("--dry-run", is_flag=True, help="Show the next step of each item, and change nothing.")
_identity_option = click.option("--identity", help="This pipeline's name. It overrides pipeline.monitor_id.")


@click.command()
@click.option("--once", is_flag=True, help="Poll the forge once, take those items as far as they go, then exit.")
@click.option("--until-idle", is_flag=True, help="Exit when no item can continue without a person.")
@click.option(
    "--ci", "is_ci_job", is_flag=True, help="As --until-idle, for a CI job: never run a fork's code or wait for CI."
)
@click.option("--rescan", is_flag=True, help="Look at every open item, and not only at those that changed.")
@click.option(
    "--only", type=click.Choice(list(ACTIONS_BY_NAME), case_sensitive=False), help="Do only this kind of work."
)
@item_option
@_dry_run_option
@_identity_option
@model_options
@with_app
async def run(
    app: App,
    once: bool,
    until_idle: bool,
    is_ci_job: bool,
    rescan: bool,
    only: str | None,
    item: ItemRef | None,
    dry_run: bool,
    identity: str | None,
) -> int:
    """Work on every queued issue, in the foreground.

    It exits non-zero if an error stopped an issue or a repository. An issue that is blocked or waiting is not an error.
    """
    if once + until_idle + is_ci_job > 1:
        raise UsageError("Choose one of --once, --until-idle and --ci.")
    if identity:
        app = app.derive(settings={config.PIPELINE_NAME.key: identity})
    if dry_run:
        return await _dry_run(app)
    mode: Mode = "forever"
    if once:
        mode = "once"
    elif until_idle:
        mode = "until_idle"
    elif is_ci_job:
        mode = "ci_job"
    summary = await _run_daemon(app, mode, RunFilter(only, item), rescan=rescan)
    return summary.exit_code


@click.command()
@_identity_option
@model_options
@with_app
async def start(app: App, identity: str | None) -> None:
    """Start the daemon in the background."""
    options = [
        f"{flag}={app.settings[setting]}"
        for flag, setting in _FLAGS_PASSED_TO_DAEMON.items()
        if app.settings.source(setting.key) == "flag" and app.settings[setting] is not None
    ]
    if identity is not None:
        options.append(f"--identity={identity}")
    if name := chosen_repository(app):
        options.append(f"--repo={name}")
    text = await start_daemon(app, options)
    app.out.result({"text": text}, text)


@click.command()
@with_app
async def stop(app: App) -> None:
    """Stop the daemon. Interrupted work resumes at the next start, and does not count as a failed attempt."""
    text = await stop_daemon(app)
    app.out.result({"text": text}, text)


@click.command()
@_dry_run_option
@model_options
@with_app
async def tick(app: App, dry_run: bool) -> int:
    """Make the daemon poll the forge now. If no daemon is running, this is the same as `run --once`."""
    if dry_run:
        return await _dry_run(app)
    queues = await (await select_repositories(app)).queues()
    woken = [queue for queue in queues if control.wake(queue)]
    if not woken:
        summary = await _run_daemon(app, "once", RunFilter())
        return summary.exit_code
    text = "The running pipeline is polling the forge now."
    for queue in woken:
        if reason := control.pause_reason(queue):
            where = f" in {queue.repo}" if len(queues) > 1 else ""
            text += f" After its last poll it started no new work{where}: {reason}"
    app.out.result({"text": text}, text)
    return 0


@click.command()
@with_app
async def clean(app: App) -> None:
    """Remove the clones of items that are no longer queued. The daemon also does this when it is idle."""
    selection = await select_repositories(app)
    removed = 0
    for location in selection.locations:
        queue = await selection.queue(location)
        if queue.spare_directory.exists():  # If no pipeline is running, one was killed.
            with suppress(LeaseHeld), repository_lease(queue):
                await remove_directory(queue.spare_directory)
                removed += 1
        if await cleanup.unused_directories(queue):
            repository = await selection.open(location)
            mirror = Mirror(repository.app, repository.forge, repository.queue.directory)
            removed += await cleanup.remove_unused_directories(repository.queue, mirror)
    text = f"Directories removed: {removed}."
    app.out.result({"removed": removed, "text": text}, text)


async def start_daemon(app: App, options: Sequence[str] = ()) -> str:
    selection = await select_repositories(app)
    return await control.start(selection.app, await selection.queues(), app.folder, options)


async def stop_daemon(app: App) -> str:
    queues = []
    with suppress(DeileError):  # The daemon must be stoppable even when the forge cannot be reached.
        queues = await (await select_repositories(app)).queues()
    serves_a_list = listed_locations(app) or not is_in_repository(app)
    daemons_app = app.without_project() if serves_a_list else in_pipeline_project(app)
    return await control.stop(app.runtime, daemons_app.project, queues)


class Runner(PipelineRunner):
    async def run_forever(self) -> None:
        await _run_daemon(self.app, "forever", RunFilter())

    async def run_once(self, *, only: str | None, item: str | None, name: str | None) -> PipelineRun:
        ref = ItemRef.parse(item) if item else None
        if item and ref is None:
            raise UsageError(f"'{item}' is not an issue number.")
        app = silenced(self.app).derive(settings={config.PIPELINE_NAME.key: name} if name else {})
        summary = await _run_daemon(app, "once", RunFilter(only, ref))
        return PipelineRun(summary.status, "\n".join([summary.text, *map(str, summary.errors.values())]))


async def _run_daemon(app: App, mode: Mode, run_filter: RunFilter, *, rescan: bool = False) -> RunSummary:
    if not (chosen_repository(app) or listed_locations(app)):
        read_policy(in_pipeline_project(app))  # Wrong or untrusted settings may be why the forge cannot be reached.
    selection = await select_repositories(app)
    if run_filter.item:
        require_one(selection)
    async with Daemon(selection, mode, run_filter, rescan=rescan) as daemon:
        if mode == "forever":
            await _run_until_stopped(app, daemon)
            return RunSummary([])
        await daemon.register()
        await daemon.run()
        loops = daemon.loops.items()
        summary = RunSummary([await RepositorySummary.of(loop, daemon.failures.get(key)) for key, loop in loops])
    summary.show(app.out)
    return summary


async def _run_until_stopped(app: App, daemon: Daemon) -> None:
    from deile_plugin_pipeline.daemon.routes import serve  # The web server is slow to import.

    names = [loop.queue.name for loop in daemon.loops.values()]
    watched = names[0] if len(names) == 1 else f"{len(names)} repositories"
    async with serve(daemon) as address:
        await daemon.register(address)
        text = f"Watching {watched}, with its status on {address}." if address else f"Watching {watched}."
        app.out.progress(f"{text} Press Ctrl-C to stop.", data={"type": "watching", "text": text, "address": address})
        try:
            await daemon.run()
        except asyncio.CancelledError as cancellation:
            if cancellation.args != ("SIGTERM",):
                raise
            text = "Stopped. Unfinished work resumes at the next start."
            app.out.result({"text": text}, text)


async def _dry_run(app: App) -> int:
    selection = await select_repositories(app)
    rows_by_key, errors = await selection.for_each(_next_steps)
    rows = [row for repository_rows in rows_by_key.values() for row in repository_rows]
    table = Table("", "Title", "What would happen", box=None, pad_edge=False)
    for row in rows:
        table.add_row(selection.item_name(row["repo"], row["item"]), one_line(row["title"], 40), row["text"])
    app.out.result({"items": rows}, table if rows else "There is nothing to do.")
    return min((error.exit_code for error in errors.values()), default=0)


async def _next_steps(repository: Repository) -> list[dict[str, str]]:
    queue = repository.queue
    policy = repository.policy
    items, _ = await repository.forge.changes(None)
    backlog = await repository.backlog()
    refs = {ItemRef.of(item) for item in items if may_need_work(item, queue.mentions_since, backlog)}
    refs |= await queue.refs()
    rows = []
    for ref in sorted(filter(queue.in_shard, refs)):
        try:
            observed = await repository.observe(ref)
        except ItemNotFound as error:
            repository.app.out.warn(str(error))
            continue
        step = decide(observed, policy)
        if isinstance(step, Wait) and step.on is WaitsOn.NOTHING:
            continue
        text = describe_next_step(observed, policy)
        rows.append({"repo": queue.repo, "item": str(ref), "title": observed.item.title, "text": text})
    return rows
