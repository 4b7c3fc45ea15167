"""Lets the metering proxy limit and measure the Chat Completions and Responses calls that coding CLIs make."""

import re
from typing import Any

from deile.api import Billed, ProviderError, Tap
from deile_plugin_openai import usage
from deile_plugin_openai.dialects import DIALECTS, REASONING_MODELS, Dialect

_OUTPUT_FIELDS = ("max_completion_tokens", "max_tokens")
# These ask for more choices, a more expensive tier, or a model other than the one that was priced.
_PRICE_RAISING_FIELDS = ("n", "best_of", "service_tier", "models")


class ChatTap(Tap):
    route = "/chat/completions"

    @property
    def max_output(self) -> int | None:
        return next((int(self.body[name]) for name in _OUTPUT_FIELDS if self.body.get(name)), None)

    @property
    def _dialect(self) -> Dialect:
        return DIALECTS.get(self.spec.name, Dialect())

    def bounded(self, max_output: int) -> dict[str, Any]:
        # A CLI may send the older `max_tokens`, which OpenAI's reasoning models reject.
        use_new_field = self.body.get("max_completion_tokens") or re.match(REASONING_MODELS, self.model)
        default_field = "max_completion_tokens" if use_new_field else "max_tokens"
        body = {name: value for name, value in self.body.items() if name not in _PRICE_RAISING_FIELDS + _OUTPUT_FIELDS}
        body[self._dialect.output_field or default_field] = max_output
        if body.get("stream"):
            body["stream_options"] = {"include_usage": True}
        return body

    def read(self, event: dict[str, Any]) -> Billed | None:
        if error := event.get("error"):
            raise _classify_error(error)
        counts = event.get("usage") or (event.get("x_groq") or {}).get("usage")
        final = all(choice.get("finish_reason") for choice in event.get("choices") or ())
        return usage.chat_usage(counts, reports_cost=self._dialect.reports_cost, final=final) if counts else None


class ResponsesTap(Tap):
    route = "/responses"

    @property
    def max_output(self) -> int | None:
        return int(self.body.get("max_output_tokens") or 0) or None

    def bounded(self, max_output: int) -> dict[str, Any]:
        if self.body.keys() & {"previous_response_id", "conversation"} or self.body.get("background"):
            raise ProviderError("invalid", "a call whose input or output is kept at the service cannot be metered")
        body = {name: value for name, value in self.body.items() if name not in _PRICE_RAISING_FIELDS}
        return body | {"max_output_tokens": max(16, max_output)}  # The API rejects a lower limit.

    def read(self, event: dict[str, Any]) -> Billed | None:
        response = event.get("response") or event
        if counts := response.get("usage"):
            return Billed(usage.responses_usage(counts))
        if response.get("error"):
            raise _classify_error(response["error"])
        if event.get("type") == "error":
            raise _classify_error(event)
        return None


def _classify_error(error: Any) -> ProviderError:
    code = error.get("code") if isinstance(error, dict) else None
    message = error.get("message") if isinstance(error, dict) else error
    return ProviderError.from_http(code if isinstance(code, int) else None, str(message), codes=str(error))
