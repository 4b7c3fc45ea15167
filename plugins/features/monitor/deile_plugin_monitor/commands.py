"""`deile monitor`."""

import asyncio

import click

from deile.api import App, Foreground, UsageError, by_a_person, with_app
from deile_plugin_monitor import notices
from deile_plugin_monitor.loop import Monitor


@click.group()
def monitor() -> None:
    """Watch the pipeline, its workers and its costs, and tell you what is wrong."""


@monitor.command()
@click.option("--once", is_flag=True, help="Look once, then exit: for a timer of the system's.")
@with_app
async def run(app: App, once: bool) -> None:
    """Run in the foreground."""
    if not once and Foreground.of(app).live:
        raise UsageError("Run `deile monitor` in a terminal of its own, or use /monitor status.")
    with (watching := Monitor(app)).running():
        if once:
            alarms = await watching.tick()
            app.out.result({"alarms": [*map(vars, alarms)]}, f"Alarms: {len(alarms)}." if alarms else "All is well.")
            return
        from deile_plugin_monitor.routes import served  # The web server is slow to import.

        await app.telemetry.announce("other")
        async with served(watching) as address:
            text = f"Watching, with the routes on {address}."
            app.out.progress(f"{text} Ctrl-C stops.", data={"type": "watching", "text": text, "address": address})
            try:
                await watching.run()
            except asyncio.CancelledError as signal:
                if signal.args != ("SIGTERM",):
                    raise
    app.out.result({"text": "Stopped."}, "Stopped.")


@monitor.command()
@with_app
async def status(app: App) -> None:
    """Show what is wrong."""
    found = await Monitor(app).status()
    lines = [f"{one['level']}  {one['text']}\n    {one['fingerprint']}" for one in found["known_anomalies"]]
    app.out.result(found, *lines, found["text"])


def _obeying(verb: str, summary: str, metavar: str) -> click.Command:
    @click.command(verb, help=summary)
    @click.argument("words", nargs=-1, metavar=metavar)
    @with_app
    async def command(app: App, words: tuple[str, ...]) -> None:
        by_a_person()
        app.out.result({"text": (text := await notices.obey(app, " ".join([verb, *words])))}, text)

    return command


monitor.add_command(_obeying("ack", "Hush one alarm for a day.", "FINGERPRINT"))
monitor.add_command(_obeying("pause", "Hush the monitor for a time, such as 2h. It stops no spending.", "[TIME]"))
monitor.add_command(_obeying("resume", "End that pause.", ""))
