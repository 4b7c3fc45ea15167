"""Parsing the time of a schedule, and finding its next occurrence."""

import re
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from deile.api import UsageError

_CRON_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_CRON_START = re.compile(r"[\d*/,-]+ [\d*/,-]+( |$)")
_DAY_AND_TIME = re.compile(
    r"(?P<day>today|tomorrow|every day|daily)(?: at)? (?P<hour>\d\d?)(?:[:h](?P<minute>\d\d)?)? ?(?P<am_pm>[ap]m)?"
)
_DELAY = re.compile(r"in (?P<count>\d+) ?(?P<unit>s|sec|second|m|min|minute|h|hour|d|day|w|week)s?")
_UNITS_BY_INITIAL = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_FORMATS_HINT = (
    'Use a cron line such as "0 9 * * MON-FRI", an ISO time, "in 20 minutes", "tomorrow 9:00" or "every day 9:00".'
)


def find_timezone(name: str) -> ZoneInfo:
    """The zone with this name, or this machine's zone if the name is empty."""
    from tzlocal import get_localzone_name

    try:
        return ZoneInfo(name.strip() or get_localzone_name() or "UTC")
    except (LookupError, OSError, ValueError):
        problem = f"There is no time zone '{name}'" if name else "This machine's time zone has no name"
        raise UsageError(f"{problem}. Give one such as Europe/Lisbon, or set cron.timezone.") from None


def next_occurrence(cron_line: str, zone: ZoneInfo, after: datetime) -> datetime:
    """The first time after `after` that matches the cron line.

    Under daylight saving, a skipped time runs when the clocks jump, and a repeated time runs once.
    """
    if len(cron_line.split()) != 5 or len(cron_line) > 200:
        raise UsageError(
            f"'{cron_line[:200]}' is not a cron line, which has five fields: minute, hour, day, month, weekday."
        )
    try:
        moments = (moment.astimezone(UTC) for moment in CronSim(cron_line, after.astimezone(zone)))
        return next(moment for moment in moments if moment > after)
    except CronSimError as error:
        raise UsageError(f"The cron line '{cron_line}' is impossible: {str(error).lower()}.") from None
    except StopIteration:
        raise UsageError(f"The cron line '{cron_line}' is impossible: no date matches it.") from None


def parse_when(text: str, zone: ZoneInfo, now: datetime) -> tuple[str | None, datetime]:
    """Returns the cron line (None for a single time) and the time of the first run."""
    normalised = " ".join(text.lower().split())
    try:
        cron_line = _as_cron_line(normalised)
        if cron_line:
            return cron_line, next_occurrence(cron_line, zone, now)
        moment = _as_single_time(normalised, zone, now).astimezone(UTC)
        if moment <= now:
            raise UsageError(f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z} has passed. Give a time in the future.")
        return None, moment.astimezone(zone)
    except (OverflowError, ValueError):
        raise UsageError(f"'{text[:200]}' is not a time. {_FORMATS_HINT}") from None


def _as_cron_line(text: str) -> str | None:
    if text in _CRON_ALIASES:
        return _CRON_ALIASES[text]
    if _CRON_START.match(text):
        return text.upper()
    day_and_time = _DAY_AND_TIME.fullmatch(text)
    if day_and_time and day_and_time["day"] in ("every day", "daily"):
        clock = _time_of_day(day_and_time)
        return f"{clock.minute} {clock.hour} * * *"
    return None


def _as_single_time(text: str, zone: ZoneInfo, now: datetime) -> datetime:
    if day_and_time := _DAY_AND_TIME.fullmatch(text):
        date = now.astimezone(zone).date()
        if day_and_time["day"] == "tomorrow":
            date += timedelta(days=1)
        return datetime.combine(date, _time_of_day(day_and_time), zone)
    if delay := _DELAY.fullmatch(text):
        unit = _UNITS_BY_INITIAL[delay["unit"][0]]
        return now + timedelta(**{unit: int(delay["count"])})
    moment = datetime.fromisoformat(text.upper())
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def _time_of_day(match: re.Match[str]) -> time:
    hour = int(match["hour"])
    if match["am_pm"]:
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour %= 12
        if match["am_pm"] == "pm":
            hour += 12
    return time(hour, int(match["minute"] or 0))
