"""Chat Completions, with the habits of DeepSeek, Groq and OpenRouter."""

import json
import re
from collections.abc import Iterator
from typing import Any

from deile._contracts.messages import Usage
from deile.testing._script import Fail, Say
from deile.testing._wires.base import Asked, Json, Wire, pieces, require, sse

_STATE = {"reasoning_content", "reasoning", "reasoning_details"}


class Chat(Wire):
    """It is DeepSeek to a model whose id starts with `deepseek-`, and OpenAI to one of OpenAI's."""

    _state_field = "reasoning_content"

    def __init__(self) -> None:
        self._issued: dict[str, tuple[str, object]] = {}

    def serves(self, path: str) -> bool:
        return path.endswith("/chat/completions")

    def read(self, path: str, body: Json) -> Asked:
        require(body.get("stream"), "this server only streams")
        require(body.get("tools") != [], "'tools' must not be empty")
        for tool in body.get("tools", ()):
            require(re.fullmatch(r"[\w-]{1,64}", tool["function"]["name"]), "bad tool name")
        waiting: set[str] = set()
        for message in body["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "a tool message must answer a preceding tool call")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, f"tool calls {sorted(waiting)} have no result")
            require(message.get("content") or message.get("tool_calls"), "a message needs content or tool calls")
            for call in message.get("tool_calls", ()):
                require(re.fullmatch(r"[\w-]{1,40}", call["id"]) and call["id"] not in waiting, "bad tool call id")
                require(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments must be an object")
                waiting.add(call["id"])
            if message["role"] == "assistant":
                self._check_state(message, body)
        require(not waiting, f"tool calls {sorted(waiting)} have no result")
        users = [_parts(message["content"]) for message in body["messages"] if message["role"] == "user"]
        return Asked(
            body["model"],
            _text(users[-1]),
            tuple(_text(message["content"]) for message in body["messages"] if message["role"] == "tool"),
            self._bound(body),
            sum(part["type"] == "image_url" for parts in users for part in parts),
            body.get("reasoning_effort") or body.get("reasoning", {}).get("effort"),
        )

    def stream(self, say: Say, body: Json, usage: Usage, number: int) -> tuple[list[bytes], list[bytes]]:
        head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 0, "model": body["model"]}

        def chunk(delta: Json, finish: str | None = None) -> bytes:
            return sse(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

        finish = "tool_calls" if bool(say.calls) != (say.fault == "wrong_finish") else "stop"
        finish = {"length": "length", "refusal": "content_filter"}.get(say.fault or "", finish)
        *first, last = map(chunk, self._deltas(say, body["model"], number))
        rest = [last, chunk({}, finish)]
        counts = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": usage.cached_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            **({} if say.cost_usd is None else {"cost": say.cost_usd}),
        }
        if say.fault != "no_usage" and (report := self._report(counts, body)):
            rest.append(sse(head | {"choices": []} | report))
        return [b": processing\n\n", *first], [*rest, b"data: [DONE]\n\n"]

    def error(self, fail: Fail) -> Json:
        return {"error": {"message": fail.message, "type": fail.code or "error", "code": fail.code or None}}

    def error_event(self) -> bytes:
        return sse(self.error(Fail(500, "The server is overloaded", "server_error")))

    def _bound(self, body: Json) -> int | None:
        if body["model"].startswith("deepseek-"):
            return body.get("max_tokens")
        if re.match(r"gpt-[5-9]|o\d", body["model"]):
            require("max_tokens" not in body, "this model takes max_completion_tokens, not max_tokens")
        return body.get("max_completion_tokens") or body.get("max_tokens")

    def _check_state(self, message: Json, body: Json) -> None:
        name, given = self._state_field, message.get(self._state_field)
        require(not (others := message.keys() & _STATE - {name}), f"{sorted(others)} is unsupported")
        deepseek = body["model"].startswith("deepseek-")
        require(not (deepseek and body.get("tools") and given is None), f"{name} must be passed back")
        for call in message.get("tool_calls", ()):
            model, state = self._issued.get(call["id"], ("", None))
            if model == body["model"] and not (deepseek and given == ""):
                require(given == state, f"{name} must be passed back")

    def _reasoning(self, text: str, number: int) -> tuple[list[Json], object]:
        """The deltas that bring it, and what must come back."""
        return [{self._state_field: piece} for piece in pieces(text)], text

    def _report(self, counts: Json, body: Json) -> Json:
        return {"usage": counts} if body.get("stream_options", {}).get("include_usage") else {}

    def _deltas(self, say: Say, model: str, number: int) -> Iterator[Json]:
        yield {"role": "assistant", "content": ""}
        thoughts, state = self._reasoning(say.reasoning, number) if say.reasoning else ([], None)
        yield from thoughts
        yield from ({"content": piece} for piece in pieces(say.text))
        for position, call in enumerate(say.calls):
            call_id = f"call_{number}_{position}"
            if state:
                self._issued[call_id] = model, state
            index = {} if say.fault == "no_indexes" else {"index": 0 if say.fault == "same_index" else position}
            identity = {} if say.fault == "no_ids" else {"id": call_id}
            yield {
                "tool_calls": [
                    {**index, **identity, "type": "function", "function": {"name": call.name, "arguments": ""}}
                ]
            }
            yield from (
                {"tool_calls": [{**index, "function": {"arguments": piece}}]} for piece in pieces(call.arguments)
            )


class Groq(Chat):
    _state_field = "reasoning"

    def serves(self, path: str) -> bool:
        return path == "/openai/v1/chat/completions"

    def error_event(self) -> bytes:
        return sse({"choices": [], "x_groq": {"error": "The server is overloaded"}})

    def _report(self, counts: Json, body: Json) -> Json:
        return {"x_groq": {"usage": counts}}


class OpenRouter(Chat):
    _state_field = "reasoning_details"

    def serves(self, path: str) -> bool:
        return path == "/api/v1/chat/completions"

    def read(self, path: str, body: Json) -> Asked:
        parts = [part for message in body["messages"] for part in _parts(message.get("content") or "")]
        require(sum("cache_control" in part for part in parts) <= 4, "at most 4 blocks may have cache_control")
        return super().read(path, body)

    def error_event(self) -> bytes:
        choice = {"index": 0, "delta": {"content": ""}, "finish_reason": "error"}
        return sse({"choices": [choice], "error": {"code": 502, "message": "The server is overloaded"}})

    def _reasoning(self, text: str, number: int) -> tuple[list[Json], object]:
        block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        signed, sealed = block | {"signature": f"signed-{number}"}, {"type": "reasoning.encrypted", "data": "sealed"}
        deltas: list[Json] = [{"reasoning": p, "reasoning_details": [block | {"text": p}]} for p in pieces(text)]
        return [*deltas, {"reasoning_details": [signed, sealed]}], [signed | {"text": text}, sealed]

    def _report(self, counts: Json, body: Json) -> Json:
        return {"usage": counts}


def _parts(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _text(content: Any) -> str:
    return "".join(part.get("text", "") for part in _parts(content))
