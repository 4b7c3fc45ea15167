"""The `run_tests` tool."""

import os
import re
import shlex
from pathlib import Path
from typing import Literal

from pydantic import PrivateAttr

from deile.api import ToolContext, ToolError
from deile_plugin_shell.python import project_python
from deile_plugin_shell.running import Seconds
from deile_plugin_shell.scripted import ScriptedTool
from deile_support.verification import Verification

_CAN_BE_VERBOSE = re.compile(r"(-m (?:pytest|unittest|nose)|go test)\b[^&|;]*$")


class RunTests(ScriptedTool):
    """Run the project's tests, or those at test_path. It finds the runner unless given test_type."""

    test_path: str = ""
    test_type: Literal["pytest", "unittest", "nose"] | None = None
    verbose: bool = False
    timeout: Seconds = 600

    _note: str = PrivateAttr("")

    def build_script(self, context: ToolContext) -> str:
        path, name = self._target(context)
        command, self._note = Verification.of(context.app).test_command(
            context.root, path, name, prepared=context.unattended
        )
        if self.test_type and f"-m {self.test_type}" not in command:
            command = self._python_command(context, path, name)
            self._note = ""
        if not command:
            raise ToolError("No test runner was found in this project. Run its tests with bash_execute.")
        if self.verbose and _CAN_BE_VERBOSE.search(command):
            return command.replace("-m pytest -q", "-m pytest") + " -v"
        return command

    async def run(self, context: ToolContext) -> str:
        notes = f"\n[Ran: {self.script(context)}]"
        if self._note:
            notes += f"\n[{self._note}]"
        try:
            return await self.run_script(context, self.timeout) + notes
        except ToolError as error:
            raise ToolError(f"{error}{notes}") from None

    def _target(self, context: ToolContext) -> tuple[str, str]:
        """Split `test_path` into a path relative to the project and the name of a test. Either may be empty."""
        if not self.test_path:
            return "", ""
        path_text, _, name = self.test_path.partition("::")
        path = Path(os.path.realpath(context.path(path_text)))
        if not (path.is_relative_to(context.root) and path.exists()):
            raise ToolError(f"Nothing ran: the project has no {path_text}. Leave test_path out to run all tests.")
        return path.relative_to(context.root).as_posix(), name

    def _python_command(self, context: ToolContext, path: str, name: str) -> str:
        """The command for a `test_type` other than the detected runner.

        `./` keeps a path from looking like an option.
        """
        command = f"{project_python(context.root, context.root)} -m {self.test_type}"
        if self.test_type != "unittest":
            target = f"./{path}::{name}" if name else f"./{path}"
            return f"{command} {shlex.quote(target)}" if path else command
        default = "tests" if (context.root / "tests").is_dir() else "."
        start = Path(path or default)
        options = [f"-s=./{start}"]
        if not (context.root / start).is_dir():
            options = [f"-s=./{start.parent}", f"-p={start.name}"]
        if name:
            options.append(f"-k={name.rpartition('::')[2]}")
        return f"{command} discover {shlex.join(options)}"
