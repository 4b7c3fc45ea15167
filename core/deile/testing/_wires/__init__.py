"""The wire protocols that the scripted server speaks. Each is as strict about a request as the real service."""

from deile.testing._wires.base import Wire
from deile.testing._wires.chat import Chat

WIRES: tuple[type[Wire], ...] = (
    Chat,
    # The first that serves a path gets the request.
)
