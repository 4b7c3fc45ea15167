"""Google's Gemini models as a DEILE provider."""

from deile.hookspecs import ModelSpec, Price, ProviderSpec, Setting, hookimpl

DEILE_API = 1

API_VERSION = Setting(
    "gemini.api_version",
    str,
    "v1beta",
    "The version of the Gemini API; `v1` lacks the `-latest` aliases",
    variables=("GOOGLE_GENAI_API_VERSION",),
)

_WINDOW = 1_048_576
_MODELS = tuple(
    ModelSpec(name, tier=tier, window=_WINDOW, price=price, max_output=65_536)
    for name, tier, price in (
        ("gemini-3.1-pro-preview", 1, Price(2, 12, 0.20, above=(200_000, Price(4, 18, 0.40)))),
        ("gemini-2.5-pro", 1, Price(1.25, 10, 0.125, above=(200_000, Price(2.50, 15, 0.25)))),
        ("gemini-3.5-flash", 2, Price(1.50, 9, 0.15)),
        ("gemini-3-flash-preview", 2, Price(0.50, 3, 0.05)),
        ("gemini-3.1-flash-lite", 3, Price(0.25, 1.50, 0.025)),
        ("gemini-2.5-flash", 3, Price(0.30, 2.50, 0.03)),
        ("gemini-2.5-flash-lite", 3, Price(0.10, 0.40, 0.01)),
    )
)


@hookimpl
def deile_providers() -> list[ProviderSpec]:
    return [
        ProviderSpec(
            "gemini",
            "deile_plugin_gemini.provider:Gemini",
            secrets=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
            url_variable="GOOGLE_GEMINI_BASE_URL",
            url="https://generativelanguage.googleapis.com",
            models=_MODELS,
            price_source="google",
            taps={"gemini": "deile_plugin_gemini.tap:GeminiTap"},
        )
    ]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [API_VERSION]
