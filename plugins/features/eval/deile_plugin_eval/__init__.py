"""`deile eval`: workers and models, compared on real work."""

from deile.hookspecs import CommandSpec, Setting, hookimpl

DEILE_API = 1

HIDDEN = Setting[dict[str, tuple[str, ...]]](
    "eval.hidden",
    dict[str, tuple[str, ...]],
    {},
    "Set by `deile eval`: where a worker could find the answers",
    hides=True,
)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [HIDDEN]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [CommandSpec("eval", f"{__name__}.command:evaluate", "Compare workers and models on real tasks.")]
