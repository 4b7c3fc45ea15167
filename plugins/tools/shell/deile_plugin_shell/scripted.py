"""The base of tools that work by building a shell command, which is then checked and run like any other."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

from pydantic import PrivateAttr

from deile.api import Need, Tool, ToolContext
from deile_plugin_shell.command import bash_argv, command_needs
from deile_plugin_shell.running import run_program


class ScriptedTool(Tool):
    _script: str | None = PrivateAttr(None)

    @abstractmethod
    def build_script(self, context: ToolContext) -> str:
        """Return the command. It is called only once, so the command that runs is the one that was approved."""

    def directory(self, context: ToolContext) -> Path:
        return context.root

    def script(self, context: ToolContext) -> str:
        if self._script is None:
            self._script = self.build_script(context)
        return self._script

    def needs(self, context: ToolContext) -> Sequence[Need]:
        return command_needs(self.script(context), self.directory(context), {}, context)

    def preview(self, context: ToolContext) -> str:
        return self.script(context)

    async def run_script(self, context: ToolContext, timeout: float) -> str:
        return await run_program(context, bash_argv(self.script(context)), timeout=timeout, cwd=self.directory(context))
