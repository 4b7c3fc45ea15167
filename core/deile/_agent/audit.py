"""The audit trail: what each tool call did, and who allowed or refused it."""

from typing import Literal

from deile._state.ledger import Record


class Approval(Record):
    """The decision on a tool call that was denied or needed approval. It is stored before the call runs."""

    kind = "tool.approval"

    tool: str
    caption: str
    why: str
    answer: Literal["once", "session", "always", "no"]
    by: Literal["user", "--yes", "rule", "nobody"]


class ToolRun(Record):
    kind = "tool.run"

    tool: str
    caption: str
    ok: bool
    ms: int
    redactions: int = 0
    """How many secrets were taken out of its result."""
