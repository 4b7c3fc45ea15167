"""Builds DEILE's reply from the chunks of a generateContent stream."""

import base64
import json
from typing import Literal

from google.genai import types

from deile.api import (
    AssistantMessage,
    Billed,
    Chunk,
    Native,
    ProviderError,
    ReasoningDelta,
    Reply,
    TextDelta,
    ToolCall,
    Usage,
)
from deile_plugin_gemini.request import API, Json

_BLOCKED = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "PUP_LIMITED_DISABLED")
_STOPS: dict[str, Literal["complete", "length", "refusal"]] = {
    "STOP": "complete",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys(_BLOCKED, "refusal"),
}


class ReplyBuilder:
    """Collects the chunks of one stream. Call `add` for each chunk, and then `reply`."""

    def __init__(self) -> None:
        self.started = False
        self._parts: list[Json] = []
        self._calls: list[ToolCall] = []
        self._finish_reason: str | None = None
        self._block_reason: str | None = None

    def add(self, response: types.GenerateContentResponse) -> list[Chunk]:
        self.started = True
        chunks: list[Chunk] = []
        if response.prompt_feedback and response.prompt_feedback.block_reason:
            self._block_reason = response.prompt_feedback.block_reason.value
        for candidate in (response.candidates or [])[:1]:
            parts = candidate.content.parts if candidate.content else None
            for part in parts or ():
                self._store_part(part)
                if part.text:
                    chunks.append(ReasoningDelta(part.text) if part.thought else TextDelta(part.text))
            if candidate.finish_reason not in (None, types.FinishReason.FINISH_REASON_UNSPECIFIED):
                self._finish_reason = candidate.finish_reason.value
        counts = response.usage_metadata
        if counts and counts.prompt_token_count:
            usage = Usage(
                counts.prompt_token_count + (counts.tool_use_prompt_token_count or 0),
                (counts.candidates_token_count or 0) + (counts.thoughts_token_count or 0),
                counts.cached_content_token_count or 0,
            )
            chunks.append(Billed(usage, final=bool(self._finish_reason or self._block_reason)))
        return chunks

    def reply(self) -> Reply | None:
        """The complete reply, or None if the stream ended early."""
        if self._block_reason:
            return Reply(AssistantMessage(f"The prompt was blocked ({self._block_reason})."), "refusal")
        if self._finish_reason is None:
            return None
        if self._finish_reason not in _STOPS:
            # Other reasons, such as a malformed call, happen by chance and are worth a retry.
            permanent = self._finish_reason == "MISSING_THOUGHT_SIGNATURE"
            raise ProviderError(
                "invalid" if permanent else "unavailable", f"the reply stopped for {self._finish_reason}"
            )
        if _STOPS[self._finish_reason] == "refusal":
            return Reply(AssistantMessage(f"The reply was blocked ({self._finish_reason})."), "refusal")
        text = "".join(part.get("text", "") for part in self._parts if not part.get("thought"))
        worth_keeping = self._calls or any("thoughtSignature" in part for part in self._parts)
        native = Native(API, self._parts) if worth_keeping else None
        return Reply(AssistantMessage(text, tuple(self._calls), native), _STOPS[self._finish_reason])

    def _store_part(self, part: types.Part) -> None:
        """Keep each signature on the part that it came with. Join unsigned text, and drop unsigned thoughts."""
        signature = part.thought_signature
        signed = {"thoughtSignature": base64.b64encode(signature).decode()} if signature else {}
        if call := part.function_call:
            arguments = json.dumps(call.args or {}, ensure_ascii=False)
            self._calls.append(ToolCall(call.id or "", call.name or "", arguments))
            self._parts.append({"functionCall": {"id": call.id} if call.id else {}, **signed})
        elif signed:
            thought = {"thought": True} if part.thought else {}
            self._parts.append({"text": part.text or "", **thought, **signed})
        elif part.text and not part.thought:
            if self._parts and self._parts[-1].keys() == {"text"}:
                self._parts[-1]["text"] += part.text
            else:
                self._parts.append({"text": part.text})
