"""`deile status`, `tools` and `version`."""

import json
import platform
from importlib import metadata

import click
from rich.table import Table
from rich.text import Text

from deile._agent.foreground import Foreground
from deile._agent.toollist import offered, schemas
from deile._app.app import App
from deile._cli.conversation import effort_in_force
from deile._cli.options import with_app
from deile._contracts.errors import UsageError, unknown
from deile._contracts.money import Spend
from deile._models.models import Models
from deile._settings import declared
from deile._state.accounts import Charge
from deile._system import sandbox
from deile.hookspecs import API


@click.command()
@with_app
async def status(app: App) -> None:
    """Show the project, the session, its model and cost, and the sandbox."""
    foreground = Foreground.of(app)
    session, own = await foreground.session(), await foreground._steering()
    try:
        model = str(foreground.agent.model if foreground.agent else Models(app).route(own.model)[0])
    except UsageError:
        model = None
    charges = await app.ledger.read(Charge, session=session) if session else []
    spend = sum((entry.record.spend for entry in charges), Spend())
    facts: dict[str, str | bool | None] = {
        "project": str(app.project),
        "trusted": app.settings.trusted,
        "session": session,
        "model": model,
        "effort": effort_in_force(app, own)[0],
        "sandbox": None if app.settings[declared.SANDBOX] == "off" else sandbox.backend(),
    }
    words = {None: "none", True: "yes", False: "no"}
    lines = [f"{name:<8} {value if isinstance(value, str) else words[value]}" for name, value in facts.items()]
    app.out.result({**facts, "cost_usd": spend.usd}, *lines, f"cost     {spend}")


@click.command()
@click.argument("name", required=False)
@click.option("--schema", is_flag=True, help="Print the JSON schemas.")
@with_app
async def tools(app: App, name: str | None, schema: bool) -> None:
    """List the tools that the model can call, or show one with its parameters."""
    if name and name not in offered(app):
        raise unknown("tool", name, offered(app))
    found = list(schemas(app, [spec for spec in offered(app).values() if name in (None, spec.name)]))
    data = [{**vars(tool), "risk": app.catalog.tools[tool.name].risk} for tool in found]
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(no_wrap=True)
    for tool in found:
        summary = tool.description if name else tool.description.partition(". ")[0]
        table.add_row(Text(tool.name, "cyan"), app.catalog.tools[tool.name].risk, summary)
        for parameter, about in tool.parameters.get("properties", {}).items() if name else ():
            required = "*" * (parameter in tool.parameters.get("required", ()))
            table.add_row(f"  {parameter}{required}", about.get("type", ""), about.get("description", ""))
    app.out.result({"tools": data}, json.dumps(data, indent=2) if schema else table)


@click.command()
@with_app
async def version(app: App) -> None:
    """Show the version and the platform."""
    number, python, system = metadata.version("deile"), platform.python_version(), platform.system()
    data = {"version": number, "api": API, "python": python, "system": system}
    app.out.result(data, f"deile {number} (plugin API {API}) on Python {python}, {system}")
