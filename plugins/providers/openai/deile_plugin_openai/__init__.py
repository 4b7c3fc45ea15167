"""OpenAI and compatible services as providers."""

from deile.hookspecs import ModelSpec, Price, ProviderSpec, hookimpl

DEILE_API = 1

_MODELS = (
    ModelSpec("gpt-5.5", tier=1, window=1_050_000, price=Price(5, 30, 0.50, above=(272_000, Price(10, 45, 1)))),
    ModelSpec("gpt-5.4", tier=2, window=1_050_000, price=Price(2.5, 15, 0.25, above=(272_000, Price(5, 22.5, 0.5)))),
    ModelSpec("gpt-5.4-mini", tier=3, window=400_000, price=Price(0.75, 4.5, 0.075)),
    ModelSpec("gpt-5.4-nano", tier=4, window=400_000, price=Price(0.20, 1.25, 0.02)),
)


@hookimpl
def deile_providers() -> list[ProviderSpec]:
    return [
        ProviderSpec(
            "openai",
            "deile_plugin_openai.chat:Chat",
            secrets=("OPENAI_API_KEY",),
            url_variable="OPENAI_BASE_URL",
            url="https://api.openai.com/v1",
            models=_MODELS,
            price_source="openai",
            daily_usd=50,
            monthly_usd=500,
        )
    ]
