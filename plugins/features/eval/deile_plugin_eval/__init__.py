"""`deile eval`: compare workers and models on real tasks."""

from deile.hookspecs import CommandSpec, Setting, hookimpl

DEILE_API = 1

HIDDEN_PATHS = Setting[dict[str, tuple[str, ...]]](
    "eval.hidden",
    dict[str, tuple[str, ...]],
    {},
    "Set by `deile eval`: the paths that contain the answers, which the sandbox hides from workers",
    hides=True,
)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [HIDDEN_PATHS]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [CommandSpec("eval", f"{__name__}.command:evaluate", "Compare workers and models on real tasks.")]
