"""Reaching the user when they are away from the terminal."""

from deile._app.app import App
from deile._contracts.errors import DeileError
from deile._contracts.operating import Notifier


async def notify(app: App, text: str) -> bool:
    """Send it by every notifier that is set up. False if none took it."""
    sent = False
    for notifier in app.capabilities(Notifier):
        try:
            if notifier.ready:
                await notifier.send(app.redact.within(text))
                sent = True
        except DeileError as error:
            app.out.warn(f"A notice was not sent. {error}")
    return sent
