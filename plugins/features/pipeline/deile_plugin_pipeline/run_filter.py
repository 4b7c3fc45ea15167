"""Limiting a run to one kind of work or to one item: `deile pipeline run --only` and `--item`."""

from dataclasses import dataclass

from deile_plugin_pipeline.decision.step import Action, Step
from deile_plugin_pipeline.observing.observation import Observation
from deile_plugin_pipeline.state.item import ItemRef
from deile_plugin_pipeline.state.waits import Wait, WaitReason

_FILTERED_ACTIONS = {
    Action.CLASSIFY,
    Action.REFINE,
    Action.WRITE_TESTS,
    Action.IMPLEMENT,
    Action.CHOOSE_CANDIDATE,
    Action.VERIFY,
    Action.REVIEW,
    Action.TEST_BATCH,
    Action.MERGE,
    Action.FOLLOW_UP,
}
"""All other actions always run, so that labels and comments stay up to date."""
ACTIONS_BY_NAME = {
    "classify": {Action.CLASSIFY},
    "review": {Action.CLASSIFY, Action.REFINE},
    "implement": {Action.WRITE_TESTS, Action.IMPLEMENT, Action.CHOOSE_CANDIDATE, Action.VERIFY},
    "pr_triage": {Action.VERIFY, Action.REVIEW},
    "pr_review": {Action.VERIFY, Action.REVIEW, Action.TEST_BATCH, Action.MERGE},
    "mention_handling": _FILTERED_ACTIONS,
    "follow_ups": {Action.FOLLOW_UP},
}
_RECHECK_S = 3600
"""The value hardly matters. What matters is that there is a timer: a new run wakes every item that has one."""


@dataclass(frozen=True)
class RunFilter:
    only: str | None = None
    """A key of `ACTIONS_BY_NAME`."""
    item: ItemRef | None = None

    def apply(self, step: Step, observed: Observation) -> Step:
        """The step itself, or a wait if this run must not take it."""
        if not isinstance(step, Action) or step not in _FILTERED_ACTIONS or self._allows(step, observed):
            return step
        return Wait(WaitReason.EXCLUDED_FROM_RUN, f"The next step, {step.value}, is left to another run.", _RECHECK_S)

    def _allows(self, action: Action, observed: Observation) -> bool:
        if self.item not in (None, observed.ref):
            return False
        if self.only == "mention_handling":
            return bool(observed.progress.open_requests)
        return self.only is None or action in ACTIONS_BY_NAME[self.only]
