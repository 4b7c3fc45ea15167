"""Estimates the size of a request in tokens, without a tokenizer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from deile._contracts.messages import AssistantMessage, Message, Usage, UserMessage
from deile._contracts.provider import ToolSchema

BYTES_PER_TOKEN = 4
_FRAME_BYTES = 48
_IMAGE_BYTES = 8_000


@dataclass(frozen=True)
class Prompt:
    system: str
    tools: Sequence[ToolSchema]
    messages: Sequence[Message]


def message_size(message: Message) -> int:
    """The message's size in bytes, with an allowance for its JSON framing and its images."""
    size = _FRAME_BYTES + len(message.text.encode(errors="replace"))
    if isinstance(message, UserMessage):
        size += _IMAGE_BYTES * len(message.images)
    elif isinstance(message, AssistantMessage):
        size += sum(2 * _FRAME_BYTES + len(call.arguments.encode(errors="replace")) for call in message.calls)
    return size


class TokenCounter:
    """Uses the service's own count for the messages that it has seen, and estimates only the newer ones."""

    def __init__(self) -> None:
        self._model = ""
        self._length = 0
        self._tokens = 0
        self._last: Message | None = None

    def measured(self, model: str, prompt: Prompt, usage: Usage) -> None:
        """Remember the token count that the service reported for this prompt and its reply."""
        self._model = model
        self._length = len(prompt.messages)
        self._last = prompt.messages[-1]
        self._tokens = usage.input_tokens + usage.output_tokens

    def bound(self, model: str, prompt: Prompt) -> int:
        """An upper bound on the tokens, since no token is shorter than a byte."""
        return sum(self._split(model, prompt))

    def likely(self, model: str, prompt: Prompt) -> int:
        """The best estimate of the prompt's tokens."""
        tokens, size = self._split(model, prompt)
        return tokens + size // BYTES_PER_TOKEN

    def _split(self, model: str, prompt: Prompt) -> tuple[int, int]:
        """The tokens that the service has counted, and the bytes that it has not seen."""
        messages = prompt.messages
        if model == self._model and len(messages) >= self._length and messages[self._length - 1] is self._last:
            return self._tokens, sum(map(message_size, messages[self._length :]))
        size = len(json.dumps([prompt.system, *((t.name, t.description, t.parameters) for t in prompt.tools)]))
        replies = [message for message in messages if isinstance(message, AssistantMessage)]
        states = [reply.native.data for reply in replies if reply.native and reply.model == model]
        return 0, size + _FRAME_BYTES * len(prompt.tools) + sum(map(message_size, messages)) + len(json.dumps(states))
