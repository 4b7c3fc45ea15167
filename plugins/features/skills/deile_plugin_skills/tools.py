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
        return "\n".join(f"{one.name}: {one.file.summary}" for one in skills if one.for_model)


class InvokeSkill(Tool):
    """Read a skill, to follow it."""

    name: str
    file: str = Field("", description="A file in the skill's folder, to read in place of the skill")

    async def run(self, context: ToolContext) -> str:
        skill = find(Library.of(context.app).skills(), self.name)
        if not skill or not skill.for_model:
            raise ToolError(f"There is no skill '{self.name}' for you. list_skills shows those that there are.")
        if not self.file:
            return skill.text()
        folder = Path(os.path.realpath(skill.folder or os.devnull))
        path = Path(os.path.realpath(folder / self.file))
        if not (path.is_relative_to(folder) and path.is_file()):
            raise ToolError(f"The skill {skill.name} has no file '{self.file}'.")
        project = context.app.project  # A sub-agent's root is a copy of it.
        if path.is_relative_to(project) and not context.allows(Read(context.root / path.relative_to(project))):
            raise ToolError("That file needs approval. Use read_file.")
        return read_text(path)
