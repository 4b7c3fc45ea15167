"""Reaching people: notices by webhook, Telegram and deilebot, and deilebot's tools."""

from __future__ import annotations

from typing import TYPE_CHECKING

from deile.hookspecs import CapabilitySpec, CommandSpec, Setting, ToolSpec, hookimpl

if TYPE_CHECKING:
    from deile.api import Settings

DEILE_API = 1

FORM = Setting(
    "notify.webhook_form",
    str,
    "auto",
    "The body for DEILE_NOTIFY_WEBHOOK; `auto` knows Discord by its host",
    choices=("auto", "slack", "discord"),
)
CHAT = Setting[int | str]("notify.telegram_chat", int | str, "", "The chat for notices, with DEILE_TELEGRAM_TOKEN")
TELEGRAM = Setting("notify.telegram_api", str, "https://api.telegram.org", "Its Bot API server")
USER = Setting[int | str]("pipeline.notify_user_id", int | str, "", "Who gets notices through deilebot")
BOT = Setting("bot.endpoint", str, "", "The address of deilebot, whose token is DEILE_BOT_AUTH_TOKEN")
BOT_OFF = Setting("bot.disabled", bool, False, "Do not use deilebot", harmless=True)
TIMEOUT = Setting("bot.timeout_s", float, 10.0, "The time that a message may take, by any route", minimum=0.1)
UNASKED = Setting(
    "approval.auto",
    bool,
    False,
    "Send direct messages and role mentions without a question",
    variables=("DEILE_BOT_APPROVAL_AUTO",),
)

_TOOLS = {
    "discord_send_message": ("SendMessage", "to a channel"),
    "discord_send_dm": ("SendDm", "to a user"),
    "discord_edit_message": ("EditMessage", "the bot's"),
    "discord_react": ("React", "emoji"),
    "discord_pin_message": ("PinMessage", "one"),
    "discord_start_thread": ("StartThread", "in a channel"),
    "discord_mention_role": ("MentionRole", "ping it"),
    "discord_get_user_profile": ("GetUserProfile", "by id"),
    "whatsapp_send_template": ("SendTemplate", "paid"),
}


def has_bot(settings: Settings) -> bool:
    return bool(settings[BOT] and settings.variables("DEILE_BOT_").get("AUTH_TOKEN")) and not settings[BOT_OFF]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [FORM, CHAT, TELEGRAM, USER, BOT, BOT_OFF, TIMEOUT, UNASKED]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [
        CapabilitySpec(name.lower(), f"{__name__}.notifiers:{name}", ("Notifier",))
        for name in ("Webhook", "Telegram", "Deilebot")
    ]


@hookimpl
def deile_tools() -> list[ToolSpec]:
    return [
        ToolSpec(name, f"{__name__}.tools:{target}", risk="execute", for_workers=False, summary=summary, when=has_bot)
        for name, (target, summary) in _TOOLS.items()
    ]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [CommandSpec("notify", f"{__name__}.notifiers:notify_command", "Send yourself a notice, to try the route.")]
