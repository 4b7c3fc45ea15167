"""What the two OpenAI protocols say that a call has cost."""

from typing import Any

from deile.api import Billed, Usage, to_micros


def of_chat(usage: dict[str, Any], *, reports_cost: bool, final: bool) -> Billed:
    details = usage.get("prompt_tokens_details") or {}
    read = int(usage.get("prompt_tokens") or 0)
    counted = Usage(
        read,
        # Some services leave reasoning out of the completion's count, but not out of the total.
        max(int(usage.get("completion_tokens") or 0), int(usage.get("total_tokens") or 0) - read),
        int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0),
        int(details.get("cache_write_tokens") or 0),
    )
    if not reports_cost or (cost := usage.get("cost")) is None:
        return Billed(counted, final=final)
    # With the user's own key for the upstream service, `cost` is only OpenRouter's fee.
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") or 0
    return Billed(counted, to_micros(cost + (upstream if usage.get("is_byok", upstream > cost) else 0)), final)


def of_response(usage: dict[str, Any]) -> Usage:
    details = usage.get("input_tokens_details") or {}
    counts = usage.get("input_tokens"), usage.get("output_tokens")
    return Usage(*(int(n or 0) for n in (*counts, details.get("cached_tokens"), details.get("cache_write_tokens"))))
