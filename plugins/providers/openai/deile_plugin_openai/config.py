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
    "The API that the provider `openai` uses; `auto` is Responses, or Chat Completions if OPENAI_BASE_URL is set",
    choices=("auto", "responses", "chat"),
)
ENDPOINTS: Setting[Mapping[str, Endpoint]] = Setting(
    "openai.endpoints",
    "deile_plugin_openai.endpoints:Endpoints",
    {},
    "OpenAI-compatible providers by name, each with a `url` and optionally `key_variable`, `api`, `window`, `free` and"
    " `output_field`",
    additive=True,
)
OLLAMA_CONTEXT = Setting(
    "ollama.context_tokens",
    int,
    65_536,
    "The context window to request from Ollama, in tokens; a larger one uses more memory",
    minimum=256,
)
