"""Deciding which alarms to send, and muting them. Both are recorded in the ledger, so a restart repeats nothing."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

from rich.text import Text

from deile.api import Alarm, App, Notifier, Record, UsageError, notify
from deile.internal import Entry, Ledger

ALL_ALARMS = "*"
"""The fingerprint under which a pause of all notifications is recorded."""
_REPEAT_AFTER_S = {0: 900, 1: 7_200, 2: 14_400}
"""By priority, how long before the same alarm is sent again."""
_MAX_PER_HOUR = 8
_DAY = timedelta(days=1)
_MAX_MUTE = timedelta(days=7)
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600}
_USAGE = "Use `pause 30m` (with s, m or h, up to a week), `resume`, or `ack FINGERPRINT`."


class AlarmSent(Record):
    kind = "monitor.noticed"

    fingerprint: str
    priority: int
    text: str


class AlarmMuted(Record):
    kind = "monitor.hushed"

    fingerprint: str
    until: datetime


async def sent_in_last_day(ledger: Ledger) -> list[Entry[AlarmSent]]:
    return await ledger.read(AlarmSent, since=datetime.now(UTC) - _DAY)


async def muted_until(ledger: Ledger) -> dict[str, datetime]:
    """The fingerprints that are muted now, each with the time at which that ends."""
    now = datetime.now(UTC)
    entries = await ledger.read(AlarmMuted, since=now - _MAX_MUTE)
    latest = {entry.record.fingerprint: entry.record.until for entry in entries}
    return {fingerprint: until for fingerprint, until in latest.items() if until > now}


async def send_due(app: App, alarms: Sequence[Alarm]) -> None:
    """Print and send the alarms that are due. One that no notifier could send is tried again at the next check."""
    now = datetime.now(UTC)
    sent = await sent_in_last_day(app.ledger)
    muted = await muted_until(app.ledger)
    last_sent = {entry.record.fingerprint: entry.at for entry in sent}
    priorities_this_hour = [entry.record.priority for entry in sent if entry.at > now - timedelta(hours=1)]
    has_notifier = any(notifier.ready for notifier in app.capabilities(Notifier))
    # Within a priority, an alarm that was never sent goes first, so that old problems cannot crowd out a new one.
    for alarm in sorted(alarms, key=lambda alarm: (alarm.priority, last_sent.get(alarm.fingerprint, now - _DAY))):
        fingerprint = app.redact(alarm.fingerprint)
        if fingerprint in muted or ALL_ALARMS in muted:
            continue
        repeat_after = timedelta(seconds=alarm.quiet_s or _REPEAT_AFTER_S[alarm.priority])
        if fingerprint in last_sent and now < last_sent[fingerprint] + repeat_after:
            continue
        # Only other P0 alarms count against a P0, so less urgent ones never delay it.
        count_this_hour = priorities_this_hour.count(0) if alarm.priority == 0 else len(priorities_this_hour)
        if count_this_hour >= _MAX_PER_HOUR:
            continue
        text = f"P{alarm.priority} {alarm.text}"
        app.out.progress(Text(f"{now:%H:%M:%S} {text}", "yellow"), data={"type": "alarm", **asdict(alarm)})
        message = f"{text}\nTo mute this alarm for a day: deile monitor ack '{fingerprint}'"
        if has_notifier and not await notify(app, message):
            continue
        await app.ledger.append(AlarmSent(fingerprint=fingerprint, priority=alarm.priority, text=alarm.text))
        priorities_this_hour.append(alarm.priority)


async def apply_mute_command(ledger: Ledger, command: str) -> str:
    """Carry out `pause [TIME]`, `resume` or `ack FINGERPRINT`. Returns a message that describes the result."""
    now = datetime.now(UTC)
    verb, _, argument = command.strip().partition(" ")
    argument = argument.strip()
    match verb.lower():
        case "pause":
            record = AlarmMuted(fingerprint=ALL_ALARMS, until=now + _parse_duration(argument or "30m"))
            message = f"All alarms are muted until {record.until:%Y-%m-%d %H:%M} UTC. Spending is not paused."
        case "resume" if not argument:
            record = AlarmMuted(fingerprint=ALL_ALARMS, until=now)
            message = "The monitor is sending notifications again."
        case "ack" if argument not in ("", ALL_ALARMS):
            record = AlarmMuted(fingerprint=argument, until=now + _DAY)
            message = f"The alarm {argument} is muted for a day."
        case _:
            raise UsageError(_USAGE)
    await ledger.append(record)
    return message


def _parse_duration(text: str) -> timedelta:
    match = re.fullmatch(r"(?P<count>\d{1,7}) ?(?P<unit>[smh])", text.lower())
    if not match:
        raise UsageError(_USAGE)
    duration = timedelta(seconds=int(match["count"]) * _SECONDS_PER_UNIT[match["unit"]])
    if duration > _MAX_MUTE:
        raise UsageError(_USAGE)
    return duration
