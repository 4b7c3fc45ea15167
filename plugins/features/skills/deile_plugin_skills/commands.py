"""`deile skills`."""

from pathlib import Path

import click
from rich.table import Table

from deile.api import App, UsageError, one_line, run_command, with_app
from deile_plugin_skills import PATHS
from deile_plugin_skills.library import Library, find

_scope = click.option("--scope", type=click.Choice(["global", "project"], case_sensitive=False), default="global")


@click.group()
def skills() -> None:
    """List skills, and add folders of them. In the REPL, /NAME runs one."""


@skills.command("list")
@click.option("--scope", expose_value=False, hidden=True)  # DEILE 1 took it. The list names each skill's source.
@with_app
async def list_skills(app: App) -> None:
    """Show each skill, and where it comes from."""
    table, rows = Table("Skill", "For", "From", box=None, pad_edge=False), []
    for name, skill in sorted(Library.of(app).skills().items()):
        triggers = skill.file.triggers.model_dump(exclude_defaults=True)
        rows.append({"name": name, "summary": skill.file.summary, "source": skill.origin, "triggers": triggers})
        origin = skill.origin.removeprefix(f"{app.project}/").replace(f"{Path.home()}/", "~/", 1)
        table.add_row("/" * skill.for_user + name, one_line(skill.file.summary, 70), origin)
    app.out.result({"skills": rows}, table if rows else "Skills are turned off: see skills.enabled.")


@skills.command()
@click.argument("name")
@with_app
async def show(app: App, name: str) -> None:
    """Show a skill as the model gets it."""
    if not (skill := find(Library.of(app).skills(), name.removeprefix("/"))):
        raise UsageError(f"There is no skill '{name}'. `deile skills` lists them.")
    app.out.result({"name": skill.name, "text": skill.text()}, skill.text())


@skills.command()
@click.argument("folder", type=click.Path(path_type=Path))
@_scope
@with_app
async def add(app: App, folder: Path, scope: str) -> None:
    """Read skills from FOLDER too."""
    if not folder.expanduser().is_dir():
        raise UsageError(f"{folder} is not a folder.")
    await _save(app, scope, [*_others(app, scope, folder), _stored(app, scope, folder)])


@skills.command()
@click.argument("folder", type=click.Path(path_type=Path))
@_scope
@with_app
async def remove(app: App, folder: Path, scope: str) -> None:
    """Stop reading skills from FOLDER. No file is deleted."""
    if len(others := _others(app, scope, folder)) == len(app.settings.saved(PATHS, project=scope == "project")):
        raise UsageError(f"{folder} is not among the {scope} {PATHS.key}.")
    await _save(app, scope, others)


def _stored(app: App, scope: str, folder: Path) -> str:
    place = folder.expanduser().resolve()
    return str(place.relative_to(app.project) if scope == "project" and place.is_relative_to(app.project) else place)


def _others(app: App, scope: str, folder: Path) -> list[str]:
    saved, place = app.settings.saved(PATHS, project=scope == "project"), folder.expanduser().resolve()
    return [one for one in saved if (app.project / Path(one).expanduser()).resolve() != place]


async def _save(app: App, scope: str, folders: list[str]) -> None:
    app.settings.save(PATHS, tuple(folders) or None, project=scope == "project")
    app.reload()
    await run_command(app, "skills")
