"""Plans: stored graphs of steps, each held to its own paths and proven by a command."""

from deile.hookspecs import CommandSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_commands() -> list[CommandSpec]:
    commands = f"{__name__}.commands"
    return [
        CommandSpec("plan", f"{commands}:plan", "Make, list and show plans.", words={"": ("list",)}),
        CommandSpec("run", f"{commands}:run", "Carry out a plan, or go on with it."),
        CommandSpec("approve", f"{commands}:approve", "List or decide the risky steps that wait."),
        CommandSpec(
            "stop", f"{commands}:stop", "Halt the running plan, and roll its step back.", words={"--force": ()}
        ),
    ]
