"""Stores a reply's thinking blocks, so that later requests can send them back unchanged and in order."""

from collections.abc import Sequence
from typing import Any

from deile.api import AssistantMessage, Native
from deile.internal import REDACTION_MARK

Json = dict[str, Any]

_API = "messages"
_THINKING = ("thinking", "redacted_thinking")


def native_state(blocks: Sequence[Json]) -> Native | None:
    """The blocks to store. A tool call is stored as a placeholder, because the core may change its id or name."""
    if not any(block["type"] in _THINKING for block in blocks):
        return None
    return Native(_API, [{"type": "tool_use"} if block["type"] == "tool_use" else block for block in blocks])


def signed_blocks(message: AssistantMessage) -> list[Json] | None:
    """The reply's stored blocks, or None if there are none or they cannot be sent back.

    Thinking in which a secret was redacted no longer matches its signature, so the API would reject it.
    """
    if message.native is None or message.native.api != _API:
        return None
    blocks: list[Json] = message.native.data
    if any(REDACTION_MARK in value for block in blocks if block["type"] in _THINKING for value in block.values()):
        return None
    return blocks if sum(block["type"] == "tool_use" for block in blocks) == len(message.calls) else None
