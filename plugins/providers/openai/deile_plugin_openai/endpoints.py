"""A compatible service that the user has named in settings."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from deile.api import Settings
from deile.hookspecs import Price, ProviderSpec
from deile_plugin_openai import config, services


class Endpoint(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    url: Annotated[str, StringConstraints(pattern=r"^https?://[^\s/]\S*$")]
    key_variable: Annotated[str, StringConstraints(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    """The variable that holds its key. Without one it is sent no key."""
    api: Literal["chat", "responses", "ollama"] = "chat"
    window: Annotated[int, Field(ge=256)] | None = None
    free: bool = False
    """Whether its models cost nothing. Otherwise a price that `model.catalog` does not give is unknown."""
    output_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """What it calls the output bound on Chat Completions, where the model's id does not tell."""

    def spec(self, name: str, settings: Settings) -> ProviderSpec:
        return ProviderSpec(
            name,
            services.TARGETS[self.api],
            secrets=(self.key_variable,) if self.key_variable else (),
            url=self.url,
            taps={"chat": services.CHAT_TAP, "responses": services.BOTH_TAPS, "ollama": {}}[self.api],
            price=Price(0, 0) if self.free else None,
            window=self.window or (settings[config.OLLAMA_CONTEXT] if self.api == "ollama" else None),
        )


Endpoints = dict[Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]*$")], Endpoint]
