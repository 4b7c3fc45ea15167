"""Plans: stored graphs of steps. Each step may change only its own paths, and is checked by a command."""

from deile.hookspecs import CommandSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_commands() -> list[CommandSpec]:
    commands = f"{__name__}.commands"
    return [
        CommandSpec(
            "plan",
            f"{commands}:plan",
            "Create, list and show plans.",
            words={"": ("list",)},
            section="agent",
            position=5,
        ),
        CommandSpec("run", f"{commands}:run", "Run or resume a plan."),
        CommandSpec(
            "approve",
            f"{__name__}.approve:approve",
            "Approve an issue's merge, or a step of a plan.",
            section="issues",
            position=7,
        ),
        CommandSpec("stop", f"{commands}:stop", "Stop the running plan, and roll back its current step."),
    ]
