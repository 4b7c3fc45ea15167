"""Ollama's own chat API."""

import json
from base64 import b64decode

from deile._contracts.messages import Usage
from deile.testing._script import Fail, Say
from deile.testing._wires.base import Asked, Json, Wire, pieces, require


class Ollama(Wire):
    content_type = "application/x-ndjson"

    def __init__(self) -> None:
        self._thinking: dict[str, tuple[str, str]] = {}

    def serves(self, path: str) -> bool:
        return path.endswith("/api/chat")

    def read(self, path: str, body: Json) -> Asked:
        options, messages = body.get("options") or {}, body["messages"]
        require(body.get("stream", True), "this server only streams")
        # The real one takes such a request, and forgets the start of the conversation.
        require(body.get("truncate") is False and body.get("shift") is False, "context would be dropped in silence")
        require(options.get("num_ctx"), "the context would have the default size, which is too small for an agent")
        require(body.get("think") in (None, True, False, "low", "medium", "high"), "invalid think value")
        waiting: list[str] = []
        for message in messages:
            require(isinstance(message["content"], str), "content must be a string")
            require(all(b64decode(image, validate=True) for image in message.get("images", ())), "bad image")
            if message["role"] == "tool":
                require(waiting and waiting.pop(0) == message["tool_name"], "results must follow their calls in order")
                continue
            require(not waiting, f"the calls of {waiting} have no result")
            for call in message.get("tool_calls", ()):
                require(isinstance(call["function"]["arguments"], dict), "arguments must be an object")
                model, thinking = self._thinking.get(call.get("id"), ("", ""))
                require(model != body["model"] or message.get("thinking", thinking) == thinking, "thinking was changed")
                waiting.append(call["function"]["name"])
        require(not waiting, f"the calls of {waiting} have no result")
        think = body.get("think")
        return Asked(
            body["model"],
            [message["content"] for message in messages if message["role"] == "user"][-1],
            tuple(message["content"] for message in messages if message["role"] == "tool"),
            options.get("num_predict"),
            sum(len(message.get("images", ())) for message in messages),
            {True: "medium", False: "none"}[think] if isinstance(think, bool) else think,
        )

    def stream(self, say: Say, body: Json, usage: Usage, number: int) -> tuple[list[bytes], list[bytes]]:
        def event(said: Json, **more: object) -> bytes:
            message = {"role": "assistant", "content": "", **said}
            return _line({"model": body["model"], "message": message, "done": False, **more})

        events = [event({"thinking": piece}) for piece in pieces(say.reasoning)]
        events += [event({"content": piece}) for piece in pieces(say.text)]
        for position, call in enumerate(say.calls):
            try:
                arguments = json.loads(call.arguments)
            except ValueError as error:
                return events, [_line({"error": f"error parsing tool call: {error}"})]
            call_id = f"call_{number}_{position}"
            self._thinking[call_id] = body["model"], say.reasoning
            index = {} if say.fault == "no_indexes" else {"index": 0 if say.fault == "same_index" else position}
            identity = {} if say.fault == "no_ids" else {"id": call_id}
            function = {**index, "name": call.name, "arguments": arguments}
            events.append(event({"tool_calls": [{**identity, "function": function}]}))
        counts = {
            "prompt_eval_count": usage.input_tokens,
            "prompt_eval_cached_count": usage.cached_tokens,
            "eval_count": usage.output_tokens,
        }
        reason = "length" if say.fault == "length" else "stop"
        done = event({}, done=True, done_reason=reason, **({} if say.fault == "no_usage" else counts))
        return events[:-1], [*events[-1:], done]

    def error(self, fail: Fail) -> Json:
        return {"error": f"{fail.message} ({fail.code})" if fail.code else fail.message}

    def error_event(self) -> bytes:
        return _line({"error": "The server is overloaded"})


def _line(data: Json) -> bytes:
    return f"{json.dumps(data, ensure_ascii=False)}\n".encode(errors="replace")
