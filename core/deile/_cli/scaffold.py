"""`deile plugins new`."""

import re
from collections.abc import Collection
from pathlib import Path
from string import Template

import click

from deile._app.app import App
from deile._cli.options import with_app
from deile._contracts.errors import UsageError

_TEMPLATES = Path(__file__).with_name("templates")
_TRY = {
    "provider": '${NAME}_API_KEY=... ${NAME}_BASE_URL=... deile --model $name:large "Hello"',
    "tool": 'deile "Use $name on README.md"',
    "command": "deile $name",
    "skill": "deile skills list",
    "forge": "DEILE_FORGE_KIND=$name deile issue new --title Hello",
    "worker": "deile pipeline route implement worker $name",
    "toolchain": "deile verify",
    "resolver": "DEILE_${NAME}_TRIAGE_MODEL=PROVIDER:MODEL deile pipeline matrix",
}


@click.command()
@click.argument("kind", type=click.Choice(list(_TRY), case_sensitive=False))
@click.argument("name")
@with_app
async def new(app: App, kind: str, name: str) -> None:
    """Write a plugin that works, with its tests, into the folder NAME-deile."""
    if not re.fullmatch(r"[a-z][a-z0-9]{1,23}", name := name.strip().lower()):
        raise UsageError(f"'{name}' cannot name a plugin. Use 2 to 24 letters and digits, with a letter first.")
    if name in app.catalog._plugins or name in _taken(app, kind):
        raise UsageError(f"The name '{name}' is taken. See `deile plugins list`, and choose another.")
    if (folder := app.folder / f"{name}-deile").exists():
        raise UsageError(f"{folder} is there already. Move it, or choose another name.")
    words = {"kind": kind, "name": name, "Name": name.title(), "NAME": name.upper(), "package": f"{name}_deile"}
    words |= {"try": Template(_TRY[kind]).substitute(words), "needs": '"httpx"' * (kind == "provider")}
    for top in (_TEMPLATES / "all", _TEMPLATES / kind):
        for source in top.rglob("*.in"):
            path = folder / str(source.relative_to(top).with_suffix("")).replace("package", words["package"])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(source.read_text("utf-8")).substitute(words), "utf-8")
    steps = [f"  deile plugins install ./{folder.name}", f"  {words['try']}"]
    app.out.result({"folder": str(folder)}, f"Wrote {folder.name}. Its README says how to test it. To try it:", *steps)


def _taken(app: App, kind: str) -> Collection[str]:
    catalog = app.catalog
    names: dict[str, Collection[str]] = {
        "provider": app.active_project.providers,
        "tool": catalog.tools,
        "command": [name for spec in catalog.commands.values() for name in (spec.name, *spec.aliases)],
        "skill": catalog.skills,
        "forge": catalog.forges,
        "toolchain": catalog.toolchains,
        "worker": [name for spec in catalog.workers.values() for name in (spec.name, *spec.aliases)],
    }
    return names.get(kind, ())
