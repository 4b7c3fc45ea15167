"""`deile tools`."""

import json

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, ToolSchema, with_app
from deile.internal import available_tools, tool_schemas, unknown_name_error


@click.command()
@click.argument("name", required=False)
@click.option("--schema", is_flag=True, help="Print the JSON schemas.")
@with_app
async def tools(app: App, name: str | None, schema: bool) -> None:
    """List the tools that the model can call, or show one with its parameters."""
    available = available_tools(app.catalog, app.settings)
    if name and name not in available:
        raise unknown_name_error("tool", name, available)
    schemas = list(tool_schemas(app.catalog, app.out, [available[name]] if name else list(available.values())))
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(no_wrap=True)
    for tool in schemas:
        summary = tool.description if name else tool.description.partition(". ")[0]
        table.add_row(Text(tool.name, "cyan"), available[tool.name].risk, summary)
        if name:
            _add_parameters(table, tool)
    data = [{**vars(tool), "risk": available[tool.name].risk} for tool in schemas]
    app.out.result({"tools": data}, json.dumps(data, indent=2) if schema else table)


def _add_parameters(table: Table, tool: ToolSchema) -> None:
    for name, parameter in tool.parameters.get("properties", {}).items():
        label = f"{name}*" if name in tool.parameters.get("required", ()) else name
        table.add_row(f"  {label}", parameter.get("type", ""), parameter.get("description", ""))
