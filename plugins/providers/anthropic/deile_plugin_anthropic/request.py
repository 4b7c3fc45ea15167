"""From DEILE's conversation to the body of a Messages request."""

import json
from collections.abc import Sequence
from itertools import groupby

from deile.api import AssistantMessage, Message, Request, ToolResult, UserMessage
from deile_plugin_anthropic import thinking
from deile_plugin_anthropic.state import Json, signed_layout

_CACHED = {"cache_control": {"type": "ephemeral"}}
_parse = json.JSONDecoder(parse_constant=str).decode  # Python reads NaN, but the service does not.


def body(request: Request) -> Json:
    fields = thinking.fields(request)
    replay = fields.get("thinking") != {"type": "disabled"}
    messages = _messages(request.messages, replay)
    system = [{"type": "text", "text": request.system, **_CACHED}] if request.system.strip() else []
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": {"type": "object", **tool.parameters}}
        for tool in request.tools
    ]
    if system or tools:  # A bare question is never asked twice, and writing it to the cache costs a quarter more.
        _mark(messages)
    return {
        "model": request.model,
        "max_tokens": request.max_output,
        "stream": True,
        **fields,
        **({"tools": tools} if tools else {}),
        **({"system": system} if system else {}),
        "messages": messages,
    }


def _mark(messages: list[Json]) -> None:
    """Cache up to the end, and name the end of the previous request: the service looks only 20 blocks back for it."""
    replies = (index for index in reversed(range(1, len(messages))) if messages[index]["role"] == "assistant")
    for end in (len(messages), next(replies, len(messages))):
        if messages[end - 1]["role"] == "user":
            messages[end - 1]["content"][-1].update(_CACHED)


def _messages(history: Sequence[Message], replay: bool) -> list[Json]:
    messages: list[Json] = []
    for role, run in groupby(history, key=lambda message: message.role):
        contents = [_blocks(message, replay) for message in run]
        if role == "tool":
            messages.append({"role": "user", "content": [block for content in contents for block in content]})
        else:
            messages += ({"role": role, "content": content} for content in contents if content)
    return messages


def _blocks(message: Message, replay: bool) -> list[Json]:
    match message:
        case UserMessage(text=text, images=images):
            pictures = [
                {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}
                for image in images
            ]
            return [*pictures, *_text(text)] or _text("(empty)")
        case ToolResult(call_id=call_id, text=text, ok=ok):
            content = text if text.strip() else "(empty)"
            result = {"type": "tool_result", "tool_use_id": call_id, "content": content}
            return [result if ok else {**result, "is_error": True}]
        case AssistantMessage():
            calls = (
                {"type": "tool_use", "id": call.id, "name": call.name, "input": _parse(call.arguments or "{}")}
                for call in message.calls
            )
            if layout := signed_layout(message) if replay else None:
                return [next(calls) if block["type"] == "tool_use" else block for block in layout]
            return [*_text(message.text), *calls]


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []
