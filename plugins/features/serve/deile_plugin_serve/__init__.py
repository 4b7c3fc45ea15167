"""Servers on stdin and stdout: MCP for other agents, and ACP for editors."""

from deile.hookspecs import CommandSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [CommandSpec("serve", f"{__name__}.commands:serve", "Serve other agents over MCP, or an editor over ACP.")]
