"""This plugin's settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from deile.hookspecs import Setting

if TYPE_CHECKING:
    from deile_plugin_openai.endpoints import Endpoint

API = Setting(
    "openai.api",
    str,
    "auto",
    "The protocol of provider `openai`. `auto` is Responses, or Chat Completions when OPENAI_BASE_URL is set",
    choices=("auto", "responses", "chat"),
)
ENDPOINTS: Setting[Mapping[str, Endpoint]] = Setting(
    "openai.endpoints",
    "deile_plugin_openai.endpoints:Endpoints",
    {},
    "More providers, by name: `url`, and optionally `key_variable`, `api`, `window`, `free` and `output_field`",
    additive=True,
)
OLLAMA_CONTEXT = Setting(
    "ollama.context_tokens",
    int,
    65_536,
    "The context window that Ollama is asked for. A larger one takes more memory",
    minimum=256,
)
