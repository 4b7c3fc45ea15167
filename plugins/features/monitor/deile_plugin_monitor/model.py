"""The limits under which the monitor calls a model."""

from uuid import uuid4

from deile.api import Assignment, Cap, Settings
from deile.internal import Question, to_micros
from deile_plugin_monitor import COST_CAP

ACCOUNT_PREFIX = "monitor "


def read_only_assignment(settings: Settings) -> Assignment:
    """The terms for one of the monitor's questions to a model.

    The model can only read, cannot ask for permission, and gets a fresh cost cap each time.
    """
    cap = Cap(f"{ACCOUNT_PREFIX}{uuid4().hex}", to_micros(settings[COST_CAP]), COST_CAP.key)
    return Assignment(read_only=True, subject="monitor", caps=(cap,), ask=_leave_unanswered)


async def _leave_unanswered(question: Question) -> None:
    """Never prompt for permission, because nobody watches the monitor's terminal."""
