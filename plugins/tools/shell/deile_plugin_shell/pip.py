"""The `pip_install` tool."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import Field, field_validator

from deile.api import Execute, Need, ToolContext, ToolError, Write
from deile_plugin_shell import requirements
from deile_plugin_shell.python import project_environment
from deile_plugin_shell.running import Seconds
from deile_plugin_shell.scripted import ScriptedTool


class PipInstall(ScriptedTool):
    """Install one package into the project's .venv, creating it if needed."""

    package: str
    version: str = ""
    upgrade: bool = False
    update_requirements: bool = Field(True, description="List it in requirements.txt, if there is one")
    requirements_file: str = Field("", description="List it here instead")
    timeout: Seconds = 120

    @field_validator("package", "version")
    @classmethod
    def _reject_options(cls, text: str) -> str:
        if re.search(r"(^|\s)-", text) or not text.isprintable():
            raise ValueError("give one package, and no options; for those, use bash_execute")
        return text.strip()

    @property
    def _requirement(self) -> str:
        operator = "==" if self.version[:1].isalnum() else ""  # A version such as `>=2` brings its own.
        return f"{self.package}{operator}{self.version}"

    def build_script(self, context: ToolContext) -> str:
        if not self.package:
            raise ToolError("Nothing ran: name a package.")
        existing = project_environment(context.root)
        environment = existing or context.root / ".venv"
        if environment.resolve() == Path(sys.prefix).resolve():
            raise ToolError(f"Nothing ran: DEILE itself runs from {environment}, and does not install packages there.")
        # -I keeps a project file named pip.py or venv.py from being run in place of the real module.
        python = f"{environment.name}/bin/python -I"
        steps = []
        if not existing:
            steps += ["python3 -I -m venv .venv", "echo '*' > .venv/.gitignore"]
        elif not any(existing.glob("lib/*/site-packages/pip")):
            steps += [f"{python} -m ensurepip"]
        options = "--require-virtualenv --disable-pip-version-check"
        if self.upgrade:
            options += " --upgrade"
        return " && ".join([*steps, f"{python} -m pip install {options} -- {shlex.quote(self._requirement)}"])

    def needs(self, context: ToolContext) -> Sequence[Need]:
        # Permission rules are written for the usual ways to call pip, so those must match too.
        spellings = tuple(f"{pip} install {self._requirement}" for pip in ("pip", "pip3", "python -m pip"))
        needs = [
            replace(need, variants=(*need.variants, *spellings)) if isinstance(need, Execute) else need
            for need in super().needs(context)
        ]
        if path := self._requirements_path(context):
            needs.append(Write(path))
        return needs

    async def run(self, context: ToolContext) -> str:
        report = await self.run_script(context, self.timeout)
        path = self._requirements_path(context)
        if path and requirements.add(path, self._requirement):
            return f"{report}\nListed in {path.name}: {self._requirement}"
        return report

    def _requirements_path(self, context: ToolContext) -> Path | None:
        """The requirements file to update, if any."""
        path = context.path(self.requirements_file) if self.requirements_file else context.root / "requirements.txt"
        if not (self.update_requirements and (self.requirements_file or path.is_file())):
            return None
        # DEILE writes this file itself, outside the sandbox.
        if not Path(os.path.realpath(path)).is_relative_to(context.root):
            raise ToolError(f"{path} is outside the project. Name another file, or turn update_requirements off.")
        return path
