"""`deile trust`."""

from pathlib import Path

import click

from deile._app.app import App
from deile._cli.options import Invocation, json_option
from deile._settings import declared


@click.command()
@click.option("--revoke", is_flag=True, help="Take the trust back.")
@json_option
def trust(revoke: bool) -> Invocation:
    """Let this project's .deile/settings.json, .mcp.json and .env take full effect.

    They can then start programs, loosen permissions and choose where your keys are sent, so read them first.
    """
    return Invocation(lambda app: _set_trust(app, revoke), warn_about_settings=False)


async def _set_trust(app: App, revoke: bool) -> None:
    saved = app.settings.saved(declared.TRUSTED)
    others = tuple(folder for folder in saved if Path(folder).expanduser().resolve() != app.project)
    app.settings.save(declared.TRUSTED, others if revoke else (*others, str(app.project)))
    trusted = app.derive().settings.trusted
    if revoke and trusted:
        app.out.warn(f"A directory above this one is trusted. Remove it from {declared.TRUSTED.key}.")
    app.out.result(
        {"project": str(app.project), "trusted": trusted},
        f"{app.project} is {'trusted' if trusted else 'not trusted'}.",
    )
