"""The nine tools of deilebot. Their parameters are the bodies of its routes."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

from pydantic import ConfigDict, Field, StringConstraints, model_validator

from deile.api import Execute, Need, Tool, ToolContext
from deile_plugin_messaging import UNASKED
from deile_plugin_messaging.service import call_bot

_Id = Annotated[str, StringConstraints(pattern=r"^[\w-]{1,64}$")]
_Text = Annotated[str, StringConstraints(min_length=1, max_length=2_000)]


class _Outbound(Tool):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    route: ClassVar[str]

    def asks(self, context: ToolContext) -> bool:
        return False

    def needs(self, context: ToolContext) -> Sequence[Need]:
        return [Execute(self.route, harmless=not self.asks(context))]

    def preview(self, context: ToolContext) -> str:
        return self.model_dump_json(exclude_none=True, indent=2)

    async def run(self, context: ToolContext) -> str:
        body = context.app.redact.within(self.model_dump(exclude_none=True))
        return (await call_bot(context.app, f"outbound/{self.route}", body)).content.decode(errors="replace")


class _Interrupting(_Outbound):
    def asks(self, context: ToolContext) -> bool:
        return not context.app.settings[UNASKED]


class SendMessage(_Outbound):
    """Post in a Discord channel."""

    route = "discord/channel.post"
    channel_id: _Id
    text: _Text
    reply_to: _Id | None = None


class SendDm(_Interrupting):
    """Send a direct message on Discord. Give one of the two ids."""

    route = "discord/dm.send"
    text: _Text
    user_id: _Id | None = None
    bot_user_id: _Id | None = None

    @model_validator(mode="after")
    def _one_user(self) -> Self:
        if bool(self.user_id) == bool(self.bot_user_id):
            raise ValueError("give user_id or bot_user_id")
        return self


class PinMessage(_Outbound):
    """Pin a message."""

    route = "discord/message.pin"
    channel_id: _Id
    message_id: _Id


class EditMessage(PinMessage):
    """Replace the text of one of the bot's messages."""

    route = "discord/message.edit"
    text: _Text


class React(PinMessage):
    """Add a reaction to a message."""

    route = "discord/reaction.add"
    emoji: _Text


class StartThread(_Outbound):
    """Start a thread in a channel."""

    route = "discord/thread.start"
    channel_id: _Id
    name: _Text
    parent_message_id: _Id | None = None


class MentionRole(_Interrupting):
    """Notify everyone who has a role."""

    route = "discord/role.mention"
    channel_id: _Id
    role_id: _Id
    text: _Text | None = None


class SendTemplate(_Outbound):
    """Send an approved WhatsApp template. Each message is billed."""

    route = "whatsapp/send_template"
    to: _Text = Field(description="A phone number with its country code")
    template_name: _Text
    language: _Text
    body_params: list[str] | None = None
    header_params: list[str] | None = None
    category: str = "utility"

    def asks(self, context: ToolContext) -> bool:
        return True


class GetUserProfile(_Outbound):
    """Look up a Discord user."""

    route = "users"
    user_id: _Id

    async def run(self, context: ToolContext) -> str:
        return (await call_bot(context.app, f"users/{self.user_id}", None)).content.decode(errors="replace")
