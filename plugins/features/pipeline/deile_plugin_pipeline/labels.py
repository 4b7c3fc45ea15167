"""Labels show an item's state to people and take their orders. They are never locks."""

from collections.abc import Set
from typing import Literal

Kind = Literal["bug", "feature", "refactor", "intent"]

NEW = "~workflow:nova"
CLASSIFYING = "~workflow:em_revisao"
REFINING = "~workflow:em_refinamento"
DESIGNING = "~workflow:em_arquitetura"
READY = "~workflow:revisada"
IMPLEMENTING = "~workflow:em_implementacao"
IN_REVIEW = "~workflow:em_pr"
SPLIT = "~workflow:decomposta"
DONE = "~workflow:concluida"
ACTIVE = frozenset({NEW, CLASSIFYING, REFINING, DESIGNING, READY, IMPLEMENTING, IN_REVIEW})
STATES = ACTIVE | {SPLIT, DONE}

# These two go on top of a state. Removing one lets the issue go on.
BLOCKED = "~workflow:bloqueada"
WAITING = "~workflow:aguardando_stakeholder"
VAGUE = "refinar"

REVIEW_PENDING = "~review:pendente"
REVIEWING = "~review:em_andamento"
REVIEWED = "~review:concluida"
REVIEW_STATES = frozenset({REVIEW_PENDING, REVIEWING, REVIEWED})

CALLED = "~mention:processado"
FOLLOWED_UP = "~follow_ups:processed"
FROM_MONITOR = "~origem:fu-monitor"
PASSES, ATTEMPTS, OWNER, PRIORITY = "~refine:", "~attempt:", "~by:", "~prioridade:"
PASSING = (PASSES, ATTEMPTS, OWNER, "~batch:")
"""The prefixes of labels that go when the work ends."""

KINDS: dict[str, Kind] = {
    "intent": "intent",
    "bug": "bug",
    "refactor": "refactor",
    "feature": "feature",
    "enhancement": "feature",
}
TYPES = frozenset({*KINDS, "security"})


def stated_kind(labels: Set[str], title: str) -> Kind | None:
    """The type that a person gave it, by a label or by a tag such as [BUG] in the title."""
    labelled = [kind for label, kind in KINDS.items() if label in labels]
    tagged = [kind for label, kind in KINDS.items() if f"[{label}]" in title.lower()]
    return next(iter(labelled + tagged), None)


def wanted(labels: Set[str]) -> bool:
    """Whether they ask for work: an active state, or a type and no label of the pipeline's."""
    if any(label.startswith("~") and not label.startswith(PRIORITY) for label in labels):
        return bool(labels & ACTIVE)
    return bool(labels & TYPES) and "infra" not in labels


def priority(labels: Set[str]) -> int:
    return next((level for level in range(4) if f"{PRIORITY}{level}" in labels), 4)


def counter(labels: Set[str], prefix: str) -> int:
    counts = (label.removeprefix(prefix) for label in labels if label.startswith(prefix))
    return max((int(count) for count in counts if count.isdecimal() and len(count) < 6), default=0)
