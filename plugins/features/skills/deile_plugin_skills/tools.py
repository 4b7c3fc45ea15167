"""The model's own way to skills."""

import os
from pathlib import Path

from pydantic import Field

from deile.api import Read, Tool, ToolContext, ToolError, read_text
from deile_plugin_skills.library import Library, find


class ListSkills(Tool):
    """List the skills, each with what it is for."""

    async def run(self, context: ToolContext) -> str:
        skills = Library.of(context.app).skills().values()
        return "\n".join(f"{one.name}: {one.file.summary}" for one in skills if not one.file.disable_model_invocation)


class InvokeSkill(Tool):
    """Read a skill, to follow it."""

    name: str
    file: str = Field("", description="A file in the skill's folder, to read in place of the skill")

    async def run(self, context: ToolContext) -> str:
        skill = find(Library.of(context.app).skills(), self.name)
        if not skill or skill.file.disable_model_invocation:
            raise ToolError(f"There is no skill '{self.name}' for you. list_skills shows those that there are.")
        if not self.file:
            return skill.text()
        folder = Path(os.path.realpath(skill.folder or os.devnull))
        path = Path(os.path.realpath(folder / self.file))
        if not (path.is_relative_to(folder) and path.is_file()):
            raise ToolError(f"The skill {skill.name} has no file '{self.file}'.")
        if skill.folder and skill.folder.is_relative_to(context.root) and not context.allows(Read(path)):
            raise ToolError("That file needs approval. Use read_file.")
        return read_text(path)
