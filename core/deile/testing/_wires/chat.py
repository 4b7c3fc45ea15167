"""Chat Completions."""

import json
import re
from collections.abc import Iterator
from typing import Any

from deile._contracts.messages import Usage
from deile.testing._script import Fail, Say
from deile.testing._wires.base import Asked, Json, Wire, pieces, require, sse


class Chat(Wire):
    def __init__(self) -> None:
        self._reasoning: dict[str, tuple[str, str]] = {}

    def serves(self, path: str) -> bool:
        return path.endswith("/chat/completions")

    def read(self, path: str, body: Json) -> Asked:
        require(body.get("stream"), "this server only streams")
        require(body.get("tools") != [], "'tools' must not be empty")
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
                model, reasoning = self._reasoning.get(call["id"], ("", ""))
                if model == body["model"]:
                    require(message.get("reasoning_content") == reasoning, "reasoning_content must be passed back")
                waiting.add(call["id"])
        require(not waiting, f"tool calls {sorted(waiting)} have no result")
        users = [_parts(message["content"]) for message in body["messages"] if message["role"] == "user"]
        return Asked(
            body["model"],
            "".join(part.get("text", "") for part in users[-1]),
            tuple(message["content"] for message in body["messages"] if message["role"] == "tool"),
            body.get("max_completion_tokens") or body.get("max_tokens"),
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
        if say.fault != "no_usage" and body.get("stream_options", {}).get("include_usage"):
            counts = {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.input_tokens + usage.output_tokens,
                "prompt_tokens_details": {
                    "cached_tokens": usage.cached_tokens,
                    "cache_write_tokens": usage.cache_write_tokens,
                },
            }
            cost = {} if say.cost_usd is None else {"cost": say.cost_usd}
            rest.append(sse(head | {"choices": [], "usage": counts | cost}))
        return first, [*rest, b"data: [DONE]\n\n"]

    def error(self, fail: Fail) -> Json:
        return {"error": {"message": fail.message, "type": fail.code or "error", "code": fail.code or None}}

    def error_event(self) -> bytes:
        return sse(self.error(Fail(500, "The server is overloaded", "server_error")))

    def _deltas(self, say: Say, model: str, number: int) -> Iterator[Json]:
        yield {"role": "assistant", "content": ""}
        yield from ({"reasoning_content": piece} for piece in pieces(say.reasoning))
        yield from ({"content": piece} for piece in pieces(say.text))
        for position, call in enumerate(say.calls):
            call_id = f"call_{number}_{position}"
            if say.reasoning:
                self._reasoning[call_id] = model, say.reasoning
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


def _parts(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
