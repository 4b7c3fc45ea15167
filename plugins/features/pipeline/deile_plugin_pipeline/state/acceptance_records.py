"""The records of the acceptance stage. The rules at the top of `records.py` apply to them too."""

from pydantic import BaseModel, Field

from deile.api import Record


class LineEdit(BaseModel, frozen=True):
    """Replaces the lines from `start` up to `end`, counted from 0."""

    start: int
    end: int
    text: str


FileEdits = dict[str, tuple[LineEdit, ...]]
"""By path. Whole files are not stored: the ledger would redact an old line that only looks like a secret."""


class AcceptanceWritten(Record):
    """The acceptance tests. A later record replaces an earlier one."""

    kind = "pipeline.acceptance"

    base: str
    """The commit that the edits apply to."""
    files: FileEdits = Field(default_factory=dict)
    withheld: FileEdits = Field(default_factory=dict)
    names: tuple[str, ...] = ()
    failing: tuple[str, ...] = ()
    """What fails on the base."""
    summary: str = ""
    untestable: str = ""
    """Why there are no tests."""


class DisputeRejected(Record):
    """The author has reconsidered a disputed test, and keeps it."""

    kind = "pipeline.dispute_rejected"

    reason: str = ""
