"""How each generation of Gemini is told to think."""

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
_SMALLEST_BUDGET = 512  # Flash-Lite's; the others go lower.


def efforts(model: str) -> tuple[str, ...]:
    return next((levels for pattern, levels in _EFFORTS if re.match(pattern, _bare(model))), ())


def signs_calls(model: str) -> bool:
    """Whether it refuses a call that comes back without a thought signature."""
    return bool(re.match(r"gemini-(?![12]\.)", _bare(model)))


def config(request: Request) -> dict[str, Any]:
    model, effort = _bare(request.model), request.effort
    if effort == "none":
        return {"thinkingBudget": 0}
    if effort is None:
        # Asking for thoughts is an error where there are none.
        thinks = efforts(model) and not model.startswith("gemini-2.5-flash-lite")
        return {"includeThoughts": True} if thinks else {}
    if model.startswith("gemini-2.5"):
        # The output bound covers thinking too, so a share of it is kept for the answer.
        budget = max(_SMALLEST_BUDGET, min(_BUDGETS[effort], request.max_output * 7 // 8))
        return {"includeThoughts": True, "thinkingBudget": budget}
    return {"includeThoughts": True, "thinkingLevel": effort.upper()}


def _bare(model: str) -> str:
    return model.removeprefix("models/")
