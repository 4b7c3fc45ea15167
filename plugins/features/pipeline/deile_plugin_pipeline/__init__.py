"""The pipeline, which takes issues to proven, merged changes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from deile.hookspecs import CommandSpec, Route, Setting, Stage, hookimpl
from deile_plugin_pipeline import config

if TYPE_CHECKING:
    from deile.api import Settings

DEILE_API = 1

_COMMANDS = {
    "solve": "Take one issue, new or existing, to a proven, merged change.",
    "demo": "Watch `solve` mend a sample repository. It needs no key.",
    "issue": "Open, list, read and comment on issues.",
    "pipeline": "Run the pipeline, see where issues stand, and answer its questions.",
}


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [CommandSpec(name, f"{__name__}.commands.{name}:{name}", summary) for name, summary in _COMMANDS.items()]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return config.ALL


@hookimpl(trylast=True)
def deile_resolve_stage(stage: Stage, settings: Settings) -> Route | None:
    """A flag beats the stage's setting, which beats the general one."""
    if stage not in config.STAGES:
        return None
    model = None if settings.source("model.preferred") == "flag" else settings[config.MODELS[stage]]
    effort = None if settings.source("model.reasoning_effort") == "flag" else settings[config.EFFORTS[stage]]
    return Route(settings[config.WORKERS[stage]] or settings[config.WORKER], model, effort)
