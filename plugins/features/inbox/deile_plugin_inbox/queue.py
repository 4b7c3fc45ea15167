"""What waits, and answering it."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from deile.api import App, Ask, Asker, Decision, NotFound, Record, UsageError, by_a_person, one_line, span_of

_ANSWER_CHARACTERS, _DECISIONS = 10_000, 10


class Answered(Record):
    kind = "inbox.answered"

    id: str
    text: str


async def waiting(app: App) -> dict[Ask, Asker]:
    """The urgent first, and then the oldest."""
    found = [(ask, asker) for asker in app.capabilities(Asker) for ask in await asker.asks()]
    return dict(sorted(found, key=lambda pair: (not pair[0].urgent, pair[0].since)))


async def decided(app: App, since: datetime) -> list[Decision]:
    found = [decision for asker in app.capabilities(Asker) for decision in await asker.decisions(since)]
    return sorted(found, key=lambda decision: decision.at)


async def find(app: App, name: str) -> tuple[Ask, Asker]:
    asks, name = await waiting(app), name.strip().lower().lstrip("#")
    if found := next((pair for pair in asks.items() if pair[0].id.lower() == name), None):
        return found
    newer = next((ask.id for ask in asks if ask.id.partition(".")[0] == name.partition(".")[0]), None)
    hint = f"What waits there now is {newer}: see `deile inbox show {newer}`." if newer else "See `deile inbox`."
    raise NotFound(f"Nothing waits under '{one_line(name, 40)}'. {hint}")


async def answer(app: App, name: str, text: str) -> str:
    by_a_person()
    (ask, asker), text = await find(app, name), text.strip()
    if not 0 < len(text) <= _ANSWER_CHARACTERS:
        raise UsageError(f"An answer is an option, its number, or up to {_ANSWER_CHARACTERS:,} characters of your own.")
    if text.isdecimal() and len(text) < 3 and _numbered(ask):
        if not 1 <= int(text) <= len(ask.options):
            raise UsageError(f"{ask.id} has the options 1 to {len(ask.options)}. To answer with a number, add a word.")
        text = ask.options[int(text) - 1]
    outcome = await asker.answer(ask, text)
    await app.ledger.append(Answered(id=ask.id, text=text), subject=subject(app))
    return f"The answer is: {one_line(text).rstrip('.')}. {outcome}"


def subject(app: App) -> str:
    return f"inbox {app.project}"


def as_data(ask: Ask) -> dict[str, object]:
    return asdict(ask) | {"waited": span_of((datetime.now(UTC) - ask.since).total_seconds())}


def as_text(ask: Ask, width: int = 2_000) -> str:
    """Each part is one line, so that no text can pass for another question."""
    lines = [one_line(ask.text, width)]
    lines += [
        f"{f'{n}.' if _numbered(ask) else '-'} {one_line(one, width // 2)}" for n, one in enumerate(ask.options, 1)
    ]
    lines += [f"Recommended: {one_line(ask.recommended, width // 2)}"] if ask.recommended else []
    return "\n  ".join([f"{ask.id}  {'URGENT ' * ask.urgent}{one_line(ask.title)}", *lines])


def decisions_as_text(decisions: Sequence[Decision]) -> str:
    lines = [f"{decision.text} To change that: {decision.remedy}" for decision in decisions[-_DECISIONS:]]
    lines += ["There were more before these: see `deile pipeline log`."] * (len(decisions) > _DECISIONS)
    return "\n  ".join(["Decided without you:", *lines]) if lines else ""


def _numbered(ask: Ask) -> bool:
    """Not where an option starts with a digit, for then a number could mean either."""
    return bool(ask.options) and not any(option.strip()[:1].isdigit() for option in ask.options)
