"""A run that is held to one action or one item, as schedules are."""

from dataclasses import dataclass

from deile_plugin_pipeline.decide import Act, Step, Wait
from deile_plugin_pipeline.observing.observe import Observation
from deile_plugin_pipeline.state.place import Place

_WORK = {Act.CLASSIFY, Act.REFINE, Act.IMPLEMENT, Act.VERIFY, Act.REVIEW, Act.MERGE, Act.FOLLOW_UP}
ACTIONS = {
    "classify": {Act.CLASSIFY},
    "review": {Act.CLASSIFY, Act.REFINE},
    "implement": {Act.IMPLEMENT, Act.VERIFY},
    "pr_triage": {Act.VERIFY, Act.REVIEW},
    "pr_review": {Act.VERIFY, Act.REVIEW, Act.MERGE},
    "mention_handling": _WORK,
    "follow_ups": {Act.FOLLOW_UP},
}
_AGAIN_S = 3600
"""Any timer will do: a run that starts wakes all items that have one."""


@dataclass(frozen=True)
class Remit:
    action: str | None = None
    item: Place | None = None

    def holds_back(self, place: Place, seen: Observation, step: Step) -> Wait | None:
        """Only work and merges. Labels and comments are kept up to date regardless."""
        if not isinstance(step, Act) or step not in _WORK:
            return None
        asked = self.action != "mention_handling" or bool(seen.progress.asked)
        if self.item in (None, place) and step in ACTIONS.get(self.action or "", _WORK) and asked:
            return None
        return Wait("pipeline", f"Its next step, {step.value}, is left to another run.", _AGAIN_S)
