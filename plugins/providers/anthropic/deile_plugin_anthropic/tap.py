"""Lets the metering proxy limit and measure the Messages calls that coding CLIs make."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from deile.api import Billed, ProviderError, Tap
from deile_plugin_anthropic.reply import ReplyBuilder

_PRICE_RAISING_FIELDS = ("speed", "service_tier", "inference_geo")
_FIELDS_WITH_MARKERS = ("tools", "system", "messages", "content")
_MIN_THINKING_BUDGET = 1024


class MessagesTap(Tap):
    route = "/v1/messages"

    @cached_property
    def _builder(self) -> ReplyBuilder:
        return ReplyBuilder()

    @property
    def max_output(self) -> int | None:
        return int(self.body["max_tokens"])

    def authorization(self, key: str) -> Mapping[str, str]:
        return {"x-api-key": key}

    def bounded(self, max_output: int) -> dict[str, Any]:
        fields = _with_default_cache(self.body)
        body = {name: value for name, value in fields.items() if name not in _PRICE_RAISING_FIELDS}
        thinking = body.get("thinking") or {}
        if thinking.get("budget_tokens", 0) >= max_output:  # The API requires a budget below the output limit.
            if max_output > _MIN_THINKING_BUDGET:
                body["thinking"] = thinking | {"budget_tokens": max_output - 1}
            else:
                body["thinking"] = {"type": "disabled"}
        return body | {"max_tokens": max_output}

    def read(self, event: dict[str, Any]) -> Billed | None:
        match event.get("type"):
            case "error":
                raise ProviderError.from_http(None, str(event["error"].get("message")), codes=str(event))
            case "message":  # A whole reply that was not streamed. Treat it as the last event of a stream.
                event = {"type": "message_delta", "delta": event, "usage": event.get("usage")}
            case "message_start" | "message_delta":
                pass
            case _:
                return None
        return next((chunk for chunk in self._builder.add(event) if isinstance(chunk, Billed)), None)


def _with_default_cache(part: Any) -> Any:
    """A request, or a part of one, whose cache markers have no `ttl`. Writes to the one-hour cache cost more."""
    if isinstance(part, list):
        return [_with_default_cache(item) for item in part]
    if not isinstance(part, dict):
        return part
    part = part | {name: _with_default_cache(part[name]) for name in _FIELDS_WITH_MARKERS if name in part}
    if marker := part.get("cache_control"):
        part["cache_control"] = {name: value for name, value in marker.items() if name != "ttl"}
    return part
