"""DEILE's tools to run commands."""

from deile.hookspecs import ToolSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_tools() -> list[ToolSpec]:
    return [
        ToolSpec("bash_execute", "deile_plugin_shell.bash:BashExecute", risk="execute"),
        ToolSpec("bash_job", "deile_plugin_shell.jobs:BashJob", risk="read"),
        ToolSpec("python_execute", "deile_plugin_shell.python:PythonExecute", risk="execute"),
        ToolSpec("pip_install", "deile_plugin_shell.pip:PipInstall", risk="execute", summary="add a Python package"),
        ToolSpec("run_tests", "deile_plugin_shell.run_tests:RunTests", risk="execute"),
        ToolSpec("worktree", "deile_plugin_shell.worktree:Worktree", risk="execute", summary="git worktrees"),
    ]
