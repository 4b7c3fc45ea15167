"""Writing a new plugin from the templates."""

import re
from collections.abc import Collection
from pathlib import Path
from string import Template

from deile.api import UsageError
from deile.internal import Project, Scaffolder

_TEMPLATES = Path(__file__).with_name("templates")
# For each kind of plugin, the command with which its author can try it.
_EXAMPLE_COMMANDS = {
    "provider": '${NAME}_API_KEY=... ${NAME}_BASE_URL=... deile --model $name:large "Hello"',
    "tool": 'deile "Use $name on README.md"',
    "command": "deile $name",
    "skill": "deile skills list",
    "forge": "DEILE_FORGE_KIND=$name deile issue new --title Hello",
    "worker": "deile pipeline route implement worker $name",
    "toolchain": "deile verify",
    "resolver": "DEILE_${NAME}_TRIAGE_MODEL=PROVIDER:MODEL deile pipeline matrix",
}


class TemplateScaffolder(Scaffolder):
    def create(self, kind: str, name: str) -> tuple[Path, str]:
        if kind not in _EXAMPLE_COMMANDS:
            raise UsageError(f"There is no kind of plugin '{kind}'. Use one of {', '.join(_EXAMPLE_COMMANDS)}.")
        if not re.fullmatch(r"[a-z][a-z0-9]{1,23}", name):
            raise UsageError(f"'{name}' cannot name a plugin. Use 2 to 24 letters and digits, with a letter first.")
        if name in self.app.catalog.plugins or name in _names_in_use(self.app.active_project, kind):
            raise UsageError(f"The name '{name}' is taken. See `deile plugins list`, and choose another.")
        directory = self.app.folder / f"{name}-deile"
        if directory.exists():
            raise UsageError(f"{directory} exists already. Move it, or choose another name.")

        values = {"kind": kind, "name": name, "Name": name.title(), "NAME": name.upper(), "package": f"{name}_deile"}
        values["needs"] = '"httpx"' if kind == "provider" else ""
        values["try"] = Template(_EXAMPLE_COMMANDS[kind]).substitute(values)
        for templates in (_TEMPLATES / "all", _TEMPLATES / kind):
            for template in templates.rglob("*.in"):
                relative = str(template.relative_to(templates).with_suffix(""))
                path = directory / relative.replace("package", values["package"])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(Template(template.read_text("utf-8")).substitute(values), "utf-8")
        return directory, values["try"]


def _names_in_use(project: Project, kind: str) -> Collection[str]:
    catalog = project.runtime.catalog
    names: dict[str, Collection[str]] = {
        "provider": project.providers,
        "tool": catalog.tools,
        "command": [name for spec in catalog.commands.values() for name in (spec.name, *spec.aliases)],
        "skill": catalog.skills,
        "forge": catalog.forges,
        "toolchain": catalog.toolchains,
        "worker": [name for spec in catalog.workers.values() for name in (spec.name, *spec.aliases)],
    }
    return names.get(kind, ())
