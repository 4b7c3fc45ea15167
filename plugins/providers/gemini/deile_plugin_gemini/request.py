"""From DEILE's conversation to the body of a generateContent request."""

import json
from collections.abc import Sequence
from typing import Any

from deile.api import REDACTION_MARK, AssistantMessage, Message, Request, ToolResult, UserMessage
from deile_plugin_gemini import thinking

Json = dict[str, Any]

API = "generateContent"
"""Its `Native` holds a reply's parts in order, each with its signature. A call is there only as the service's id."""

_UNSIGNED = "skip_thought_signature_validator"
_parse = json.JSONDecoder(parse_constant=str).decode  # Python reads NaN, but the service does not.


def body(request: Request) -> Json:
    functions = [
        {"name": tool.name, "description": tool.description, "parametersJsonSchema": dict(tool.parameters)}
        for tool in request.tools
    ]
    thoughts = thinking.config(request)
    return {
        "contents": _contents(request.messages, thinking.signs_calls(request.model)),
        **({"systemInstruction": {"parts": [{"text": _valid(request.system)}]}} if request.system.strip() else {}),
        **({"tools": [{"functionDeclarations": functions}]} if functions else {}),
        "generationConfig": {
            "maxOutputTokens": request.max_output,
            **({"thinkingConfig": thoughts} if thoughts else {}),
        },
    }


def _contents(history: Sequence[Message], signed: bool) -> list[Json]:
    contents: list[Json] = []
    labels: dict[str, Json] = {}
    results: list[Json] = []
    for message in history:
        match message:
            case UserMessage(text=text, images=images):
                parts: list[Json] = [{"inlineData": {"mimeType": i.media_type, "data": i.base64}} for i in images]
                if text.strip() or not parts:
                    parts.append({"text": _valid(text) if text.strip() else "(empty)"})
                contents.append({"role": "user", "parts": parts})
            case AssistantMessage():
                parts, labels = _reply(message, signed)
                results = []
                if parts:
                    contents.append({"role": "model", "parts": parts})
            case ToolResult(call_id=call_id, text=text, ok=ok):
                if not results:  # The results of one reply must share one content.
                    contents.append({"role": "user", "parts": results})
                response = {"output" if ok else "error": _valid(text)}
                results.append({"functionResponse": {**labels[call_id], "response": response}})
    return contents


def _reply(message: AssistantMessage, signed: bool) -> tuple[list[Json], dict[str, Json]]:
    """Its parts, and for each call the name and id that the result must repeat."""
    calls, parts, labels = iter(message.calls), [], {}
    for part in _layout(message):
        if "functionCall" in part:
            call = next(calls)
            labels[call.id] = {**part["functionCall"], "name": call.name}
            part = {**part, "functionCall": {**labels[call.id], "args": _parse(call.arguments or "{}")}}
            if signed and len(labels) == 1:
                part.setdefault("thoughtSignature", _UNSIGNED)
        parts.append(part)
    return parts, labels


def _layout(message: AssistantMessage) -> list[Json]:
    if message.native and message.native.api == API:
        kept: list[Json] = message.native.data
        whole = not any(REDACTION_MARK in part.get("thoughtSignature", "") for part in kept)
        if whole and sum("functionCall" in part for part in kept) == len(message.calls):
            return kept
    text = [{"text": _valid(message.text)}] if message.text.strip() else []
    return [*text, *({"functionCall": {"id": call.id}} for call in message.calls)]


def _valid(text: str) -> str:
    """Without the lone surrogates that undecodable bytes leave, which the service refuses."""
    return text if text.isascii() else text.encode(errors="replace").decode()
