"""The `run_tests` tool."""

import asyncio
import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Literal

from pydantic import PrivateAttr

from deile.api import Recipe, ToolContext, ToolError, detect_recipe
from deile_plugin_shell.python import project_python
from deile_plugin_shell.running import Seconds
from deile_plugin_shell.scripted import ScriptedTool

_SUFFIXES = {
    r" -m (pytest|unittest|nose)": {".py"},
    r"^(npm|pnpm|yarn) ": {".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx"},
    r"^go ": {".go"},
    r"^cargo ": {".rs"},
    r"^mix ": {".exs"},
    r"^(mvn|\./gradlew) ": {".java", ".kt"},
}


class RunTests(ScriptedTool):
    """Run the project's tests, or those at test_path. It finds the runner unless given test_type."""

    test_path: str = ""
    test_type: Literal["pytest", "unittest", "nose"] | None = None
    verbose: bool = False
    timeout: Seconds = 600

    _recipe: Recipe = PrivateAttr(Recipe())
    _whole: bool = PrivateAttr(False)

    def compose(self, context: ToolContext) -> str:
        self._recipe = _detect(context)
        commands = list(self._recipe.verify)
        if self.test_type:
            commands = [command for command in commands if f"-m {self.test_type}" in command] or [self._asked(context)]
        if not commands:
            raise ToolError("No test runner was found in this project. Run its tests with bash_execute.")
        if self.verbose:
            talkative = ("-m pytest", "-m unittest", "-m nose", "go test ./")
            commands = [c.removesuffix(" -q") + " -v" if any(word in c for word in talkative) else c for c in commands]
        if self.test_path:
            target = self._target(context)
            commands = _fitting(commands, context.root / target.partition("::")[0])
            narrowed = [_narrowed(command, context.root, target) for command in commands]
            self._whole = None in narrowed
            commands = [narrow or command for narrow, command in zip(narrowed, commands, strict=True)]
        return " && ".join(commands)

    def _asked(self, context: ToolContext) -> str:
        command = f"{project_python(context.root, context.root)} -m {self.test_type}"
        if self.test_type != "unittest":
            return command
        return f"{command} discover" + (" -s tests" if (context.root / "tests").is_dir() else "")

    async def run(self, context: ToolContext) -> str:
        notes = f"\n[Ran: {self.script(context)}]"
        notes += "\n[This runner takes no path, so all tests ran.]" if self._whole else ""
        try:
            return await self.run_script(context, self.timeout) + notes
        except ToolError as error:
            if self._recipe.setup:
                notes += f"\n[If dependencies are missing, run: {' && '.join(self._recipe.setup)}]"
            raise ToolError(f"{error}{notes}") from None

    def _target(self, context: ToolContext) -> str:
        """From the root, in a form that cannot be taken for an option."""
        name, separator, test = self.test_path.partition("::")
        path = Path(os.path.realpath(context.path(name)))
        if not (path.is_relative_to(context.root) and path.exists()):
            raise ToolError(f"Nothing ran: the project has no {name}. Leave test_path out to run all tests.")
        return f"./{path.relative_to(context.root)}{separator}{test}"


def _detect(context: ToolContext) -> Recipe:
    # Detection may start Python, unasked and unconfined. It must not be one whose files the model can write.
    folders = map(Path, os.get_exec_path(context.app.env))
    foreign = [str(path) for path in folders if path.is_absolute() and not path.resolve().is_relative_to(context.root)]
    env = {**context.app.env, "PATH": os.pathsep.join(foreign)}
    with ThreadPoolExecutor(1) as thread:  # Needs are gathered outside any coroutine, so it gets a loop of its own.
        return thread.submit(asyncio.run, detect_recipe(context.root, env)).result()


def _fitting(commands: list[str], path: Path) -> list[str]:
    """Of a project's runners, those for the languages at `path`, or else one that may run any, such as make."""
    present = {file.suffix for file in (path, *islice(path.rglob("*"), 1000))}
    runners = [runner for runner, suffixes in _SUFFIXES.items() if suffixes & present]
    fitting = [command for command in commands if any(re.search(runner, command) for runner in runners)]
    general = [command for command in commands if not any(re.search(runner, command) for runner in _SUFFIXES)]
    return (fitting or general or commands) if runners else commands


def _narrowed(command: str, root: Path, target: str) -> str | None:
    if "-m unittest" in command:  # Of an option that is given twice, the last counts.
        path = Path(target.partition("::")[0])
        where = [f"-s=./{path}"] if (root / path).is_dir() else [f"-s=./{path.parent}", f"-p={path.name}"]
        where += [f"-k={target.rpartition('::')[2]}"] if "::" in target else []
        return f"{command} {shlex.join(where)}"
    if "-m pytest" in command or "-m nose" in command or command in ("pnpm test", "yarn test", "mix test"):
        return f"{command} {shlex.quote(target)}"
    if command == "npm test":
        return f"{command} -- {shlex.quote(target)}"
    if command.startswith("go test"):
        return command.replace(
            "./...", shlex.quote(f"{target if (root / target).is_dir() else target.rpartition('/')[0]}/...")
        )
    return None
