"""Converts DEILE's conversation into the body of a generateContent request."""

import json
from collections.abc import Sequence
from typing import Any

from deile.api import AssistantMessage, Message, Request, ToolResult, UserMessage
from deile.internal import REDACTION_MARK
from deile_plugin_gemini import thinking

Json = dict[str, Any]

API = "generateContent"
"""The `Native.api` of this provider's replies. Their state is the list of parts, with signatures and call ids."""

_PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"
_parse = json.JSONDecoder(parse_constant=str).decode  # Turns NaN into a string: Python accepts it, the API does not.


def build_body(request: Request) -> Json:
    functions = [
        {"name": tool.name, "description": tool.description, "parametersJsonSchema": dict(tool.parameters)}
        for tool in request.tools
    ]
    body: Json = {"contents": _contents(request.messages, thinking.needs_signatures(request.model))}
    if request.system.strip():
        body["systemInstruction"] = {"parts": [{"text": _without_surrogates(request.system)}]}
    if functions:
        body["tools"] = [{"functionDeclarations": functions}]
    body["generationConfig"] = {"maxOutputTokens": request.max_output}
    if thinking_config := thinking.config(request):
        body["generationConfig"]["thinkingConfig"] = thinking_config
    return body


def _contents(history: Sequence[Message], needs_signatures: bool) -> list[Json]:
    contents: list[Json] = []
    call_refs: dict[str, Json] = {}
    results: list[Json] = []
    for message in history:
        match message:
            case UserMessage(text=text, images=images):
                parts: list[Json] = [
                    {"inlineData": {"mimeType": image.media_type, "data": image.base64}} for image in images
                ]
                if text.strip() or not parts:
                    parts.append({"text": _without_surrogates(text) if text.strip() else "(empty)"})
                contents.append({"role": "user", "parts": parts})
            case AssistantMessage():
                parts, call_refs = _model_parts(message, needs_signatures)
                results = []
                if parts:
                    contents.append({"role": "model", "parts": parts})
            case ToolResult(call_id=call_id, text=text, ok=ok):
                if not results:  # All results for one reply must be in one content. Later ones are appended to it.
                    contents.append({"role": "user", "parts": results})
                response = {"output" if ok else "error": _without_surrogates(text)}
                results.append({"functionResponse": {**call_refs[call_id], "response": response}})
    return contents


def _model_parts(message: AssistantMessage, needs_signatures: bool) -> tuple[list[Json], dict[str, Json]]:
    """Return the message's parts and, by call id, the name and id that the call's result must repeat."""
    calls = iter(message.calls)
    parts = []
    call_refs = {}
    for part in _stored_parts(message):
        if "functionCall" in part:
            call = next(calls)
            call_refs[call.id] = {**part["functionCall"], "name": call.name}
            part = {**part, "functionCall": {**call_refs[call.id], "args": _parse(call.arguments or "{}")}}
            if needs_signatures and len(call_refs) == 1:  # Only the first call of a reply carries a signature.
                part.setdefault("thoughtSignature", _PLACEHOLDER_SIGNATURE)
        parts.append(part)
    return parts, call_refs


def _stored_parts(message: AssistantMessage) -> list[Json]:
    """The parts as the API sent them or, if those cannot be used, parts that are rebuilt from the message."""
    if message.native and message.native.api == API:
        kept: list[Json] = message.native.data
        intact = not any(REDACTION_MARK in part.get("thoughtSignature", "") for part in kept)
        if intact and sum("functionCall" in part for part in kept) == len(message.calls):
            return kept
    text = [{"text": _without_surrogates(message.text)}] if message.text.strip() else []
    return [*text, *({"functionCall": {"id": call.id}} for call in message.calls)]


def _without_surrogates(text: str) -> str:
    """Replace the lone surrogates that undecodable bytes leave behind, which the API rejects."""
    return text if text.isascii() else text.encode(errors="replace").decode()
