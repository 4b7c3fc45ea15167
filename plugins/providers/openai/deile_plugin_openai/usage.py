"""Reads token counts and costs from the `usage` objects of Chat Completions and Responses."""

from typing import Any

from deile.api import Billed, Usage
from deile.internal import to_micros


def chat_usage(usage: dict[str, Any], *, reports_cost: bool, final: bool) -> Billed:
    details = usage.get("prompt_tokens_details") or {}
    input_tokens = int(usage.get("prompt_tokens") or 0)
    counted = Usage(
        input_tokens,
        # Some services leave reasoning out of the completion's count, but not out of the total.
        max(int(usage.get("completion_tokens") or 0), int(usage.get("total_tokens") or 0) - input_tokens),
        int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0),
        int(details.get("cache_write_tokens") or 0),
    )
    cost = usage.get("cost")
    if not reports_cost or cost is None:
        return Billed(counted, final=final)
    # With the user's own key for the upstream service, `cost` is only OpenRouter's fee.
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
    uses_own_key = usage.get("is_byok", upstream > cost)
    if uses_own_key:
        cost += upstream
    return Billed(counted, to_micros(cost), final)


def responses_usage(usage: dict[str, Any]) -> Usage:
    details = usage.get("input_tokens_details") or {}
    return Usage(
        int(usage.get("input_tokens") or 0),
        int(usage.get("output_tokens") or 0),
        int(details.get("cached_tokens") or 0),
        int(details.get("cache_write_tokens") or 0),
    )
