"""The `python_execute` tool, and finding the project's Python."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from deile.api import Execute, Need, Tool, ToolContext
from deile_plugin_shell.command import check_runnable
from deile_plugin_shell.running import Seconds, run_program


def project_environment(root: Path) -> Path | None:
    return next((root / name for name in (".venv", "venv") if (root / name / "bin" / "python").exists()), None)


def project_python(root: Path, directory: Path) -> str:
    """The command for the project's Python, relative to `directory`."""
    environment = project_environment(root)
    return os.path.relpath(environment / "bin" / "python", directory) if environment else "python3"


class PythonExecute(Tool):
    """Run code with the project's Python. Print what you want to see."""

    code: str
    timeout: Seconds = 30

    def needs(self, context: ToolContext) -> Sequence[Need]:
        check_runnable(self.code)
        variants = tuple(f"{name} -c {self.code}" for name in ("python", "python3"))
        return [Execute(shlex.join(self._argv(context)), variants=variants)]

    def preview(self, context: ToolContext) -> str:
        return self.code

    async def run(self, context: ToolContext) -> str:
        # Unbuffered, so that the output so far is not lost at a timeout.
        return await run_program(
            context, self._argv(context), timeout=self.timeout, variables={"PYTHONUNBUFFERED": "1"}
        )

    def _argv(self, context: ToolContext) -> list[str]:
        return [project_python(context.root, context.folder), "-c", self.code]
