"""Chat Completions: the request."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from deile.api import AssistantMessage, Chunk, Message, ProviderError, Request, ToolResult, UserMessage
from deile_plugin_openai import config, wire
from deile_plugin_openai.chat_reply import API, Draft
from deile_plugin_openai.client import SdkProvider
from deile_plugin_openai.dialects import OPENAI_REASONERS
from deile_plugin_openai.wire import Json


class Chat(SdkProvider):
    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        draft, body, dialect = Draft(self.dialect.reports_cost), self._body(request), self.dialect
        try:
            with wire.understood():
                async with aclosing(self.events("/chat/completions", body)) as events:
                    async for event in events:
                        yield wire.ALIVE
                        for chunk in draft.add(event):
                            yield chunk
                if reply := draft.reply():
                    yield reply
        except ProviderError as error:
            if "/v1/responses" in str(error):
                setting = config.API.key if self.spec.url_variable else "its `api`"
                raise ProviderError(error.failure, f"{error}. Set {setting} to responses") from error
            if not dialect.wants_reasoning and re.search("reasoning_content.* (passed back|missing)", str(error)):
                self.dialect = replace(dialect, wants_reasoning=True)
                raise ProviderError("unavailable", str(error), retry_after=0) from error
            raise

    def _body(self, request: Request) -> Json:
        dialect, reasoner = self.dialect, re.match(OPENAI_REASONERS, request.model)
        endpoint = self.settings[config.ENDPOINTS].get(self.spec.name)
        bound = dialect.output_field or (endpoint.output_field if endpoint else None)
        messages = [{"role": "system", "content": request.system}] if request.system else []
        messages += [_message(message, dialect.wants_reasoning) for message in request.messages]
        if dialect.cache_markers and re.match(dialect.cache_markers, request.model):
            _mark_for_cache(messages)
        body: Json = {
            "model": request.model,
            "messages": messages,
            bound or ("max_completion_tokens" if reasoner else "max_tokens"): request.max_output,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.tools:
            body["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]
        if request.effort:
            body |= dialect.effort_fields(request.effort)
        if request.session and (dialect.session_field or reasoner):
            body[dialect.session_field or "prompt_cache_key"] = request.session
        return body


def _message(message: Message, wants_reasoning: bool) -> Json:
    match message:
        case UserMessage(text=text, images=images):
            parts: list[Json] = [{"type": "text", "text": text}] if text else []
            parts += [{"type": "image_url", "image_url": {"url": wire.data_url(image)}} for image in images]
            return {"role": "user", "content": parts if images else text}
        case ToolResult(call_id=call_id, text=text):
            return {"role": "tool", "tool_call_id": call_id, "content": text}
        case AssistantMessage(text=text, calls=calls, native=native):
            state = dict(native.data) if native and native.api == API else {}
            extras = state.pop("calls", None) or [{}] * len(calls)
            wired: Json = {"role": "assistant", "content": text or None}
            if wants_reasoning:
                wired["reasoning_content"] = ""
            if calls:
                wired["tool_calls"] = [
                    {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                    | extra
                    for call, extra in zip(calls, extras, strict=True)
                ]
            return wired | state


def _mark_for_cache(messages: list[Json]) -> None:
    """Mark the instructions, the end of the previous request and the end of this one.

    Only a part can be marked. Every message gets parts, so that it keeps its form when the marks move on.
    """
    ends = {0, len(messages) - 1}
    ends.update([index - 1 for index, message in enumerate(messages) if message["role"] == "assistant"][-1:])
    for index, message in enumerate(messages):
        if message["role"] != "assistant":
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
            if index in ends:
                message["content"][-1]["cache_control"] = {"type": "ephemeral"}
