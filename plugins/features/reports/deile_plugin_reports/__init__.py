"""Reports on the project that need no model."""

from deile.hookspecs import CommandSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [
        CommandSpec("todo", f"{__name__}.source:todo", "List TODO, FIXME, HACK and XXX markers.", flags={"--todo": ()}),
        CommandSpec(
            "loc", f"{__name__}.source:loc", "Count lines of code.", flags={"--loc": ()}, aliases=("estatisticas",)
        ),
        CommandSpec("standup", f"{__name__}.standup:standup", "Summarise recent work.", flags={"--standup": ()}),
    ]
