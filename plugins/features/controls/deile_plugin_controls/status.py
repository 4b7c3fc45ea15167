"""`deile status`."""

import click

from deile.api import App, Foreground, Models, UsageError, with_app
from deile.internal import Charge, Spend, core_settings, sandbox_support
from deile_plugin_controls.conversation import effort_in_force


@click.command()
@with_app
async def status(app: App) -> None:
    """Show the project, the session, its model and cost, and the sandbox."""
    foreground = Foreground.of(app)
    session = await foreground.session()
    choices = await foreground.choices()
    try:
        model = str(foreground.agent.model if foreground.agent else Models(app).route(choices.model)[0])
    except UsageError:
        model = None
    charges = await app.ledger.read(Charge, session=session) if session else []
    spend = sum((entry.record.spend for entry in charges), Spend())
    effort, _ = effort_in_force(app.settings, choices)
    facts: dict[str, str | bool | None] = {
        "project": str(app.project),
        "trusted": app.settings.trusted,
        "session": session,
        "model": model,
        "effort": effort,
        "sandbox": None if app.settings[core_settings.SANDBOX] == "off" else sandbox_support(app.home).backend,
    }
    words = {None: "none", True: "yes", False: "no"}
    lines = [f"{name:<8} {value if isinstance(value, str) else words[value]}" for name, value in facts.items()]
    app.out.result({**facts, "cost_usd": spend.usd}, *lines, f"cost     {spend}")
