"""Lets the metering proxy limit and measure the generateContent calls that coding CLIs make."""

from collections.abc import Mapping
from typing import Any

from deile.api import Billed, ProviderError, Tap, Usage


class GeminiTap(Tap):
    route = r"/v1(beta)?/models/\w[\w.-]*:(streamG|g)enerateContent"

    @property
    def model(self) -> str:
        return self.path.rpartition("/")[2].partition(":")[0]

    @property
    def max_output(self) -> int | None:
        return int(self.body.get("generationConfig", {}).get("maxOutputTokens") or 0) or None

    def authorization(self, key: str) -> Mapping[str, str]:
        return {"x-goog-api-key": key}

    def bounded(self, max_output: int) -> dict[str, Any]:
        if any("_" in name for name in (*self.body, *self.body.get("generationConfig", ()))):
            raise ProviderError("invalid", "fields must be named in camel case, or they could bypass the output limit")
        # Each extra candidate would be billed as another reply.
        config = {
            name: value for name, value in self.body.get("generationConfig", {}).items() if name != "candidateCount"
        }
        return self.body | {"generationConfig": config | {"maxOutputTokens": max_output}}

    def read(self, event: dict[str, Any]) -> Billed | None:
        if error := event.get("error"):
            raise ProviderError.from_http(error.get("code"), str(error.get("message")), codes=str(error))
        counts = event.get("usageMetadata") or {}
        if not counts.get("promptTokenCount"):
            return None
        usage = Usage(
            counts["promptTokenCount"] + counts.get("toolUsePromptTokenCount", 0),
            counts.get("candidatesTokenCount", 0) + counts.get("thoughtsTokenCount", 0),
            counts.get("cachedContentTokenCount", 0),
        )
        return Billed(usage, final=all(candidate.get("finishReason") for candidate in event.get("candidates") or ()))
