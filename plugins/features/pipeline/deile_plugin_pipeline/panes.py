"""The pipeline in the panel."""

from deile.hookspecs import Action, Pane
from deile_plugin_pipeline import config

_CHOICES = {"worker": "workers", "model": "models", "effort": "efforts"}
_CELLS = (
    Action(
        field,
        "edit",
        ("pipeline", "route", "--", "{stage}", field, "{}"),
        ask=f"{heading} for {{stage}}, or nothing for the default",
        choices=_CHOICES.get(field, ""),
    )
    for field, heading in config.MATRIX_HEADINGS.items()
)

PANES = (
    Pane(
        "",
        "Pipeline",
        ("pipeline", "headline"),
        actions=(Action("P", "pause", ("pause",)), Action("U", "unpause", ("unpause",))),
    ),
    Pane(
        "2",
        "Board",
        ("pipeline", "status", "--offline"),
        rows="issues",
        columns={"item": "", "title": "Title", "cost": "Cost", "text": "Where it stands"},
        detail=("pipeline", "log", "--", "{item}"),
        actions=(Action("c", "clean up", ("pipeline", "clean")),),
    ),
    Pane(
        "3",
        "Activity",
        ("pipeline", "log"),
        columns={"time": "UTC", "item": "", "stage": "Stage", "text": "What happened"},
    ),
    Pane(
        "d",
        "Dispatch",
        ("pipeline", "matrix"),
        columns={"stage": "Stage", **config.MATRIX_HEADINGS},
        actions=(
            *_CELLS,
            Action("p", "max_parallel", ("settings", "set", "--", config.PARALLEL.key, "{}"), ask="Items at once"),
        ),
    ),
)
