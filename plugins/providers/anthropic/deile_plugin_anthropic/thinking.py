"""The thinking and effort parameters for each generation of Claude."""

import re
from typing import Any

from deile.api import AssistantMessage, Request
from deile_plugin_anthropic.state import signed_blocks

BINDING_BETA = "thinking-binding-controls-2026-08-01"

_BUDGETS = {"low": 2_000, "medium": 6_000, "high": 12_000, "xhigh": 20_000, "max": 28_000}
_MIN_BUDGET = 1_024
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d{1,2})(?!\d))?")


def efforts(model: str) -> tuple[str, ...]:
    """The effort levels that this model supports."""
    version = _version(model)
    if version is None or version < (3, 7):
        return ()
    if version == (4, 6):
        return ("none", "low", "medium", "high", "max")
    return tuple(_BUDGETS) if version >= (5, 0) else ("none", *_BUDGETS)


def fields(request: Request) -> dict[str, Any]:
    """The part of the body that sets thinking and effort."""
    version = _version(request.model)
    effort = request.effort
    if version is None or (version < (5, 0) and effort is None):
        return {}
    if version < (4, 6) or effort == "none":
        # The output limit includes thinking, so an eighth of it is kept for the answer.
        budget = min(_BUDGETS.get(effort or "", 0), request.max_output * 7 // 8)
        if budget < _MIN_BUDGET or _began_without_thinking(request):
            return {"thinking": {"type": "disabled"}}
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}
    thinking: dict[str, Any] = {"type": "adaptive", "display": "summarized"}
    if version >= (5, 1):
        # A signature covers the whole conversation before it, which changes if a resumed session had secrets redacted.
        thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    if effort:
        return {"thinking": thinking, "output_config": {"effort": effort}}
    return {"thinking": thinking}


def _version(model: str) -> tuple[int, int] | None:
    """The Claude version in a model id, as (major, minor). None for another vendor's model."""
    found = _VERSION.search(model)
    return (int(found[1]), int(found[2] or 0)) if found else None


def _began_without_thinking(request: Request) -> bool:
    """Whether the current series of tool calls began with a reply that has no thinking block.

    The API cannot turn thinking on in the middle of such a series, which another model may have begun.
    """
    first = None
    for message in reversed(request.messages):
        if isinstance(message, AssistantMessage):
            if not message.calls:
                break
            first = message
    return first is not None and signed_blocks(first) is None
