"""Labels show an issue's state to people and take their orders. They are never locks."""

from typing import Literal

from deile.api import Issue

Kind = Literal["bug", "feature", "refactor", "intent"]

NEW = "~workflow:nova"
CLASSIFYING = "~workflow:em_revisao"
READY = "~workflow:revisada"
IMPLEMENTING = "~workflow:em_implementacao"
IN_REVIEW = "~workflow:em_pr"
DONE = "~workflow:concluida"
BLOCKED = "~workflow:bloqueada"
"""Goes on top of a state. Removing it lets the issue go on."""

STATES = frozenset({NEW, CLASSIFYING, READY, IMPLEMENTING, IN_REVIEW, DONE})

_KINDS: dict[str, Kind] = {
    "intent": "intent",
    "bug": "bug",
    "refactor": "refactor",
    "feature": "feature",
    "enhancement": "feature",
}


def stated_kind(issue: Issue) -> Kind | None:
    """The type that a person gave it, by a label or by a tag such as [BUG] in the title."""
    labelled = [kind for label, kind in _KINDS.items() if label in issue.labels]
    tagged = [kind for label, kind in _KINDS.items() if f"[{label}]" in issue.title.lower()]
    return next(iter(labelled + tagged), None)


def wanted(issue: Issue) -> bool:
    """Whether the pipeline should take it up: it is in a workflow state, or has a type label and no state."""
    if any(label.startswith("~") and not label.startswith("~prioridade:") for label in issue.labels):
        return bool(issue.labels & STATES)
    return bool(issue.labels & {*_KINDS, "security"}) and "infra" not in issue.labels


def priority(issue: Issue) -> tuple[int, int]:
    return next((level for level in range(4) if f"~prioridade:{level}" in issue.labels), 4), issue.number
