"""An observer follows one session. The session waits for it, and goes on with a warning if it fails."""

from collections.abc import Sequence
from pathlib import Path

from deile._contracts.messages import UserMessage
from deile._contracts.tool import ToolContext


class Observer:
    """Override what you need."""

    def __init__(self, context: ToolContext) -> None:
        self.context = context

    async def turn_started(self, message: UserMessage) -> None:
        """The user's message is stored, and the model has not seen it yet."""

    async def before_change(self, paths: Sequence[Path]) -> None:
        """A permitted call that may change files is about to run. A command can change more than these `paths`."""

    async def turn_ended(self) -> None:
        """However the turn ended, unless the process was killed."""
