"""Which alarms a person hears of. The ledger remembers, so a restart repeats nothing."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from rich.text import Text

from deile.api import Alarm, App, Entry, Notifier, Record, UsageError, notify

_QUIET_S = {0: 900, 1: 7_200, 2: 14_400}
_PER_HOUR = 8
_DAY, _LONGEST_PAUSE = timedelta(days=1), timedelta(days=7)
EVERYTHING = "*"


class Noticed(Record):
    kind = "monitor.noticed"

    fingerprint: str
    priority: int
    text: str


class Hushed(Record):
    kind = "monitor.hushed"

    fingerprint: str
    until: datetime


async def recent(app: App, period: timedelta = _DAY) -> list[Entry[Noticed]]:
    return await app.ledger.read(Noticed, since=datetime.now(UTC) - period)


async def hushed(app: App) -> dict[str, datetime]:
    now = datetime.now(UTC)
    latest = {e.record.fingerprint: e.record.until for e in await app.ledger.read(Hushed, since=now - _LONGEST_PAUSE)}
    return {fingerprint: until for fingerprint, until in latest.items() if until > now}


async def tell(app: App, alarms: Sequence[Alarm]) -> None:
    """One that no notifier took is tried again at the next tick."""
    now, earlier, quiet = datetime.now(UTC), await recent(app), await hushed(app)
    last = {entry.record.fingerprint: entry.at for entry in earlier}
    told = [entry.record.priority for entry in earlier if entry.at > now - timedelta(hours=1)]
    listened = any(notifier.ready for notifier in app.capabilities(Notifier))
    # Among equals, one that was never told goes first, so that eight old troubles cannot hide a new one.
    for alarm in sorted(alarms, key=lambda alarm: (alarm.priority, last.get(alarm.fingerprint, now - _DAY))):
        name, pause = app.redact(alarm.fingerprint), timedelta(seconds=alarm.quiet_s or _QUIET_S[alarm.priority])
        full = (told.count(0) if alarm.priority == 0 else len(told)) >= _PER_HOUR  # Lesser ones never hold up a P0.
        if full or quiet.keys() & {name, EVERYTHING} or (name in last and last[name] + pause > now):
            continue
        text = f"P{alarm.priority} {alarm.text}"
        app.out.progress(Text(f"{now:%H:%M:%S} {text}", "yellow"), data={"type": "alarm", **vars(alarm)})
        if not listened or await notify(app, f"{text}\nTo hush it for a day: deile monitor ack '{name}'"):
            await app.ledger.append(Noticed(fingerprint=name, priority=alarm.priority, text=alarm.text))
            told.append(alarm.priority)


async def obey(app: App, command: str) -> str:
    """`pause [TIME]`, `resume` or `ack FINGERPRINT`. Returns its effect."""
    now, (verb, _, rest) = datetime.now(UTC), command.strip().partition(" ")
    time = re.fullmatch(r"(\d{1,7}) ?([smh])", rest.strip().lower() or "30m")
    match verb.lower():
        case "pause" if time and (s := int(time[1]) * {"s": 1, "m": 60, "h": 3600}[time[2]]) <= 7 * 86_400:
            record = Hushed(fingerprint=EVERYTHING, until=now + timedelta(seconds=s))
            effect = f"The monitor is quiet until {record.until:%Y-%m-%d %H:%M} UTC."
        case "resume" if not rest:
            record, effect = Hushed(fingerprint=EVERYTHING, until=now), "The monitor speaks again."
        case "ack" if rest.strip() not in ("", EVERYTHING):
            record, effect = Hushed(fingerprint=rest.strip(), until=now + _DAY), f"{rest.strip()} is hushed for a day."
        case _:
            raise UsageError("Use `pause 30m` (with s, m or h, up to a week), `resume`, or `ack FINGERPRINT`.")
    await app.ledger.append(record)
    return effect
