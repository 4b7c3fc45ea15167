"""DEILE for other programs, on stdin and stdout."""

from deile.hookspecs import CommandSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [CommandSpec("serve", f"{__name__}.commands:serve", "Serve other agents by MCP, or an editor by ACP.")]
