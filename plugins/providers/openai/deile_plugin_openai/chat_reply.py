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
    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)
    maybe_duplicate: bool = False
    """Started by a fragment that only repeated the previous call's name. It is dropped if no arguments follow."""


class ReplyBuilder:
    def __init__(self, reports_cost: bool) -> None:
        self._reports_cost = reports_cost
        self._finish_reason: str | None = None
        self._refused = False
        self._text: list[str] = []
        self._thoughts: dict[str, list[str]] = {}
        self._details: list[Json] | None = None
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
        """None if the stream ended early."""
        if self._finish_reason is None:
            return None
        if self._finish_reason not in _STOPS:
            raise ProviderError("unavailable", f"the reply ended early ({self._finish_reason})")
        real_calls = [call for call in self._calls if any(call.arguments) or not call.maybe_duplicate]
        # Reasoning is sent back in the field that it came in, because a strict server rejects the others.
        state: Json = {name: "".join(pieces) for name, pieces in self._thoughts.items()}
        if self._details:
            state = {"reasoning_details": self._details}
        elif self._details is not None:
            state["reasoning_details"] = []
        if any(call.extra for call in real_calls):
            state["calls"] = [call.extra for call in real_calls]
        calls = tuple(ToolCall(call.id, call.name, "".join(call.arguments)) for call in real_calls)
        message = AssistantMessage("".join(self._text), calls, Native(API, state) if state else None)
        return Reply(message, "refusal" if self._refused else _STOPS[self._finish_reason])

    def _add_delta(self, delta: Json) -> Iterator[Chunk]:
        if name := next((name for name in ("reasoning_content", "reasoning") if delta.get(name)), None):
            self._thoughts.setdefault(name, []).append(self._estimate.add(str(delta[name])))
            yield ReasoningDelta(self._thoughts[name][-1])
        details = delta.get("reasoning_details")
        if details is not None:
            self._details = self._details or []
            for detail in details:
                _merge_reasoning(self._details, detail)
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
        """The call that a fragment belongs to, which may be a new one. Servers omit ids and indexes, and reuse both."""
        candidates = [call for call in self._calls if index is None or call.index == index]
        candidates = [call for call in candidates if call_id and call.id == call_id] or candidates
        maybe_duplicate = False
        if candidates:
            last = candidates[-1]
            if not (name and last.name):
                last.id = last.id or call_id
                return last
            maybe_duplicate = name == last.name and call_id in ("", last.id)
            if maybe_duplicate and not _is_complete_json(last.arguments):
                return last
        self._calls.append(_Call(index, call_id, maybe_duplicate=maybe_duplicate))
        return self._calls[-1]

    def _billed(self, usage: Json, *, final: bool) -> Billed:
        billed = chat_usage(usage, reports_cost=self._reports_cost, final=final)
        self._estimate.reported = billed.usage
        return billed


def _merge_reasoning(details: list[Json], detail: Json) -> None:
    """Join the fragments of a reasoning block. Its signature comes last, and is valid only for the whole block."""
    kind = detail.get("type")
    last = details[-1] if details else {}
    name = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(kind or "")
    if name and (kind, detail.get("index")) == (last.get("type"), last.get("index")) and not last.get("signature"):
        joined = (last.get(name) or "") + (detail.get(name) or "")
        last |= {key: value for key, value in detail.items() if value} | {name: joined}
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
