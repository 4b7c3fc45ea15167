"""The Responses API, with nothing stored at the service: each request carries the whole conversation."""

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
from deile_plugin_openai.dialects import OPENAI_REASONERS
from deile_plugin_openai.usage import of_response
from deile_plugin_openai.wire import Json

_API = "responses"


class Responses(SdkProvider):
    _summaries = True

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        body, items, tally = self._body(request), list[Json](), wire.Tally()
        try:
            with wire.understood():
                async with aclosing(self.events("/responses", body)) as events:
                    async for event in events:
                        for chunk in _read(event, items, tally, request.max_output):
                            yield chunk
        except ProviderError as error:
            # Only a verified organisation may see summaries, and nothing tells beforehand whether this is one.
            if "summary" in body.get("reasoning", ()) and re.search(r"reasoning[ .]summar", str(error)):
                self._summaries = False
                raise ProviderError("unavailable", "this account gets no reasoning summaries", retry_after=0) from error
            raise

    def _body(self, request: Request) -> Json:
        body: Json = {
            "model": request.model,
            "input": [item for message in request.messages for item in _items(message)],
            "max_output_tokens": request.max_output,
            "store": False,
            "stream": True,
        }
        reasoning = {"effort": request.effort} if request.effort else {}
        if re.match(OPENAI_REASONERS, request.model):
            body["include"] = ["reasoning.encrypted_content"]
            reasoning |= {"summary": "auto"} if self._summaries else {}
        optional = {
            "instructions": request.system,
            # A strict schema can have no optional parameter.
            "tools": [{"type": "function", **vars(tool), "strict": False} for tool in request.tools],
            "reasoning": reasoning,
            "prompt_cache_key": request.session,
        }
        return body | {name: value for name, value in optional.items() if value}


def _items(message: Message) -> list[Json]:
    match message:
        case UserMessage(text=text, images=images):
            parts = [{"type": "input_text", "text": text}] if text or not images else []
            parts += [{"type": "input_image", "image_url": wire.data_url(image), "detail": "auto"} for image in images]
            return [{"type": "message", "role": "user", "content": parts}]
        case ToolResult(call_id=call_id, text=text):
            return [{"type": "function_call_output", "call_id": call_id, "output": text}]
        case AssistantMessage(text=text, calls=calls, native=native):
            wired = [
                {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
                for call in calls
            ]
            if not native or native.api != _API:
                return [{"type": "message", "role": "assistant", "content": text}, *wired] if text else wired
            # The core may have changed a call's id or arguments, so the state holds only its place and item id.
            return [item | wired.pop(0) if item["type"] == "function_call" else item for item in native.data]


def _read(event: Json, items: list[Json], tally: wire.Tally, bound: int) -> Iterator[Chunk]:
    match event.get("type"):
        case "response.output_text.delta" | "response.refusal.delta":
            yield TextDelta(tally.add(str(event["delta"])))
        case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
            yield ReasoningDelta(tally.add(str(event["delta"])))
        case "response.reasoning_summary_part.added" if event.get("summary_index"):
            yield ReasoningDelta("\n\n")
        case "response.output_item.added" | "response.function_call_arguments.delta":
            tally.add(str(event.get("delta") or ""))
            yield tally.so_far()
        case "response.output_item.done":
            items.append(event["item"])
            yield wire.ALIVE
        case "response.completed" | "response.incomplete" | "response.failed" as kind:
            response = event["response"]
            usage = of_response(response.get("usage") or {})
            if usage != Usage():
                yield Billed(usage)
            if kind == "response.failed":
                raise wire.failure(None, response.get("error"))
            reason = (response.get("incomplete_details") or {}).get("reason")
            if kind == "response.incomplete" and reason not in ("max_output_tokens", "content_filter"):
                raise ProviderError("unavailable", f"the reply ended early ({reason})")
            # llama.cpp calls a reply complete when it has run into the bound.
            reason = reason or ("max_output_tokens" if usage.output_tokens >= bound else None)
            yield _reply(items or response.get("output") or [], reason)
        case "error":
            raise wire.failure(None, event)
        case _:
            yield wire.ALIVE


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
    cut = reason == "max_output_tokens" or any(item.get("status") == "incomplete" for item in items)
    return Reply(message, "length" if cut else "complete")


def _replayable(items: list[Json]) -> list[Json]:
    """The output as the service takes it back: reasoning only with its content and the item that follows it."""
    kept = [{"type": i["type"], "id": i.get("id")} if i["type"] == "function_call" else i for i in items]
    while kept and kept[-1]["type"] == "reasoning":
        kept.pop()
    hollow = any(i["type"] == "reasoning" and not (i.get("encrypted_content") or i.get("content")) for i in kept)
    return [
        # An item's id ties it to the reasoning before it, so the two go together.
        {name: value for name, value in item.items() if value is not None and not (hollow and name == "id")}
        for item in kept
        if not (hollow and item["type"] == "reasoning")
    ]
