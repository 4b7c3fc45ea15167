"""The ledger records that this plugin adds to a session. The latest of each kind is the one in force."""

from deile.api import Record


class SessionNamed(Record):
    kind = "sessions.named"
    body = frozenset({"name"})

    name: str = ""


class SessionHeld(Record):
    """A held session is never pruned."""

    kind = "sessions.held"

    held: bool
