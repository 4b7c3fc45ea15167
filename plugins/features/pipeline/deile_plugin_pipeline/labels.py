"""Labels show an item's state to people, and let them give instructions. They are never used as locks.

The names are in Portuguese, and are part of the product: users' repositories have them.
"""

from collections.abc import Set
from typing import Literal

IssueType = Literal["bug", "feature", "refactor", "intent"]

NEW = "~workflow:nova"
CLASSIFYING = "~workflow:em_revisao"
REFINING_INTENT = "~workflow:em_refinamento"
REFINING_ISSUE = "~workflow:em_arquitetura"
READY = "~workflow:revisada"
IMPLEMENTING = "~workflow:em_implementacao"
IN_REVIEW = "~workflow:em_pr"
SPLIT = "~workflow:decomposta"
DONE = "~workflow:concluida"
ACTIVE = frozenset({NEW, CLASSIFYING, REFINING_INTENT, REFINING_ISSUE, READY, IMPLEMENTING, IN_REVIEW})
STATES = ACTIVE | {SPLIT, DONE}

# These two are added beside a state label. Removing one lets the issue continue.
BLOCKED = "~workflow:bloqueada"
WAITING = "~workflow:aguardando_stakeholder"

VAGUE = "refinar"
SETS_SCOPE = frozenset({VAGUE, READY, IMPLEMENTING, IN_REVIEW})
"""When a person adds one of these, it replaces the classifier's verdict: `VAGUE` means vague, and the others clear."""

REVIEW_PENDING = "~review:pendente"
REVIEWING = "~review:em_andamento"
REVIEWED = "~review:concluida"
REVIEW_STATES = frozenset({REVIEW_PENDING, REVIEWING, REVIEWED})

MENTION_HANDLED = "~mention:processado"
FOLLOWED_UP = "~follow_ups:processed"
FROM_MONITOR = "~origem:fu-monitor"

REWRITES_PREFIX = "~refine:"
ATTEMPTS_PREFIX = "~attempt:"
OWNER_PREFIX = "~by:"
PRIORITY_PREFIX = "~prioridade:"
TEMPORARY_PREFIXES = (REWRITES_PREFIX, ATTEMPTS_PREFIX, OWNER_PREFIX, "~batch:")
"""Labels with these prefixes are removed when the work ends."""

PRIORITIES = range(4)
"""0 is the most urgent."""
NO_PRIORITY = 4

_TYPE_BY_LABEL: dict[str, IssueType] = {
    "intent": "intent",
    "bug": "bug",
    "refactor": "refactor",
    "feature": "feature",
    "enhancement": "feature",
}
TYPES = frozenset({*_TYPE_BY_LABEL, "security"})
_MAX_COUNTER_DIGITS = 5


def stated_type(labels: Set[str], title: str) -> IssueType | None:
    """The type that a person gave the issue, with a label or with a tag such as [BUG] in the title."""
    from_labels = [issue_type for label, issue_type in _TYPE_BY_LABEL.items() if label in labels]
    from_title = [issue_type for label, issue_type in _TYPE_BY_LABEL.items() if f"[{label}]" in title.lower()]
    return next(iter(from_labels + from_title), None)


def ask_for_work(labels: Set[str]) -> bool:
    """True for an active state label, or for a type label on an issue that the pipeline has never labelled."""
    has_pipeline_label = any(label.startswith("~") and not label.startswith(PRIORITY_PREFIX) for label in labels)
    if has_pipeline_label:
        return bool(labels & ACTIVE)
    return bool(labels & TYPES) and "infra" not in labels


def priority(labels: Set[str]) -> int:
    return next((level for level in PRIORITIES if f"{PRIORITY_PREFIX}{level}" in labels), NO_PRIORITY)


def counter(labels: Set[str], prefix: str) -> int:
    """The number in a label such as `~attempt:2`, or 0 if there is no such label."""
    counts = (label.removeprefix(prefix) for label in labels if label.startswith(prefix))
    return max((int(count) for count in counts if count.isdecimal() and len(count) <= _MAX_COUNTER_DIGITS), default=0)
