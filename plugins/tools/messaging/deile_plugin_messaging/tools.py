"""deilebot's tools. Each tool's parameters are sent as the JSON body of its route."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

from pydantic import ConfigDict, Field, StringConstraints, model_validator

from deile.api import Execute, Need, Tool, ToolContext
from deile_plugin_messaging import AUTO_APPROVE
from deile_plugin_messaging.service import call_bot

_Id = Annotated[str, StringConstraints(pattern=r"^[\w-]{1,64}$")]
_Text = Annotated[str, StringConstraints(min_length=1, max_length=2_000)]


class _BotTool(Tool):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    route: ClassVar[str]

    def needs_approval(self, context: ToolContext) -> bool:
        return False

    def needs(self, context: ToolContext) -> Sequence[Need]:
        # A harmless command runs without approval, unless the user's rules say otherwise.
        return [Execute(self.route, harmless=not self.needs_approval(context))]

    def preview(self, context: ToolContext) -> str:
        return self.model_dump_json(exclude_none=True, indent=2)

    async def run(self, context: ToolContext) -> str:
        body = context.app.redact.within(self.model_dump(exclude_none=True))
        response = await call_bot(context.app.settings, f"outbound/{self.route}", body)
        return response.content.decode(errors="replace")


class _NotifyingTool(_BotTool):
    """A tool that alerts people directly, and so needs approval by default."""

    def needs_approval(self, context: ToolContext) -> bool:
        return not context.app.settings[AUTO_APPROVE]


class SendMessage(_BotTool):
    """Post in a Discord channel."""

    route = "discord/channel.post"
    channel_id: _Id
    text: _Text
    reply_to: _Id | None = None


class SendDm(_NotifyingTool):
    """Send a direct message on Discord. Give one of the two ids."""

    route = "discord/dm.send"
    text: _Text
    user_id: _Id | None = None
    bot_user_id: _Id | None = None

    @model_validator(mode="after")
    def _check_one_user(self) -> Self:
        if bool(self.user_id) == bool(self.bot_user_id):
            raise ValueError("give user_id or bot_user_id")
        return self


class PinMessage(_BotTool):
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


class StartThread(_BotTool):
    """Start a thread in a channel."""

    route = "discord/thread.start"
    channel_id: _Id
    name: _Text
    parent_message_id: _Id | None = None


class MentionRole(_NotifyingTool):
    """Notify everyone who has a role."""

    route = "discord/role.mention"
    channel_id: _Id
    role_id: _Id
    text: _Text | None = None


class SendTemplate(_BotTool):
    """Send an approved WhatsApp template. Each message is billed."""

    route = "whatsapp/send_template"
    to: _Text = Field(description="A phone number with its country code")
    template_name: _Text
    language: _Text
    body_params: list[str] | None = None
    header_params: list[str] | None = None
    category: str = "utility"

    def needs_approval(self, context: ToolContext) -> bool:
        return True


class GetUserProfile(_BotTool):
    """Look up a Discord user."""

    route = "users"
    user_id: _Id

    async def run(self, context: ToolContext) -> str:
        response = await call_bot(context.app.settings, f"users/{self.user_id}", None)
        return response.content.decode(errors="replace")
