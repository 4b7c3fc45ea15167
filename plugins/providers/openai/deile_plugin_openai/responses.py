"""The Responses API provider. Nothing is stored at OpenAI, so each request carries the whole conversation."""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from deile.api import (
    AssistantMessage,
    Billed,
    Chunk,
    Message,
    Native,
    ProviderError,
    ReasoningDelta,
    Reply,
    Request,
    TextDelta,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from deile_plugin_openai import wire
from deile_plugin_openai.client import SdkProvider
from deile_plugin_openai.dialects import REASONING_MODELS
from deile_plugin_openai.usage import responses_usage
from deile_plugin_openai.wire import Json

_API = "responses"


class Responses(SdkProvider):
    _request_summaries = True

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        body = self._body(request)
        items: list[Json] = []
        estimate = wire.UsageEstimate()
        try:
            with wire.parsing_reply():
                async with aclosing(self.events("/responses", body)) as events:
                    async for event in events:
                        for chunk in _read_event(event, items, estimate, request.max_output):
                            yield chunk
        except ProviderError as error:
            # Only verified organisations get reasoning summaries, and the only way to find out is to ask for them.
            if "summary" in body.get("reasoning", ()) and re.search(r"reasoning[ .]summar", str(error)):
                self._request_summaries = False
                raise ProviderError("unavailable", "this account gets no reasoning summaries", retry_after=0) from error
            raise

    def _body(self, request: Request) -> Json:
        body: Json = {
            "model": request.model,
            "input": [item for message in request.messages for item in _input_items(message)],
            "max_output_tokens": request.max_output,
            "store": False,
            "stream": True,
        }
        reasoning = {"effort": request.effort} if request.effort else {}
        if re.match(REASONING_MODELS, request.model):
            body["include"] = ["reasoning.encrypted_content"]
            if self._request_summaries:
                reasoning["summary"] = "auto"
        optional = {
            "instructions": request.system,
            # A strict schema can have no optional parameter.
            "tools": [{"type": "function", **vars(tool), "strict": False} for tool in request.tools],
            "reasoning": reasoning,
            "prompt_cache_key": request.session,
        }
        return body | {name: value for name, value in optional.items() if value}


def _input_items(message: Message) -> list[Json]:
    match message:
        case UserMessage(text=text, images=images):
            parts = [{"type": "input_text", "text": text}] if text or not images else []
            parts += [{"type": "input_image", "image_url": wire.data_url(image), "detail": "auto"} for image in images]
            return [{"type": "message", "role": "user", "content": parts}]
        case ToolResult(call_id=call_id, text=text):
            return [{"type": "function_call_output", "call_id": call_id, "output": text}]
        case AssistantMessage(text=text, calls=calls, native=native):
            call_items = [
                {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
                for call in calls
            ]
            if not native or native.api != _API:
                return [{"type": "message", "role": "assistant", "content": text}, *call_items] if text else call_items
            # The core may have changed a call's id or arguments, so only its position and item id were stored.
            return [(item | call_items.pop(0)) if item["type"] == "function_call" else item for item in native.data]


def _read_event(event: Json, items: list[Json], estimate: wire.UsageEstimate, max_output: int) -> Iterator[Chunk]:
    """Yield the chunks for one event. Finished output items are appended to `items`."""
    match event.get("type"):
        case "response.output_text.delta" | "response.refusal.delta":
            yield TextDelta(estimate.add(str(event["delta"])))
        case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
            yield ReasoningDelta(estimate.add(str(event["delta"])))
        case "response.reasoning_summary_part.added" if event.get("summary_index"):
            yield ReasoningDelta("\n\n")
        case "response.output_item.added" | "response.function_call_arguments.delta":
            estimate.add(str(event.get("delta") or ""))
            yield estimate.so_far()
        case "response.output_item.done":
            items.append(event["item"])
            yield wire.KEEP_ALIVE
        case "response.completed" | "response.incomplete" | "response.failed" as kind:
            response = event["response"]
            usage = responses_usage(response.get("usage") or {})
            if usage != Usage():
                yield Billed(usage)
            if kind == "response.failed":
                raise wire.classify_error(None, response.get("error"))
            reason = (response.get("incomplete_details") or {}).get("reason")
            if kind == "response.incomplete" and reason not in ("max_output_tokens", "content_filter"):
                raise ProviderError("unavailable", f"the reply ended early ({reason})")
            if not reason and usage.output_tokens >= max_output:  # llama.cpp reports such a reply as complete.
                reason = "max_output_tokens"
            yield _reply(items or response.get("output") or [], reason)
        case "error":
            raise wire.classify_error(None, event)
        case _:
            yield wire.KEEP_ALIVE


def _reply(items: list[Json], reason: str | None) -> Reply:
    messages = [item["content"] for item in items if item["type"] == "message"]
    texts = ("".join(part.get("text") or part.get("refusal") or "" for part in parts) for parts in messages)
    calls = tuple(
        ToolCall(item.get("call_id") or "", item["name"], item.get("arguments") or "")
        for item in items
        if item["type"] == "function_call"
    )
    message = AssistantMessage("\n\n".join(filter(None, texts)), calls, Native(_API, _replayable(items)))
    if reason == "content_filter" or any(part["type"] == "refusal" for parts in messages for part in parts):
        return Reply(message, "refusal")
    truncated = reason == "max_output_tokens" or any(item.get("status") == "incomplete" for item in items)
    return Reply(message, "length" if truncated else "complete")


def _replayable(items: list[Json]) -> list[Json]:
    """The output items in a form that the API accepts as input.

    It accepts a reasoning item only if that has content, and only together with the item that follows it.
    """
    kept = [
        {"type": "function_call", "id": item.get("id")} if item["type"] == "function_call" else item for item in items
    ]
    while kept and kept[-1]["type"] == "reasoning":
        kept.pop()
    reasoning = [item for item in kept if item["type"] == "reasoning"]
    if not all(item.get("encrypted_content") or item.get("content") for item in reasoning):
        # An item's id ties it to the reasoning before it, so the ids are dropped with the reasoning.
        kept = [item | {"id": None} for item in kept if item["type"] != "reasoning"]
    return [{name: value for name, value in item.items() if value is not None} for item in kept]
