"""What has been spent, read from the ledger."""

from deile.hookspecs import CommandSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [CommandSpec("cost", f"{__name__}.command:cost", "Show what has been spent.", flags={"--cost": ()})]
