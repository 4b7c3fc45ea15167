"""What this plugin adds to a session in the ledger. The last of each kind counts."""

from deile.api import Record


class Named(Record):
    kind = "sessions.named"
    body = frozenset({"name"})

    name: str = ""


class Held(Record):
    """Whether retention must leave it alone."""

    kind = "sessions.held"

    held: bool


class Imported(Record):
    kind = "sessions.imported"

    folder: str
    """Its folder's name under the earlier DEILE's sessions/."""
