"""The thinking parameters for each generation of Gemini."""

import re
from typing import Any

from deile.api import Request

_LEVELS = ("low", "medium", "high")
# The first pattern that matches the start of an id decides.
_EFFORTS = (
    (r"gemini-(1|2\.0)", ()),
    (r"gemini-2\.5-pro", _LEVELS),
    (r"gemini-2\.5", ("none", *_LEVELS)),
    (r"gemini-3(\.[1-6])?-flash", ("minimal", *_LEVELS)),
    (r"gemini-4-hydrogen", (*_LEVELS, "xhigh")),
    (r"gemini-", _LEVELS),
)
_BUDGETS = {"low": 2_048, "medium": 8_192, "high": 24_576}
_MIN_BUDGET = 512  # The minimum of Flash-Lite. Other models accept less.


def efforts(model: str) -> tuple[str, ...]:
    return next((levels for pattern, levels in _EFFORTS if re.match(pattern, _without_prefix(model))), ())


def needs_signatures(model: str) -> bool:
    """Whether the model rejects an earlier tool call that has no thought signature."""
    return bool(re.match(r"gemini-(?![12]\.)", _without_prefix(model)))


def config(request: Request) -> dict[str, Any]:
    """The request's `thinkingConfig`, which is empty if the model's default applies."""
    model = _without_prefix(request.model)
    effort = request.effort
    if effort == "none":
        return {"thinkingBudget": 0}
    if effort is None:
        # Asking for thoughts is an error on a model that does not think by default.
        thinks_by_default = efforts(model) and not model.startswith("gemini-2.5-flash-lite")
        return {"includeThoughts": True} if thinks_by_default else {}
    if model.startswith("gemini-2.5"):
        # The output limit includes thinking, so an eighth of it is kept for the answer.
        budget = max(_MIN_BUDGET, min(_BUDGETS[effort], request.max_output * 7 // 8))
        return {"includeThoughts": True, "thinkingBudget": budget}
    return {"includeThoughts": True, "thinkingLevel": effort.upper()}


def _without_prefix(model: str) -> str:
    return model.removeprefix("models/")
