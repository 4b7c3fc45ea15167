"""The wire protocols that the scripted server speaks. Each is as strict about a request as the real service."""

from deile.testing._wires.base import Wire
from deile.testing._wires.chat import Chat, Groq, OpenRouter
from deile.testing._wires.ollama import Ollama
from deile.testing._wires.responses import Responses

WIRES: tuple[type[Wire], ...] = (
    Groq,
    OpenRouter,
    Chat,
    Responses,
    Ollama,
    # The first that serves a path gets the request.
)
