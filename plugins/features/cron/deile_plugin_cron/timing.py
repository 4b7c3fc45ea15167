"""When a schedule is due."""

import re
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from deile.api import UsageError

_SHORT = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_FORMS = 'Use a cron line such as "0 9 * * MON-FRI", an ISO time, "in 20 minutes", "tomorrow 9:00" or "every day 9:00".'


def zone_named(name: str) -> ZoneInfo:
    from tzlocal import get_localzone_name

    try:
        return ZoneInfo(name.strip() or get_localzone_name() or "UTC")
    except (LookupError, OSError, ValueError):
        what = f"There is no time zone '{name}'" if name else "This machine's time zone has no name"
        raise UsageError(f"{what}. Give one such as Europe/Lisbon, or set cron.timezone.") from None


def following(line: str, zone: ZoneInfo, after: datetime) -> datetime:
    """A time that the clocks skip is taken at the jump, and one that they repeat only once."""
    if len(line.split()) != 5 or len(line) > 200:
        raise UsageError(
            f"'{line[:200]}' is not a cron line, which has five fields: minute, hour, day, month, weekday."
        )
    try:
        moments = (moment.astimezone(UTC) for moment in CronSim(line, after.astimezone(zone)))
        return next(moment for moment in moments if moment > after)
    except CronSimError as error:
        raise UsageError(f"The cron line '{line}' is impossible: {str(error).lower()}.") from None
    except StopIteration:
        raise UsageError(f"The cron line '{line}' is impossible: no date matches it.") from None


def read_when(text: str, zone: ZoneInfo, now: datetime) -> tuple[str | None, datetime]:
    """The cron line, if it repeats, and the first time."""
    words = " ".join(text.lower().split())
    line = _SHORT.get(words) or (words.upper() if re.match(r"[\d*/,-]+ [\d*/,-]+( |$)", words) else None)
    try:
        if daily := re.fullmatch(r"(today|tomorrow|every day|daily)(?: at)? (\d\d?)(?:[:h](\d\d)?)? ?([ap]m)?", words):
            hour = int(daily[2])
            if daily[4] and not 1 <= hour <= 12:
                raise ValueError(hour)
            hour = hour % 12 + 12 * (daily[4] == "pm") if daily[4] else hour
            clock, today = time(hour, int(daily[3] or 0)), now.astimezone(zone).date()
            moment = datetime.combine(today + timedelta(daily[1] == "tomorrow"), clock, zone)
            line = None if daily[1].startswith("to") else f"{clock.minute} {clock.hour} * * *"
        elif delay := re.fullmatch(r"in (\d+) ?(s|sec|second|m|min|minute|h|hour|d|day|w|week)s?", words):
            moment = now + timedelta(**{_UNITS[delay[2][0]]: int(delay[1])})
        elif not line:
            moment = datetime.fromisoformat(words.upper())
        if line:
            return line, following(line, zone, now)
        moment = moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
        if moment <= now:
            raise UsageError(f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z} has passed.")
        return None, moment.astimezone(zone)
    except (OverflowError, ValueError):
        raise UsageError(f"'{text[:200]}' is not a time. {_FORMS}") from None
