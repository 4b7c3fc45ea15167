"""An observer follows one session. The session waits for it, and continues with a warning if it fails."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from deile._contracts.messages import ToolResult, UserMessage
from deile._contracts.tool import Need, ToolContext


class Observer:
    """Override what you need."""

    def __init__(self, context: ToolContext) -> None:
        self.context = context

    async def notes(self, message: UserMessage, visible_notes: Mapping[str, str]) -> Mapping[str, str]:
        """Texts to send along with the user's message, each under a key that starts with your plugin's name.

        `visible_notes` has the latest text of each key that the model can still see.
        """
        return {}

    async def turn_started(self, message: UserMessage) -> None:
        """The user's message is stored, and the model has not seen it yet."""

    async def before_change(self, paths: Sequence[Path]) -> None:
        """A permitted call that may change files is about to run. A command can change more than these `paths`."""

    async def call_ended(self, needs: Sequence[Need], result: ToolResult) -> None:
        """A call has run, failed or been refused."""

    async def later_notes(self, visible_notes: Mapping[str, str]) -> Mapping[str, str]:
        """As `notes`, to send along with the result of the model's call that has just ended."""
        return {}

    async def turn_ended(self) -> None:
        """Called however the turn ended, unless the process was killed."""

    async def session_closed(self) -> None:
        """Release whatever the observer has started."""
