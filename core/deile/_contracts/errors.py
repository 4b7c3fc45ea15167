"""An error's type says what happens next; its text tells the user what to do."""

import difflib
from collections.abc import Iterable


class DeileError(Exception):
    """A failure that is shown as one message, without a traceback."""

    exit_code = 1


class UsageError(DeileError):
    """The command line or the settings are wrong; repeating the call cannot help."""

    exit_code = 2


class NotFound(UsageError):
    """What was named does not exist, or is hidden from this account."""


class RetryLater(DeileError):
    """A service is down or limits its rate. The work is retried later, and that costs no attempt."""

    def __init__(self, message: str, *, after: float | None = None) -> None:
        super().__init__(message)
        self.after = after
        """The seconds that the service asked for."""


class LimitReached(DeileError):
    """A cost cap or a step limit stopped the work."""

    exit_code = 3

    def __init__(self, message: str, *, account: str | None = None) -> None:
        super().__init__(message)
        self.account = account
        """The account of the cap that was reached. None for any other limit."""


class Paused(LimitReached):
    def __init__(self) -> None:
        super().__init__("All spending is paused. Run `deile unpause` to resume.", account="paused")


def nearest(word: str, known: Iterable[str], cutoff: float = 0.65) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=cutoff)), None)


def unknown_name_error(kind: str, name: str, known: Iterable[str]) -> UsageError:
    names = sorted(known)
    longer = [one for one in names if one.startswith(f"{name.lower()}_")]
    if guess := "' or '".join(longer) or nearest(name, names):
        return UsageError(f"There is no {kind} '{name}'. Did you mean '{guess}'?")
    more = "See `deile plugins list`; `deile plugins install` adds one."
    return UsageError(f"There is no {kind} '{name}'. Installed: {', '.join(names) or 'none'}. {more}")


def failure(message: str, exit_code: int) -> dict[str, object]:
    """The fields of the last `--json` line of a command that did not finish."""
    return {"status": "limit" if exit_code == LimitReached.exit_code else "failed", "text": message}
