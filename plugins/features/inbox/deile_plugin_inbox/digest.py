"""Telling a person, rarely. Each question is sent once, and nothing is sent while nothing waits."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from deile.api import App, DeileError, LeaseHeld, Notifier, Record, notify
from deile_plugin_inbox import INTERVAL, queue

_BATCH = 5


class Sent(Record):
    kind = "inbox.sent"

    asks: tuple[str, ...]
    urgent: bool = False


def has_notifier(app: App) -> bool:
    return any(notifier.ready for notifier in app.capabilities(Notifier))


async def send_if_due(app: App) -> int:
    """Returns how many questions went. The hour is shared by all projects of a DEILE home."""
    with suppress(LeaseHeld), app.lease("inbox digest", held=""):
        if not (asks := list(await queue.waiting(app))):
            return 0
        now, earlier = datetime.now(UTC), await app.ledger.read(Sent, subject=queue.subject(app))
        known = {name for entry in earlier for name in entry.record.asks}
        unsent = [ask for ask in asks if ask.id not in known]
        lately = await app.ledger.read(Sent, since=now - timedelta(seconds=app.settings[INTERVAL]))
        early = any(not entry.record.urgent for entry in lately)
        if not (batch := [ask for ask in unsent if ask.urgent or not early][:_BATCH]):
            return 0
        decisions = await queue.decided(app, earlier[-1].at if earlier else now - timedelta(days=1))
        more = len(asks) - len(batch)
        parts = [
            f"DEILE needs you in {app.project.name}.",
            *(queue.as_text(ask, 400) for ask in batch),
            f"Answer with: deile inbox answer {batch[0].id} OPTION"
            + f"\n{more} more wait in `deile inbox`." * bool(more),
            queue.decisions_as_text(decisions),
        ]
        if not await notify(app, "\n\n".join(filter(None, parts))):
            raise DeileError("No notifier took the digest. Try `deile notify`.")
        await app.ledger.append(Sent(asks=tuple(ask.id for ask in batch), urgent=early), subject=queue.subject(app))
        return len(batch)
    return 0
