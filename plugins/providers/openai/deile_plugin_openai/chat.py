"""The Chat Completions provider, and the body of its requests."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from deile.api import AssistantMessage, Chunk, Message, ProviderError, Request, ToolResult, UserMessage
from deile_plugin_openai import config, wire
from deile_plugin_openai.chat_reply import API, ReplyBuilder
from deile_plugin_openai.client import SdkProvider
from deile_plugin_openai.dialects import REASONING_MODELS
from deile_plugin_openai.wire import Json


class Chat(SdkProvider):
    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        dialect = self.dialect
        builder = ReplyBuilder(dialect.reports_cost)
        body = self._body(request)
        try:
            with wire.parsing_reply():
                async with aclosing(self.events("/chat/completions", body)) as events:
                    async for event in events:
                        yield wire.KEEP_ALIVE
                        for chunk in builder.add(event):
                            yield chunk
                if reply := builder.reply():
                    yield reply
        except ProviderError as error:
            if "/v1/responses" in str(error):  # The service says that this model needs the Responses API.
                setting = config.API.key if self.spec.url_variable else "its `api`"
                raise ProviderError(error.failure, f"{error}. Set {setting} to responses") from error
            wants_reasoning_content = re.search("reasoning_content.* (passed back|missing)", str(error))
            if wants_reasoning_content and not dialect.needs_reasoning_content:
                # This server needs the field too. Remember that, and have the core retry at once.
                self.dialect = replace(dialect, needs_reasoning_content=True)
                raise ProviderError("unavailable", str(error), retry_after=0) from error
            raise

    def _body(self, request: Request) -> Json:
        dialect = self.dialect
        is_reasoning_model = re.match(REASONING_MODELS, request.model)
        endpoint = self.settings[config.ENDPOINTS].get(self.spec.name)
        output_field = dialect.output_field or (endpoint.output_field if endpoint else None)
        if not output_field:
            output_field = "max_completion_tokens" if is_reasoning_model else "max_tokens"
        messages = [{"role": "system", "content": request.system}] if request.system else []
        messages += [_message(message, dialect.needs_reasoning_content) for message in request.messages]
        if dialect.cache_markers and re.match(dialect.cache_markers, request.model):
            _mark_for_cache(messages)
        body: Json = {
            "model": request.model,
            "messages": messages,
            output_field: request.max_output,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.tools:
            body["tools"] = [{"type": "function", "function": vars(tool)} for tool in request.tools]
        if request.effort:
            body |= dialect.effort_fields(request.effort)
        if request.session and (dialect.session_field or is_reasoning_model):
            body[dialect.session_field or "prompt_cache_key"] = request.session
        return body


def _message(message: Message, needs_reasoning_content: bool) -> Json:
    match message:
        case UserMessage(text=text, images=images):
            parts: list[Json] = [{"type": "text", "text": text}] if text else []
            parts += [{"type": "image_url", "image_url": {"url": wire.data_url(image)}} for image in images]
            return {"role": "user", "content": parts if images else text}
        case ToolResult(call_id=call_id, text=text):
            return {"role": "tool", "tool_call_id": call_id, "content": text}
        case AssistantMessage(text=text, calls=calls, native=native):
            state = dict(native.data) if native and native.api == API else {}
            extras = state.pop("calls", None) or [{}] * len(calls)  # Extra fields that the server sent with each call.
            body: Json = {"role": "assistant", "content": text or None}
            if needs_reasoning_content:
                body["reasoning_content"] = ""
            if calls:
                body["tool_calls"] = [
                    {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                    | extra
                    for call, extra in zip(calls, extras, strict=True)
                ]
            return body | state


def _mark_for_cache(messages: list[Json]) -> None:
    """Add cache markers to the system prompt, the end of the previous request and the end of this one.

    Only a content part can carry a marker. Every message is given parts, so that it stays the same when markers move.
    """
    marked = {0, len(messages) - 1}
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    if replies:
        marked.add(replies[-1] - 1)
    for index, message in enumerate(messages):
        if message["role"] != "assistant":
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
            if index in marked:
                message["content"][-1]["cache_control"] = {"type": "ephemeral"}
