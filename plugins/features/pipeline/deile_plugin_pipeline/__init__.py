"""The pipeline, which takes issues to proven, merged changes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from deile.hookspecs import (
    CapabilitySpec,
    CommandSpec,
    GateSpec,
    Route,
    Setting,
    Stage,
    Tables,
    ToolSpec,
    hookimpl,
)
from deile_plugin_pipeline import config
from deile_plugin_pipeline.panes import PANES

if TYPE_CHECKING:
    from deile.api import Settings

DEILE_API = 1

_BOARD = """
CREATE TABLE pipeline_repos (repo TEXT PRIMARY KEY, owner TEXT NOT NULL, horizon TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE pipeline_feeds (
    repo TEXT NOT NULL,
    shard TEXT NOT NULL,
    cursor TEXT NOT NULL,
    policy TEXT NOT NULL,
    PRIMARY KEY (repo, shard)
) WITHOUT ROWID;
CREATE TABLE pipeline_items (
    repo TEXT NOT NULL,
    place TEXT NOT NULL,
    number INTEGER NOT NULL,
    title TEXT NOT NULL,
    priority INTEGER NOT NULL,
    waits_on TEXT NOT NULL,
    reason TEXT NOT NULL DEFAULT '',
    due REAL,
    wakes INTEGER NOT NULL DEFAULT 0,
    repeats INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (repo, place)
) WITHOUT ROWID;
CREATE INDEX pipeline_items_due ON pipeline_items (repo, priority, number) WHERE due IS NOT NULL;
"""


@hookimpl
def deile_commands() -> list[CommandSpec]:
    home = f"{__name__}.commands"
    return [
        CommandSpec("solve", f"{home}.solve:solve", "Take one issue, new or existing, to a proven, merged change."),
        CommandSpec("demo", f"{home}.demo:demo", "Watch `solve` mend a sample repository. It needs no key."),
        CommandSpec("issue", f"{home}.issue:issue", "Open, list, read and comment on issues."),
        CommandSpec(
            "pipeline",
            f"{home}.pipeline:pipeline",
            "Run the pipeline, see where issues stand, and answer its questions.",
            flags={f"--pipeline-{verb}": (verb,) for verb in ("start", "stop", "status")},
            words={
                "": ("status",),
                "--no-pid-lock": "The lock is released when its process ends, however that happens.",
                "--schedule-file": "Use `deile pipeline-schedule import FILE`.",
            },
            autostart={config.AUTOSTART: ("start",)},
            panes=PANES,
        ),
        CommandSpec("report", f"{home}.report:report", "Show merges, interruptions, costs and how workers do."),
        CommandSpec("backlog", f"{home}.views:backlog", "Count open issues by state.", flags={"--backlog": ()}),
        CommandSpec(
            "tasks",
            f"{home}.views:tasks",
            "Show the pipeline's work in flight.",
            flags={"--tasks": ()},
            aliases=("tarefas",),
        ),
    ]


@hookimpl
def deile_tools() -> list[ToolSpec]:
    return [
        ToolSpec(
            "pipeline",
            f"{__name__}.tools:Pipeline",
            risk="execute",
            for_workers=False,
            summary="run or query the issue pipeline",
        ),
        ToolSpec(
            "forge_read",
            f"{__name__}.tools:ForgeRead",
            risk="read",
            for_workers=False,
            summary="issues and pull requests",
        ),
    ]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [
        CapabilitySpec("pipeline asks", f"{__name__}.operating.asks:Waiting", ("Asker",)),
        CapabilitySpec("pipeline items", f"{__name__}.operating.watchers:Items", ("Watcher",)),
        CapabilitySpec("pipeline health", f"{__name__}.operating.watchers:Health", ("Watcher",)),
    ]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return config.ALL


@hookimpl
def deile_tables() -> list[Tables]:
    return [Tables("pipeline", (_BOARD,))]


@hookimpl
def deile_gates(settings: Settings) -> list[GateSpec]:
    reviews = dict.fromkeys(settings[config.REVIEWS])
    return [
        *(GateSpec(name, command=command) for name, command in settings[config.GATES].items()),
        *(GateSpec(name, review=config.KNOWN_REVIEWS.get(name.lower(), name)) for name in reviews),
    ]


@hookimpl(trylast=True)
def deile_resolve_stage(stage: Stage, settings: Settings) -> Route:
    """A flag beats the stage's setting, which beats the general one."""
    model = None if settings.source("model.preferred") == "flag" else settings[config.MODELS[stage]]
    effort = None if settings.source("model.reasoning_effort") == "flag" else settings[config.EFFORTS[stage]]
    named = (
        settings[config.FALLBACKS[stage]] if settings.source(config.FALLBACKS[stage].key) else settings[config.FALLBACK]
    )
    others = (name.partition("@") for name in named)
    fallbacks = tuple(Route(worker.strip(), other.strip() or None, effort) for worker, _, other in others)
    return Route(settings[config.WORKERS[stage]] or settings[config.WORKER], model, effort, fallbacks=fallbacks)
