"""`deile help`."""

import click
from rich.table import Table
from rich.text import Text

from deile._app.app import App
from deile._cli.commands import sections
from deile._cli.options import with_app
from deile._cli.runner import run_command


@click.command()
@click.argument("words", nargs=-1, metavar="[COMMAND]")
@click.option("--all", "everything", is_flag=True, help="List every command, not only the common ones.")
@with_app
async def help_command(app: App, words: tuple[str, ...], everything: bool) -> int:
    """List the commands, or explain one."""
    in_conversation = app.runtime.in_conversation
    prefix = "/" if in_conversation else "deile "
    if words:
        return await run_command(app, words[0].removeprefix("/"), *words[1:], "--help", prefix=prefix)
    listed = sections(app.catalog, everything=everything, in_conversation=in_conversation)
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(no_wrap=True)
    for heading, specs in listed.items():
        table.add_row(Text(heading, "bold"))
        for spec in specs:
            table.add_row(Text(f"  {prefix}{spec.name}", "cyan"), spec.summary)
        table.add_row()
    hint = f"`{prefix}help COMMAND` explains one." + ("" if everything else f" `{prefix}help --all` lists the rest.")
    summaries = {spec.name: spec.summary for spec in app.catalog.commands.values() if not spec.default}
    app.out.result({"commands": dict(sorted(summaries.items()))}, table, Text(hint, "dim"))
    return 0
