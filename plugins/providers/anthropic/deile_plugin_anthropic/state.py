"""What is kept of a reply so that its thinking can be sent back unchanged and in its place."""

from collections.abc import Sequence
from typing import Any

from deile.api import REDACTION_MARK, AssistantMessage, Native

Json = dict[str, Any]

_API = "messages"
_THINKING = ("thinking", "redacted_thinking")


def native(blocks: Sequence[Json]) -> Native | None:
    """The reply's blocks in order. A call is only a placeholder, for the core may give it another id or name."""
    if not any(block["type"] in _THINKING for block in blocks):
        return None
    return Native(_API, [{"type": "tool_use"} if block["type"] == "tool_use" else block for block in blocks])


def signed_layout(message: AssistantMessage) -> list[Json] | None:
    """The kept blocks, unless a secret was redacted in the thinking, which then no longer fits its signature."""
    if message.native is None or message.native.api != _API:
        return None
    blocks: list[Json] = message.native.data
    if any(REDACTION_MARK in value for block in blocks if block["type"] in _THINKING for value in block.values()):
        return None
    return blocks if sum(block["type"] == "tool_use" for block in blocks) == len(message.calls) else None
