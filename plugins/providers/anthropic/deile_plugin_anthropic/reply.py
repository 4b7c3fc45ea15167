"""Builds DEILE's reply from the events of a Messages stream."""

import json
from dataclasses import dataclass, field, replace
from typing import Literal

from deile.api import AssistantMessage, Billed, Chunk, ProviderError, ReasoningDelta, Reply, TextDelta, ToolCall, Usage
from deile_plugin_anthropic.state import Json, native_state

_STOPS: dict[str, Literal["complete", "length", "refusal"]] = {
    "end_turn": "complete",
    "tool_use": "complete",
    "stop_sequence": "complete",
    "max_tokens": "length",
    "refusal": "refusal",
}
_DELTA_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_BYTES_PER_TOKEN = 4


@dataclass
class _Block:
    """One content block of a reply, while it streams: text, thinking or a tool call."""

    start: Json
    fragments: list[str] = field(default_factory=list)

    def finish(self) -> Json | None:
        """The complete block. None for an unknown type, and for blank text, which the API rejects in a request."""
        start = self.start
        streamed = "".join(self.fragments)
        match start.get("type"):
            case "text" if streamed.strip():
                return {"type": "text", "text": streamed}
            case "thinking":
                return {"type": "thinking", "thinking": streamed, "signature": start.get("signature") or ""}
            case "redacted_thinking":
                return {"type": "redacted_thinking", "data": start["data"]}
            case "tool_use":
                arguments = streamed or json.dumps(start.get("input") or {}, ensure_ascii=False)
                return {"type": "tool_use", "id": start.get("id") or "", "name": start["name"], "arguments": arguments}
        return None


class ReplyBuilder:
    """Collects the events of one stream. Call `add` for each event, and then `reply`."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._open: dict[int | None, _Block] = {}
        self._counts: dict[str, int] = {}
        self._final_delta: Json = {}
        self._characters = 0

    def add(self, event: Json) -> list[Chunk]:
        """Take in one event, and return the chunks to pass on to the core."""
        match event.get("type"):
            case "message_start":
                return self._update_usage(event["message"].get("usage") or {}, final=False)
            case "content_block_start":
                start = event["content_block"]
                block = self._open[event.get("index")] = _Block(start)
                self._blocks.append(block)
                return self._extend(block, start.get("text") or start.get("thinking") or "")
            case "content_block_delta":
                block, delta = self._open[event.get("index")], event["delta"]
                if delta.get("type") == "signature_delta":
                    block.start["signature"] = delta["signature"]
                elif name := _DELTA_FIELDS.get(delta.get("type")):
                    return self._extend(block, delta[name])
            case "message_delta":
                if event["delta"].get("stop_reason"):
                    self._final_delta = event["delta"]
                counts = event.get("usage") or {}
                return self._update_usage(
                    counts, final=bool(self._final_delta and counts.get("output_tokens") is not None)
                )
        return []

    def reply(self) -> Reply | None:
        """The complete reply, or None if the stream ended early."""
        reason = self._final_delta.get("stop_reason")
        if not reason:
            return None
        if reason == "model_context_window_exceeded":
            raise ProviderError("overflow", "the reply ran into the end of the context window")
        if reason not in _STOPS:
            raise ProviderError("unavailable", f"the reply stopped for {reason}")
        blocks = [block for block in map(_Block.finish, self._blocks) if block]
        text = "".join(
            piece for block in self._blocks if block.start.get("type") == "text" for piece in block.fragments
        )
        if reason == "refusal":
            text = (self._final_delta.get("stop_details") or {}).get("explanation") or text
        calls = tuple(
            ToolCall(block["id"], block["name"], block["arguments"]) for block in blocks if block["type"] == "tool_use"
        )
        return Reply(AssistantMessage(text, calls, native_state(blocks)), _STOPS[reason])

    def _extend(self, block: _Block, fragment: str) -> list[Chunk]:
        if not fragment:
            return []
        block.fragments.append(fragment)
        self._characters += len(fragment)
        match block.start.get("type"):
            case "text":
                return [TextDelta(fragment)]
            case "thinking":
                return [ReasoningDelta(fragment)]
        # Long tool arguments take minutes. This estimate shows progress, and is charged if the stream breaks.
        usage = self._usage()
        output = max(usage.output_tokens, self._characters // _BYTES_PER_TOKEN)
        return [Billed(replace(usage, output_tokens=output), final=False)]

    def _update_usage(self, counts: Json, *, final: bool) -> list[Chunk]:
        self._counts |= {name: value for name, value in counts.items() if isinstance(value, int)}
        return [Billed(self._usage(), final=final and "input_tokens" in self._counts)]

    def _usage(self) -> Usage:
        counts = self._counts
        cache_read = counts.get("cache_read_input_tokens", 0)
        cache_write = counts.get("cache_creation_input_tokens", 0)
        # The API leaves cached tokens out of `input_tokens`, but DEILE includes them.
        input_tokens = counts.get("input_tokens", 0) + cache_read + cache_write
        return Usage(input_tokens, counts.get("output_tokens", 0), cache_read, cache_write)
