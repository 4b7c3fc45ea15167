"""The `bash_execute` tool."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field, field_validator

from deile.api import Execute, Need, Tool, ToolContext
from deile_plugin_shell.command import bash_argv, command_needs, resolve_directory
from deile_plugin_shell.jobs import Jobs
from deile_plugin_shell.running import Seconds, run_program


class BashExecute(Tool):
    """Run a bash command in a fresh shell with stdin closed. Long output is cut in the middle. Put temporary files in
    $TMPDIR. All it starts ends with it: for a server or a long task set `background`, then use bash_job."""

    command: str
    working_directory: str = ""
    timeout: Seconds = Field(60, description="Seconds")
    environment: dict[str, str] = Field(default_factory=dict)
    background: bool = False

    @field_validator("environment")
    @classmethod
    def _check_variable_names(cls, environment: dict[str, str]) -> dict[str, str]:
        for name in environment:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(f"{name!r} is not the name of a variable")
        return environment

    def needs(self, context: ToolContext) -> Sequence[Need]:
        needs = command_needs(
            self.command, resolve_directory(context, self.working_directory), self.environment, context
        )
        if self.background:  # A command that is harmless now may not be later, when the files have changed.
            return [
                replace(need, harmless=False, changes_nothing_else=False) if isinstance(need, Execute) else need
                for need in needs
            ]
        return needs

    def preview(self, context: ToolContext) -> str:
        lines = []
        if self.working_directory:
            lines.append(f"cd {shlex.quote(self.working_directory)}")
        lines += [f"export {name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return "\n".join([*lines, self.command])

    async def run(self, context: ToolContext) -> str:
        argv = bash_argv(self.command)
        directory = resolve_directory(context, self.working_directory)
        if self.background:
            return await context.state(Jobs).start(context, argv, directory, self.environment)
        return await run_program(context, argv, timeout=self.timeout, cwd=directory, variables=self.environment)
