"""Chat Completions: a reply, put together from the chunks of any compatible server."""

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
from deile_plugin_openai.usage import of_chat
from deile_plugin_openai.wire import Json

API = "chat"

# Servers say "stop" with calls and "tool_calls" without, so only the content tells whether there are any.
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
    doubtful: bool = False
    """Begun by a repeated name alone, which may have been the last fragment of the call before."""


class Draft:
    def __init__(self, reports_cost: bool) -> None:
        self._reports_cost = reports_cost
        self._finish: str | None = None
        self._refused = False
        self._text: list[str] = []
        self._thoughts: dict[str, list[str]] = {}
        self._details: list[Json] | None = None
        self._calls: list[_Call] = []
        self._tally = wire.Tally()

    def add(self, event: Json) -> Iterator[Chunk]:
        groq = event.get("x_groq") or {}
        error = groq.get("error")
        for choice in event.get("choices") or ():
            yield from self._add_delta(choice.get("delta") or {})
            self._finish = choice.get("finish_reason") or self._finish
            error = choice.get("error") or error
        if usage := event.get("usage") or groq.get("usage"):
            yield self._billed(usage, final=bool(self._finish))
        if error:
            raise wire.failure(None, error)

    def reply(self) -> Reply | None:
        """None if the stream was cut."""
        if self._finish is None:
            return None
        if self._finish not in _STOPS:
            raise ProviderError("unavailable", f"the reply ended early ({self._finish})")
        made = [call for call in self._calls if any(call.arguments) or not call.doubtful]
        # Reasoning goes back under the name that it came by, for a strict server refuses the others.
        state: Json = {name: "".join(pieces) for name, pieces in self._thoughts.items()}
        if self._details is not None:
            state = {"reasoning_details": self._details} if self._details else state | {"reasoning_details": []}
        if any(call.extra for call in made):
            state["calls"] = [call.extra for call in made]
        calls = tuple(ToolCall(call.id, call.name, "".join(call.arguments)) for call in made)
        message = AssistantMessage("".join(self._text), calls, Native(API, state) if state else None)
        return Reply(message, "refusal" if self._refused else _STOPS[self._finish])

    def _add_delta(self, delta: Json) -> Iterator[Chunk]:
        if name := next((name for name in ("reasoning_content", "reasoning") if delta.get(name)), None):
            self._thoughts.setdefault(name, []).append(self._tally.add(str(delta[name])))
            yield ReasoningDelta(self._thoughts[name][-1])
        if (details := delta.get("reasoning_details")) is not None:
            self._details = self._details or []
            for detail in details:
                _merge(self._details, detail)
        self._refused |= bool(delta.get("refusal"))
        text = delta.get("content") or delta.get("refusal") or ""
        if text := text if isinstance(text, str) else "".join(part.get("text", "") for part in text):
            self._text.append(self._tally.add(text))
            yield TextDelta(text)
        for fragment in delta.get("tool_calls") or ():
            function = fragment.get("function") or {}
            name, arguments = str(function.get("name") or ""), function.get("arguments")
            call = self._call_of(fragment.get("index"), str(fragment.get("id") or ""), name)
            call.name = name or call.name
            if arguments is not None:
                call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
                self._tally.add(call.arguments[-1])
            if extra := fragment.get("extra_content"):  # Gemini's signature.
                call.extra["extra_content"] = extra
            yield self._tally.so_far()

    def _call_of(self, index: int | None, call_id: str, name: str) -> _Call:
        """The call that a fragment belongs to. Servers leave out ids and indexes, and reuse both."""
        peers = [call for call in self._calls if index is None or call.index == index]
        peers = [call for call in peers if call_id and call.id == call_id] or peers
        doubtful = False
        if peers:
            last = peers[-1]
            if not (name and last.name):
                last.id = last.id or call_id
                return last
            doubtful = name == last.name and call_id in ("", last.id)
            if doubtful and not _whole(last.arguments):
                return last
        self._calls.append(_Call(index, call_id, doubtful=doubtful))
        return self._calls[-1]

    def _billed(self, usage: Json, *, final: bool) -> Billed:
        billed = of_chat(usage, reports_cost=self._reports_cost, final=final)
        self._tally.counted = billed.usage
        return billed


def _merge(details: list[Json], detail: Json) -> None:
    """A block of reasoning streams as fragments with its signature last, and is valid only as a whole."""
    kind, last = detail.get("type"), details[-1] if details else {}
    name = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(kind or "")
    if name and (kind, detail.get("index")) == (last.get("type"), last.get("index")) and not last.get("signature"):
        joined = (last.get(name) or "") + (detail.get(name) or "")
        last |= {key: value for key, value in detail.items() if value} | {name: joined}
    else:
        details.append(dict(detail))


def _whole(pieces: list[str]) -> bool:
    if not pieces or not next((piece for piece in reversed(pieces) if piece.strip()), "").rstrip().endswith("}"):
        return False
    try:
        json.loads("".join(pieces))
    except (ValueError, RecursionError):
        return False
    return True
