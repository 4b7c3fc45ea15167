"""The built-in services, with their models and prices."""

from deile.hookspecs import ModelSpec, Price, ProviderSpec

# The import path of the class that speaks each API. It is imported only when a model is called.
PROVIDER_CLASS_BY_API = {
    "chat": "deile_plugin_openai.chat:Chat",
    "responses": "deile_plugin_openai.responses:Responses",
    "ollama": "deile_plugin_openai.ollama:Ollama",
}

# A tap reads a coding CLI's model call as it passes through the metering proxy, to limit its output and count its
# tokens. Each API needs its own.
CHAT_TAP = {"chat": "deile_plugin_openai.taps:ChatTap"}
BOTH_TAPS = CHAT_TAP | {"responses": "deile_plugin_openai.taps:ResponsesTap"}

# Prices are in US dollars per million tokens, in the order: input, output, cached input, cache write. `above=(N,
# price)` is the price of a whole call whose input is longer than N tokens.
_GPT_5_5 = Price(5, 30, 0.50, above=(272_000, Price(10, 45, 1)))
_GPT_5_4 = Price(2.5, 15, 0.25, above=(272_000, Price(5, 22.5, 0.5)))

OPENAI = ProviderSpec(
    "openai",
    PROVIDER_CLASS_BY_API["responses"],
    secrets=("OPENAI_API_KEY",),
    url_variable="OPENAI_BASE_URL",
    url="https://api.openai.com/v1",
    models=(
        ModelSpec("gpt-5.5", tier=1, window=1_050_000, price=_GPT_5_5),
        ModelSpec("gpt-5.4", tier=2, window=1_050_000, price=_GPT_5_4),
        ModelSpec("gpt-5.4-mini", tier=3, window=400_000, price=Price(0.75, 4.5, 0.075)),
        ModelSpec("gpt-5.4-nano", tier=4, window=400_000, price=Price(0.20, 1.25, 0.02)),
    ),
    price_source="openai",
    taps=BOTH_TAPS,
    daily_usd=50,
    monthly_usd=500,
)

DEEPSEEK = ProviderSpec(
    "deepseek",
    PROVIDER_CLASS_BY_API["chat"],
    secrets=("DEEPSEEK_API_KEY",),
    url_variable="DEEPSEEK_BASE_URL",
    url="https://api.deepseek.com",
    models=(
        # The prices at peak hours, which are twice the usual ones, so that a cap holds at any hour.
        ModelSpec("deepseek-v4-pro", tier=1, window=1_000_000, price=Price(1.32, 3.96, 0.044)),
        ModelSpec("deepseek-flash", tier=3, window=1_000_000, price=Price(0.30, 1.20, 0.006)),
        ModelSpec("deepseek-v4-flash", tier=3, window=1_000_000, price=Price(0.30, 1.20, 0.006)),
    ),
    price_source="deepseek",
    taps=CHAT_TAP,
    daily_usd=10,
    monthly_usd=100,
)

GROQ = ProviderSpec(
    "groq",
    PROVIDER_CLASS_BY_API["chat"],
    secrets=("GROQ_API_KEY",),
    url_variable="GROQ_BASE_URL",
    url="https://api.groq.com/openai/v1",
    models=(
        ModelSpec("openai/gpt-oss-120b", tier=3, window=131_072, price=Price(0.33, 0.71, 0.17)),
        ModelSpec("openai/gpt-oss-20b", tier=4, window=131_072, price=Price(0.17, 0.36, 0.09)),
    ),
    price_source="groq",
    taps=CHAT_TAP,
)

OPENROUTER = ProviderSpec(
    "openrouter",
    PROVIDER_CLASS_BY_API["chat"],
    secrets=("OPENROUTER_API_KEY",),
    url_variable="OPENROUTER_BASE_URL",
    url="https://openrouter.ai/api/v1",
    models=(
        ModelSpec("deepseek/deepseek-v4-pro", tier=1, window=1_048_576, price=Price(0.435, 0.87)),
        ModelSpec("openai/gpt-5.5", tier=1, window=1_050_000, price=_GPT_5_5),
        ModelSpec("anthropic/claude-sonnet-4.6", tier=2, window=1_000_000, price=Price(3, 15, 0.30, 3.75)),
        ModelSpec("qwen/qwen3-coder", tier=3, window=1_048_576, price=Price(0.22, 1.80)),
        ModelSpec("qwen/qwen3-coder-next", tier=3, window=262_144, price=Price(0.11, 0.80)),
        ModelSpec("google/gemini-2.5-flash", tier=3, window=1_048_576, price=Price(0.30, 2.50)),
        ModelSpec("deepseek/deepseek-v4-flash", tier=4, window=1_048_576, price=Price(0.0983, 0.1966)),
        # Deprecated, and so last in their tier.
        ModelSpec("deepseek/deepseek-chat", tier=3, window=1_048_576, price=Price(0.14, 0.28)),
        ModelSpec("deepseek/deepseek-reasoner", tier=3, window=1_048_576, price=Price(0.14, 0.28)),
    ),
    price_source="openrouter",
    taps=CHAT_TAP,
    last_resort=True,
    daily_usd=20,
    monthly_usd=200,
)

OLLAMA = ProviderSpec("ollama", PROVIDER_CLASS_BY_API["ollama"], url_variable="OLLAMA_HOST", price=Price(0, 0))
