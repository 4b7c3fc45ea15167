"""The ways in which a step can end early."""

from deile.api import LimitReached
from deile.hookspecs import Stage
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.values import BlockReason


class Halt(Exception):
    """Blocks the item. It cannot continue until a person resets it."""

    def __init__(self, cause: BlockReason, text: str) -> None:
        super().__init__(text)
        self.cause = cause

    def as_record(self) -> records.Blocked:
        return records.Blocked(cause=self.cause, reason=str(self), limit=self.cause is BlockReason.COST_CAP)


class Unfinished(Exception):
    """The worker ran out of time or steps, or ended without an answer. The stage may be tried again."""

    def as_record(self, stage: Stage, *, seconds: float = 0, tree: str = "") -> records.Stalled:
        hit_step_limit = isinstance(self.__cause__, LimitReached)
        return records.Stalled(stage=stage, text=str(self), limit=hit_step_limit, seconds=seconds, tree=tree)


class CommitRejected(Exception):
    """The work cannot be committed as it is, for a reason that the implementer can fix."""

    def __init__(self, text: str, output: str = "") -> None:
        super().__init__(text)
        self.output = output
