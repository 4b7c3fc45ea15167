"""Chat Completions, streamed through the official SDK."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import httpx2
import openai

from deile.api import (
    AssistantMessage,
    Billed,
    Chunk,
    Message,
    Native,
    Provider,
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

Json = dict[str, Any]
_API = "chat"


class Chat(Provider):
    @cached_property
    def _client(self) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(
            api_key=self.credentials.key or "none",
            base_url=self.credentials.url,
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=10),
        )

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        draft = _Draft()
        try:
            # The typed call walks the whole conversation on every step; a plain body is the same on the wire.
            events = await self._client.post(
                "/chat/completions",
                body=_body(request),
                cast_to=object,
                stream=True,
                stream_cls=openai.AsyncStream[object],
            )
            async with events:
                async for event in events:
                    for chunk in draft.add(event if isinstance(event, dict) else {}):
                        yield chunk
        except openai.APIStatusError as error:
            message = error.body.get("message") if isinstance(error.body, dict) else None
            raise ProviderError.from_http(
                error.status_code, str(message or error.message), codes=str(error.body), headers=error.response.headers
            ) from error
        except (openai.APIConnectionError, httpx2.TransportError) as error:
            if not draft.started:
                raise ProviderError("unreachable", f"cannot reach {self._client.base_url.netloc.decode()}") from error
        except openai.APIError as error:
            raise ProviderError.from_http(None, error.message, codes=str(error.body)) from error
        if draft.finish:
            yield draft.reply()

    async def close(self) -> None:
        await self._client.close()


@dataclass
class _Draft:
    started: bool = False
    finish: str | None = None
    text: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)

    def add(self, event: Json) -> list[Chunk]:
        self.started = True
        chunks: list[Chunk] = []
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            self.finish = choice.get("finish_reason") or self.finish
            if text := delta.get("reasoning_content"):
                self.reasoning.append(text)
                chunks.append(ReasoningDelta(text))
            if text := delta.get("content"):
                self.text.append(text)
                chunks.append(TextDelta(text))
            for fragment in delta.get("tool_calls") or ():
                self._add_call(fragment)
        if usage := event.get("usage"):
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
            chunks.append(Billed(Usage(usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0, cached)))
        return chunks

    def reply(self) -> Reply:
        calls = tuple(ToolCall(call["id"] or "", call["name"], "".join(call["arguments"])) for call in self.calls)
        native = Native(_API, {"reasoning_content": "".join(self.reasoning)}) if self.reasoning else None
        message = AssistantMessage("".join(self.text), calls, native)
        if self.finish in ("stop", "tool_calls"):
            return Reply(message)
        return Reply(message, "length" if self.finish == "length" else "refusal")

    def _add_call(self, fragment: Json) -> None:
        index, call_id, function = fragment.get("index"), fragment.get("id"), fragment.get("function") or {}
        call = next((call for call in reversed(self.calls) if call["index"] == index), None)
        if call is None or (call_id and call_id != call["id"]):
            call = {"index": index, "id": call_id, "name": "", "arguments": []}
            self.calls.append(call)
        call["name"] = function.get("name") or call["name"]
        call["arguments"].append(function.get("arguments") or "")


def _body(request: Request) -> Json:
    system = [{"role": "system", "content": request.system}] if request.system else []
    tools = [{"type": "function", "function": vars(tool)} for tool in request.tools]
    return {
        "model": request.model,
        "messages": [*system, *map(_message, request.messages)],
        **({"tools": tools} if tools else {}),
        "max_completion_tokens": request.max_output,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def _message(message: Message) -> Json:
    match message:
        case UserMessage(text=text):
            return {"role": "user", "content": text}
        case ToolResult(call_id=call_id, text=text):
            return {"role": "tool", "tool_call_id": call_id, "content": text}
        case AssistantMessage(text=text, calls=calls, native=native):
            wired = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in calls
            ]
            state = native.data if native and native.api == _API else {}
            return {"role": "assistant", "content": text or None, **({"tool_calls": wired} if wired else {}), **state}
