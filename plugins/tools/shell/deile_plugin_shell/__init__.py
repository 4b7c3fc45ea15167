"""DEILE's tools to run commands."""

from deile.hookspecs import ToolSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_tools() -> list[ToolSpec]:
    return [
        ToolSpec("bash_execute", "deile_plugin_shell.bash:BashExecute", risk="execute"),
        ToolSpec("bash_job", "deile_plugin_shell.jobs:BashJob", risk="read"),
    ]
