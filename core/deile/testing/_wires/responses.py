"""OpenAI's Responses API."""

import json
import re
from collections.abc import Iterator

from deile._contracts.messages import Usage
from deile.testing._script import Fail, Say
from deile.testing._wires.base import Asked, Json, Wire, pieces, require, sse

_FIELDS = {"model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "max_output_tokens"}
_FIELDS |= {"reasoning", "include", "store", "stream", "text", "truncation", "prompt_cache_key", "prompt_cache_options"}
_FIELDS |= {"client_metadata"}  # Codex sends it.


class Responses(Wire):
    def __init__(self) -> None:
        self._issued: dict[str, Json] = {}
        self._successor: dict[str, str] = {}
        """By the id of a reasoning item, the id of the item that followed it."""

    def serves(self, path: str) -> bool:
        return path.endswith("/responses")

    def read(self, path: str, body: Json) -> Asked:
        require(body.get("stream"), "this server only streams")
        require(body.keys() <= _FIELDS, f"unknown parameters {sorted(body.keys() - _FIELDS)}")
        require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens must be at least 16")
        for tool in (tool for tool in body.get("tools", ()) if tool["type"] == "function"):
            require(re.fullmatch(r"[\w-]{1,64}", tool["name"]), "bad tool name")
            schema = tool["parameters"]
            closed = schema.get("additionalProperties") is False and {*schema["properties"]} == {
                *schema.get("required", ())
            }
            require(tool.get("strict") is False or closed, "a strict schema must be closed, with all of it required")
        items: list[Json] = body["input"]
        self._check_pairs(items)
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            self._check_item(before, item, after)
        users = [_parts(item) for item in items if item.get("role") == "user"]
        return Asked(
            body["model"],
            "".join(part.get("text", "") for part in users[-1]),
            tuple(item["output"] for item in items if item.get("type") == "function_call_output"),
            body.get("max_output_tokens"),
            sum(part["type"] == "input_image" for parts in users for part in parts),
            body.get("reasoning", {}).get("effort"),
        )

    def stream(self, say: Say, body: Json, usage: Usage, number: int) -> tuple[list[bytes], list[bytes]]:
        response: Json = {"id": f"resp_{number}", "object": "response", "model": body["model"], "usage": None}
        items = list(_output(say, number, summarised="summary" in body.get("reasoning", ())))
        self._issued |= {item["id"]: item for item in items}
        if say.reasoning and len(items) > 1:
            self._successor[items[0]["id"]] = items[1]["id"]
        events: list[Json] = [{"type": "response.created", "response": response | {"status": "in_progress"}}]
        for position, item in enumerate(items):
            index = {} if say.fault == "no_indexes" else {"output_index": 0 if say.fault == "same_index" else position}
            events += [event | index for event in _events(item)]
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(say.fault or "")
        status = "incomplete" if reason else "completed"
        response |= {"status": status, "output": items, "incomplete_details": reason and {"reason": reason}}
        if say.fault != "no_usage":
            cache = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
            response["usage"] = {
                "input_tokens": usage.input_tokens,
                "input_tokens_details": cache,
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": min(len(say.reasoning) // 4, usage.output_tokens)},
                "total_tokens": usage.input_tokens + usage.output_tokens,
            }
        events.append({"type": f"response.{status}", "response": response})
        cut = max((n for n, event in enumerate(events) if "delta" in event), default=1)
        sent = [sse(event | {"sequence_number": n}, event["type"]) for n, event in enumerate(events)]
        return sent[:cut], sent[cut:]

    def error(self, fail: Fail) -> Json:
        return {"error": {"message": fail.message, "type": fail.code or "error", "code": fail.code or None}}

    def error_event(self) -> bytes:
        error = {"code": "server_error", "message": "The server is overloaded"}
        return sse({"type": "response.failed", "response": {"status": "failed", "error": error}}, "response.failed")

    def _check_pairs(self, items: list[Json]) -> None:
        waiting: set[str] = set()
        for item in items:
            if item.get("type") == "function_call":
                require(re.fullmatch(r"[\w-]{1,64}", item["call_id"]) and item["call_id"] not in waiting, "bad call_id")
                require(item["name"] and isinstance(json.loads(item["arguments"]), dict), "bad function call")
                waiting.add(item["call_id"])
            elif item.get("type") == "function_call_output":
                require(item["call_id"] in waiting, f"no tool call found for the output {item['call_id']}")
                waiting.remove(item["call_id"])
        require(not waiting, f"no tool output found for {sorted(waiting)}")

    def _check_item(self, before: Json, item: Json, after: Json) -> None:
        kind, issued = item.get("type", "message"), self._issued.get(item.get("id", ""))
        require(kind in ("message", "reasoning", "function_call", "function_call_output"), f"unknown item {kind}")
        own = re.search(r"_[0-9a-f-]{36}$", item.get("id", ""))  # Codex names the items that it makes itself.
        require(issued or own or "id" not in item, f"item {item.get('id')} not found")
        if kind == "reasoning":
            require(issued and item.get("encrypted_content") == issued["encrypted_content"], "bad encrypted content")
            require(isinstance(item["summary"], list), "a reasoning item needs its summary")
            require(after.get("id", "") == self._successor.get(item["id"]), "reasoning without its following item")
        elif issued and item["id"] in self._successor.values():
            require(self._successor.get(before.get("id", "")) == item["id"], "an item without its reasoning item")
        if kind == "message":
            require(not issued or item.get("phase") == issued["phase"], "a message must keep its phase")
            allowed = ("output_text", "refusal") if item["role"] == "assistant" else ("input_text", "input_image")
            require(isinstance(item["content"], str) or all(p["type"] in allowed for p in item["content"]), "bad part")


def _output(say: Say, number: int, *, summarised: bool) -> Iterator[Json]:
    if say.reasoning:
        summary = [{"type": "summary_text", "text": say.reasoning}] if summarised else []
        yield {"type": "reasoning", "id": f"rs_{number}", "summary": summary, "encrypted_content": f"sealed-{number}"}
    status = "incomplete" if say.fault == "length" else "completed"
    if say.text:
        yield {
            "type": "message",
            "id": f"msg_{number}",
            "role": "assistant",
            "status": status,
            "phase": "commentary" if say.calls else "final_answer",
            "content": [{"type": "output_text", "text": say.text, "annotations": []}],
        }
    for position, call in enumerate(say.calls):
        identity = {} if say.fault == "no_ids" else {"call_id": f"call_{number}_{position}"}
        yield {"type": "function_call", "id": f"fc_{number}_{position}", "status": status, **identity, **vars(call)}


def _events(item: Json) -> Iterator[Json]:
    begun: Json
    if item["type"] == "reasoning":  # Its encrypted content is not whole until it is done.
        name, begun = "reasoning_summary_text", {"summary": [], "encrypted_content": "sea"}
        text = "".join(part["text"] for part in item["summary"])
    elif item["type"] == "message":
        name, begun, text = "output_text", {"content": [], "status": "in_progress"}, item["content"][0]["text"]
    else:
        name, begun, text = "function_call_arguments", {"arguments": "", "status": "in_progress"}, item["arguments"]
    yield {"type": "response.output_item.added", "item": item | begun}
    yield from ({"type": f"response.{name}.delta", "item_id": item["id"], "delta": piece} for piece in pieces(text))
    yield {"type": "response.output_item.done", "item": item}


def _parts(item: Json) -> list[Json]:
    content = item["content"]
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else list(content)
