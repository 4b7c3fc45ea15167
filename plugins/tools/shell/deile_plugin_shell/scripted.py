"""Tools that come down to a shell command, which is judged and run like any other."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

from pydantic import PrivateAttr

from deile.api import Need, Tool, ToolContext
from deile_plugin_shell.command import command_needs, in_bash
from deile_plugin_shell.running import run_program


class ScriptedTool(Tool):
    _script: str | None = PrivateAttr(None)

    @abstractmethod
    def compose(self, context: ToolContext) -> str:
        """The command. It is asked for once, so that what runs is what was approved."""

    def folder(self, context: ToolContext) -> Path:
        return context.root

    def script(self, context: ToolContext) -> str:
        if self._script is None:
            self._script = self.compose(context)
        return self._script

    def needs(self, context: ToolContext) -> Sequence[Need]:
        return command_needs(self.script(context), self.folder(context), {}, context)

    def preview(self, context: ToolContext) -> str:
        return self.script(context)

    async def run_script(self, context: ToolContext, timeout: float) -> str:
        return await run_program(context, in_bash(self.script(context)), timeout=timeout, cwd=self.folder(context))
