"""How services and models differ in what they take."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from deile_plugin_openai.wire import Json

OPENAI_REASONERS = r"gpt-([5-9]|\d\d\b)(?!.*-chat)|o\d"

_USUAL = ("low", "medium", "high")
_OPENAI_EFFORTS = {
    r"gpt-[34]|gpt-.*-chat|chatgpt": (),
    r"gpt-5-pro": ("high",),
    r"gpt-5\.[2-5]-pro": ("medium", "high", "xhigh"),
    r"gpt-5(-|$)": ("minimal", *_USUAL),
    r"gpt-5\.1(-|$)": ("none", *_USUAL),
    r"gpt-5\.[2-5](-|$)": ("none", *_USUAL, "xhigh"),
    r"gpt-5\.6|gpt-6-(sol|luna)": ("none", *_USUAL, "xhigh", "max"),
    r"gpt-[6-9]": (*_USUAL, "xhigh", "max"),
    r"": _USUAL,
}


@dataclass(frozen=True)
class Dialect:
    """Every pattern is matched at the start of a model's id."""

    efforts: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: _OPENAI_EFFORTS)
    """The first pattern that matches gives the levels."""
    effort_fields: Callable[[str], Json] = lambda level: {"reasoning_effort": level}
    output_field: str | None = None
    """Without one, OpenAI's reasoning models get the newer name, and others the older, which all servers know."""
    session_field: str | None = None
    cache_markers: str | None = None
    """The models that cache only what is marked."""
    wants_reasoning: bool = False
    """Whether every earlier reply must carry `reasoning_content`, another model's too."""
    reports_cost: bool = False
    path: str = ""
    """Added to an address that is only a host."""

    def levels(self, model: str) -> tuple[str, ...]:
        return next((levels for pattern, levels in self.efforts.items() if re.match(pattern, model)), ())


DIALECTS = {
    "deepseek": Dialect(
        efforts={"": ("none", "low", "high", "max")},
        effort_fields=lambda level: (
            {"thinking": {"type": "disabled"}} if level == "none" else {"reasoning_effort": level}
        ),
        output_field="max_tokens",
        wants_reasoning=True,
    ),
    "groq": Dialect(
        efforts={r"openai/gpt-oss": _USUAL},
        output_field="max_completion_tokens",
        path="/openai/v1",
    ),
    "openrouter": Dialect(
        efforts={"": ("none", "minimal", *_USUAL, "xhigh")},
        effort_fields=lambda level: {"reasoning": {"effort": level}},
        output_field="max_tokens",
        session_field="session_id",
        cache_markers=r"~?anthropic/",
        reports_cost=True,
    ),
}
