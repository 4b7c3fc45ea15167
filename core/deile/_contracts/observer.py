"""The base class of observers, which are told what happens in a session."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from deile._contracts.messages import ToolResult, UserMessage
from deile._contracts.tool import Need, ToolContext


class Observer:
    """Follows one session. Override the methods that you need.

    The session waits for each method. If one raises, the user gets a warning and the session continues.
    """

    def __init__(self, context: ToolContext) -> None:
        self.context = context

    async def notes(self, message: UserMessage, visible_notes: Mapping[str, str]) -> Mapping[str, str]:
        """Texts to send along with the user's message, each under a key that starts with your plugin's name.

        `visible_notes` has the latest text of each key that the model can still see.
        """
        return {}

    async def turn_started(self, message: UserMessage) -> None:
        """Called after the user's message is stored, and before the model sees it."""

    async def reason_to_ask(self, needs: Sequence[Need]) -> str:
        """Why the user must approve a call that may change files, even if a rule allows it. Empty if they need not."""
        return ""

    async def before_change(self, paths: Sequence[Path]) -> None:
        """Called before a tool call that may change files. A command can change other files besides `paths`."""

    async def call_ended(self, needs: Sequence[Need], result: ToolResult) -> None:
        """Called after a tool call has run, failed or been refused."""

    async def later_notes(self, visible_notes: Mapping[str, str]) -> Mapping[str, str]:
        """Like `notes`, but the texts are sent with the result of the tool call that has just ended."""
        return {}

    async def turn_ended(self) -> None:
        """Called when a turn ends, even by an error, unless the process was killed."""

    async def session_closed(self) -> None:
        """Release whatever the observer has started."""
