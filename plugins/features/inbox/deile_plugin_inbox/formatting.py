"""Inbox entries as text and as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from deile.api import Ask, Decision
from deile.internal import one_line
from deile_support.text import format_duration

_MAX_DECISIONS = 10


def ask_as_data(ask: Ask) -> dict[str, object]:
    return asdict(ask) | {"waited": format_duration((datetime.now(UTC) - ask.since).total_seconds())}


def ask_as_text(ask: Ask, width: int = 2_000) -> str:
    """An entry as indented lines.

    Each field is flattened to one line, so that its text cannot imitate another inbox entry.
    """
    urgency = "URGENT " if ask.urgent else ""
    lines = [f"{ask.id}  {urgency}{one_line(ask.title)}", one_line(ask.text, width)]
    for number, option in enumerate(ask.options, 1):
        bullet = f"{number}." if has_numbered_options(ask) else "-"
        lines.append(f"{bullet} {one_line(option, width // 2)}")
    if ask.recommended:
        lines.append(f"Recommended: {one_line(ask.recommended, width // 2)}")
    return "\n  ".join(lines)


def decisions_as_text(decisions: Sequence[Decision]) -> str:
    if not decisions:
        return ""
    lines = [f"{decision.text} To change that: {decision.remedy}" for decision in decisions[-_MAX_DECISIONS:]]
    if len(decisions) > _MAX_DECISIONS:
        lines.append("For earlier decisions, see `deile pipeline log`.")
    return "\n  ".join(["Decided without you:", *lines])


def has_numbered_options(ask: Ask) -> bool:
    """Whether the user can answer with an option's number. That would be ambiguous if an option starts with a digit."""
    return bool(ask.options) and not any(option.strip()[:1].isdigit() for option in ask.options)


def join_paragraphs(paragraphs: Iterable[str]) -> str:
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)
