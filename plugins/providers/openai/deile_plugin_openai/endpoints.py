"""An entry of the setting `openai.endpoints`: a compatible service that the user has added."""

from ipaddress import ip_address
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from deile.api import Settings
from deile.hookspecs import Price, ProviderSpec
from deile_plugin_openai import config, services


class Endpoint(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    url: Annotated[str, StringConstraints(pattern=r"^https?://[^\s/]\S*$")]
    key_variable: Annotated[str, StringConstraints(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    """The environment variable that holds the API key. Without one, no key is sent."""
    api: Literal["chat", "responses", "ollama"] = "chat"
    window: Annotated[int, Field(ge=256)] | None = None
    free: bool | None = None
    """Whether its models cost nothing. By default they do if the server is on this machine and takes no key."""
    output_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The Chat Completions field for the output limit, if it cannot be guessed from the model's id."""

    def spec(self, name: str, settings: Settings) -> ProviderSpec:
        is_local = not self.key_variable and _is_loopback(self.url)
        is_free = is_local if self.free is None else self.free
        return ProviderSpec(
            name,
            services.PROVIDER_CLASS_BY_API[self.api],
            secrets=(self.key_variable,) if self.key_variable else (),
            url=self.url,
            taps={"chat": services.CHAT_TAP, "responses": services.BOTH_TAPS, "ollama": {}}[self.api],
            price=Price(0, 0) if is_free else None,
            window=self.window or (settings[config.OLLAMA_CONTEXT] if self.api == "ollama" else None),
        )


def _is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


Endpoints = dict[Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]*$")], Endpoint]
