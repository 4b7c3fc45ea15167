"""Builds DEILE's reply from a Chat Completions stream, allowing for the quirks of compatible servers."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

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
)
from deile_plugin_openai import wire
from deile_plugin_openai.usage import chat_usage
from deile_plugin_openai.wire import Json

API = "chat"

# Servers send "stop" with tool calls and "tool_calls" without any, so the finish reason says nothing about calls.
_STOPS: dict[str, Literal["complete", "length", "refusal"]] = {
    "stop": "complete",
    "tool_calls": "complete",
    "eos": "complete",
    "eos_token": "complete",
    "end_turn": "complete",
    "stop_sequence": "complete",
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}


@dataclass
class _Call:
    """A tool call that is being assembled from the fragments of a stream."""

    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)
    maybe_duplicate: bool = False
    """Whether its first fragment only repeated the previous call's name. If no arguments follow, it is dropped."""


class ReplyBuilder:
    """Collects the events of one stream. Call `add` for each event, and then `reply`."""

    def __init__(self, reports_cost: bool) -> None:
        self._reports_cost = reports_cost
        self._finish_reason: str | None = None
        self._refused = False
        self._text: list[str] = []
        self._thoughts: dict[str, list[str]] = {}
        self._reasoning_details: list[Json] | None = None
        self._calls: list[_Call] = []
        self._estimate = wire.UsageEstimate()

    def add(self, event: Json) -> Iterator[Chunk]:
        groq = event.get("x_groq") or {}
        error = groq.get("error")
        for choice in event.get("choices") or ():
            yield from self._add_delta(choice.get("delta") or {})
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
            error = choice.get("error") or error
        if usage := event.get("usage") or groq.get("usage"):
            yield self._billed(usage, final=bool(self._finish_reason))
        if error:
            raise wire.classify_error(None, error)

    def reply(self) -> Reply | None:
        """The complete reply, or None if the stream ended early."""
        if self._finish_reason is None:
            return None
        if self._finish_reason not in _STOPS:
            raise ProviderError("unavailable", f"the reply ended early ({self._finish_reason})")
        real_calls = [call for call in self._calls if any(call.arguments) or not call.maybe_duplicate]
        # Reasoning is sent back in the field that it came in, because a strict server rejects the others.
        state: Json = {name: "".join(pieces) for name, pieces in self._thoughts.items()}
        if self._reasoning_details:
            state = {"reasoning_details": self._reasoning_details}
        elif self._reasoning_details is not None:
            state["reasoning_details"] = []
        if any(call.extra for call in real_calls):
            state["calls"] = [call.extra for call in real_calls]
        calls = tuple(ToolCall(call.id, call.name, "".join(call.arguments)) for call in real_calls)
        message = AssistantMessage("".join(self._text), calls, Native(API, state) if state else None)
        return Reply(message, "refusal" if self._refused else _STOPS[self._finish_reason])

    def _add_delta(self, delta: Json) -> Iterator[Chunk]:
        reasoning_field = next((key for key in ("reasoning_content", "reasoning") if delta.get(key)), None)
        if reasoning_field:
            thought = str(delta[reasoning_field])
            self._estimate.add(thought)
            self._thoughts.setdefault(reasoning_field, []).append(thought)
            yield ReasoningDelta(thought)
        details = delta.get("reasoning_details")
        if details is not None:
            self._reasoning_details = self._reasoning_details or []
            for detail in details:
                _merge_reasoning(self._reasoning_details, detail)
        self._refused |= bool(delta.get("refusal"))
        text = delta.get("content") or delta.get("refusal") or ""
        if not isinstance(text, str):
            text = "".join(part.get("text", "") for part in text)
        if text:
            self._text.append(self._estimate.add(text))
            yield TextDelta(text)
        for fragment in delta.get("tool_calls") or ():
            function = fragment.get("function") or {}
            name = str(function.get("name") or "")
            arguments = function.get("arguments")
            call = self._find_call(fragment.get("index"), str(fragment.get("id") or ""), name)
            call.name = name or call.name
            if arguments is not None:
                call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
                self._estimate.add(call.arguments[-1])
            if extra := fragment.get("extra_content"):  # Gemini's signature.
                call.extra["extra_content"] = extra
            yield self._estimate.so_far()

    def _find_call(self, index: int | None, call_id: str, name: str) -> _Call:
        """The call that a fragment continues, or else a new one. Servers may omit ids and indexes, or reuse them."""
        same_index = [call for call in self._calls if index is None or call.index == index]
        same_id = [call for call in same_index if call_id and call.id == call_id]
        candidates = same_id or same_index
        if not candidates:
            return self._start_call(index, call_id)

        latest = candidates[-1]
        has_second_name = bool(name and latest.name)
        if not has_second_name:  # Only a name can start another call.
            latest.id = latest.id or call_id
            return latest

        # Some servers repeat the name in every fragment. It can start a second call to the same tool only after the
        # arguments of the first are complete.
        repeats_latest = name == latest.name and call_id in ("", latest.id)
        if repeats_latest and not _is_complete_json(latest.arguments):
            return latest
        return self._start_call(index, call_id, maybe_duplicate=repeats_latest)

    def _start_call(self, index: int | None, call_id: str, *, maybe_duplicate: bool = False) -> _Call:
        call = _Call(index, call_id, maybe_duplicate=maybe_duplicate)
        self._calls.append(call)
        return call

    def _billed(self, usage: Json, *, final: bool) -> Billed:
        billed = chat_usage(usage, reports_cost=self._reports_cost, final=final)
        self._estimate.reported = billed.usage
        return billed


def _merge_reasoning(details: list[Json], detail: Json) -> None:
    """Join the fragments of a reasoning block. Its signature comes last, and is valid only for the whole block."""
    kind = detail.get("type")
    last = details[-1] if details else {}
    text_field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(kind or "")
    is_same_block = kind == last.get("type") and detail.get("index") == last.get("index")
    if text_field and is_same_block and not last.get("signature"):
        joined = (last.get(text_field) or "") + (detail.get(text_field) or "")
        last |= {key: value for key, value in detail.items() if value} | {text_field: joined}
    else:
        details.append(dict(detail))


def _is_complete_json(pieces: list[str]) -> bool:
    last_piece = next((piece for piece in reversed(pieces) if piece.strip()), "")
    if not last_piece.rstrip().endswith("}"):  # A quick test that avoids parsing after every fragment.
        return False
    try:
        json.loads("".join(pieces))
    except (ValueError, RecursionError):
        return False
    return True
