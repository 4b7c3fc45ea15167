"""Metering the calls that coding CLIs make."""

import re
from typing import Any

from deile.api import Billed, ProviderError, Tap
from deile_plugin_openai import usage
from deile_plugin_openai.dialects import DIALECTS, OPENAI_REASONERS, Dialect

_BOUNDS = ("max_completion_tokens", "max_tokens")
# More choices, a dearer tier, or another model than the one that is priced.
_DEARER = ("n", "best_of", "service_tier", "models")


class ChatTap(Tap):
    route = "/chat/completions"

    @property
    def max_output(self) -> int | None:
        return next((int(self.body[name]) for name in _BOUNDS if self.body.get(name)), None)

    @property
    def _dialect(self) -> Dialect:
        return DIALECTS.get(self.spec.name, Dialect())

    def bounded(self, max_output: int) -> dict[str, Any]:
        # A CLI that takes the proxy for a compatible server sends the old name, which OpenAI's reasoners refuse.
        new = self.body.get(_BOUNDS[0]) or re.match(OPENAI_REASONERS, self.model)
        body = {name: value for name, value in self.body.items() if name not in _DEARER + _BOUNDS}
        body[self._dialect.output_field or _BOUNDS[0 if new else 1]] = max_output
        return body | ({"stream_options": {"include_usage": True}} if body.get("stream") else {})

    def read(self, event: dict[str, Any]) -> Billed | None:
        if error := event.get("error"):
            raise _failure(error)
        counts = event.get("usage") or (event.get("x_groq") or {}).get("usage")
        final = all(choice.get("finish_reason") for choice in event.get("choices") or ())
        return usage.of_chat(counts, reports_cost=self._dialect.reports_cost, final=final) if counts else None


class ResponsesTap(Tap):
    route = "/responses"

    @property
    def max_output(self) -> int | None:
        return int(self.body.get("max_output_tokens") or 0) or None

    def bounded(self, max_output: int) -> dict[str, Any]:
        if self.body.keys() & {"previous_response_id", "conversation"} or self.body.get("background"):
            raise ProviderError("invalid", "a call whose input or output is kept at the service cannot be metered")
        body = {name: value for name, value in self.body.items() if name not in _DEARER}
        return body | {"max_output_tokens": max(16, max_output)}

    def read(self, event: dict[str, Any]) -> Billed | None:
        response = event.get("response") or event
        if counts := response.get("usage"):
            return Billed(usage.of_response(counts))
        if error := response.get("error") or (event if event.get("type") == "error" else None):
            raise _failure(error)
        return None


def _failure(error: Any) -> ProviderError:
    code = error.get("code") if isinstance(error, dict) else None
    message = error.get("message") if isinstance(error, dict) else error
    return ProviderError.from_http(code if isinstance(code, int) else None, str(message), codes=str(error))
