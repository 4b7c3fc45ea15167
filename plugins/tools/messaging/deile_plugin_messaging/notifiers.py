"""Notices go as plain text, which formats nothing and pings nobody. A long one goes in parts."""

import html
import re
from collections.abc import Iterator

import click

from deile.api import App, DeileError, Notifier, UsageError, notify, with_app
from deile_plugin_messaging import CHAT, FORM, TELEGRAM, USER, has_bot
from deile_plugin_messaging.service import call, call_bot

_DISCORD_CHARACTERS, _CHARACTERS = 1_990, 4_000
_NO_EMBEDS = 1 << 2


class Webhook(Notifier):
    @property
    def ready(self) -> bool:
        return bool(self._url)

    @property
    def _url(self) -> str:
        return self.app.settings.variables("DEILE_NOTIFY_").get("WEBHOOK", "").strip()

    async def send(self, text: str) -> None:
        form = self.app.settings[FORM]
        if form == "discord" or (form == "auto" and re.match(r"https://([\w-]+\.)?discord(app)?\.com/", self._url)):
            quiet = {"allowed_mentions": {"parse": []}, "flags": _NO_EMBEDS}
            bodies = [{"content": part, **quiet} for part in _for_discord(text)]
        else:
            quiet = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
            bodies = [{"text": html.escape(part, quote=False), **quiet} for part in _parts(text, _CHARACTERS)]
        for body in bodies:
            await call(self.app, "DEILE_NOTIFY_WEBHOOK", self._url, body)


class Telegram(Notifier):
    @property
    def ready(self) -> bool:
        return bool(self.app.settings[CHAT])

    async def send(self, text: str) -> None:
        settings = self.app.settings
        if not (token := settings.variables("DEILE_TELEGRAM_").get("TOKEN", "").strip()):
            raise UsageError(f"{CHAT.key} is set, but DEILE_TELEGRAM_TOKEN is not.")
        for part in _parts(_unmentioning(text), _CHARACTERS):
            body = {"chat_id": settings[CHAT], "text": part, "link_preview_options": {"is_disabled": True}}
            await call(self.app, "Telegram", f"{settings[TELEGRAM].rstrip('/')}/bot{token}/sendMessage", body)


class Deilebot(Notifier):
    @property
    def ready(self) -> bool:
        return has_bot(self.app.settings) and bool(self.app.settings[USER])

    async def send(self, text: str) -> None:
        for part in _for_discord(text):
            await call_bot(self.app, "notify", {"user_id": str(self.app.settings[USER]), "message": part})


@click.command("notify")
@click.argument("words", nargs=-1, metavar="[TEXT]")
@with_app
async def notify_command(app: App, words: tuple[str, ...]) -> None:
    """Send TEXT by each notifier that is set up."""
    if not any(notifier.ready for notifier in app.capabilities(Notifier)):
        raise UsageError(f"No notifier is set up. Set DEILE_NOTIFY_WEBHOOK, {CHAT.key} or {USER.key}.")
    if not await notify(app, " ".join(words).strip() or "DEILE can reach you here."):
        raise DeileError("No notifier took it.")
    app.out.result({"text": "Sent."}, "Sent.")


def _for_discord(text: str) -> list[str]:
    """It has no plain mode but a code block."""
    safe = _unmentioning(text).replace("``", "`\u2060`\u2060")
    return [f"```\n{part}\n```" for part in _parts(safe, _DISCORD_CHARACTERS)]


def _unmentioning(text: str) -> str:
    return text.replace("@", "@\u2060")


def _parts(text: str, most: int) -> Iterator[str]:
    """Cut between paragraphs where it can be. Services count UTF-16 units."""
    while text:
        head = text[:most].encode("utf-16-le")[: most * 2].decode("utf-16-le", "ignore")
        head = head if head == text else head.rpartition("\n\n")[0] or head
        yield head
        text = text[len(head) :].lstrip("\n")
