"""Anthropic's models as a DEILE provider."""

from deile.hookspecs import ModelSpec, ProviderSpec, hookimpl

DEILE_API = 1

_MODELS = (
    ModelSpec("claude-opus-4-8", tier=1, window=1_000_000, max_output=128_000),
    ModelSpec("claude-sonnet-4-6", tier=2, window=1_000_000, max_output=64_000),
    ModelSpec("claude-haiku-4-5", tier=3, window=200_000, max_output=64_000),
)


@hookimpl
def deile_providers() -> list[ProviderSpec]:
    return [
        ProviderSpec(
            "anthropic",
            "deile_plugin_anthropic.provider:Anthropic",
            secrets=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
            url_variable="ANTHROPIC_BASE_URL",
            url="https://api.anthropic.com",
            models=_MODELS,
            price_source="anthropic",
            taps={"messages": "deile_plugin_anthropic.tap:MessagesTap"},
            daily_usd=50,
            monthly_usd=500,
        )
    ]
