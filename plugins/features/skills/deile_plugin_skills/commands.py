"""`deile skills`."""

from pathlib import Path

import click
from rich.table import Table

from deile.api import App, UsageError, with_app
from deile.internal import Project, one_line
from deile_plugin_skills import PATHS
from deile_plugin_skills.library import Library, find_skill

_scope_option = click.option(
    "--scope",
    type=click.Choice(["global", "project"], case_sensitive=False),
    default="global",
    help="Change your own settings (the default), or the project's.",
)


@click.group()
def skills() -> None:
    """List skills, and add skill directories. In the REPL, /NAME runs a skill."""


@skills.command("list")
@with_app
async def list_skills(app: App) -> None:
    """Show each skill, and where it comes from."""
    _show_skills(app)


@skills.command()
@click.argument("name")
@with_app
async def show(app: App, name: str) -> None:
    """Show a skill as the model gets it."""
    skill = find_skill(Library.of(app).skills(), name.removeprefix("/"))
    if skill is None:
        raise UsageError(f"There is no skill '{name}'. Run `deile skills` to list them.")
    app.out.result({"name": skill.name, "text": skill.text()}, skill.text())


@skills.command()
@click.argument("directory", type=click.Path(path_type=Path))
@_scope_option
@with_app
async def add(app: App, directory: Path, scope: str) -> None:
    """Also read skills from DIRECTORY."""
    if not directory.expanduser().is_dir():
        raise UsageError(f"{directory} is not a directory.")
    path = directory.expanduser().resolve()
    if scope == "project" and path.is_relative_to(app.project):
        path = path.relative_to(app.project)
    _save_paths(app, scope, [*_saved_paths_without(app.active_project, scope, directory), str(path)])


@skills.command()
@click.argument("directory", type=click.Path(path_type=Path))
@_scope_option
@with_app
async def remove(app: App, directory: Path, scope: str) -> None:
    """Stop reading skills from DIRECTORY. No file is deleted."""
    remaining = _saved_paths_without(app.active_project, scope, directory)
    if len(remaining) == len(app.settings.saved(PATHS, project=scope == "project")):
        raise UsageError(f"{directory} is not in the {scope} setting {PATHS.key}.")
    _save_paths(app, scope, remaining)


def _saved_paths_without(project: Project, scope: str, directory: Path) -> list[str]:
    excluded = directory.expanduser().resolve()
    saved = project.settings.saved(PATHS, project=scope == "project")
    return [path for path in saved if (project.root / Path(path).expanduser()).resolve() != excluded]


def _save_paths(app: App, scope: str, paths: list[str]) -> None:
    app.settings.save(PATHS, tuple(paths) if paths else None, project=scope == "project")
    app.reload()
    _show_skills(app)


def _show_skills(app: App) -> None:
    table = Table("Skill", "For", "From", box=None, pad_edge=False)
    rows = []
    for name, skill in sorted(Library.of(app).skills().items()):
        triggers = skill.file.triggers.model_dump(exclude_defaults=True)
        rows.append({"name": name, "summary": skill.file.summary, "source": skill.origin, "triggers": triggers})
        label = f"/{name}" if skill.user_invocable else name
        origin = skill.origin.removeprefix(f"{app.project}/").replace(f"{Path.home()}/", "~/", 1)
        table.add_row(label, one_line(skill.file.summary, 70), origin)
    app.out.result({"skills": rows}, table if rows else "Skills are turned off: see skills.enabled.")
