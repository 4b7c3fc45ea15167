"""The records of the merge queue and of reverts. The rules of `records` apply, and its `HISTORY` lists these too."""

from deile.api import Record
from deile_plugin_pipeline.state.values import Check, QueuedChange


class BaseCompared(Record):
    """The base has moved to this commit. The change still merges, and touches no new file, so its proof stands."""

    kind = "pipeline.base_compared"

    base: str


class Enqueued(Record):
    """The commit is ready to merge, and has joined the merge queue."""

    kind = "pipeline.enqueued"

    head: str
    base_branch: str


class Dequeued(Record):
    kind = "pipeline.dequeued"


class BatchTested(Record):
    """The tests, gates and claims ran on these changes, merged into the base in order. Each one's history has this."""

    kind = "pipeline.batch_tested"

    changes: tuple[QueuedChange, ...]
    trees: tuple[str, ...]
    """The base's tree, and then the tree after each change. The checks ran on the last."""
    terms: str
    """`Policy.proof_digest` at the time."""
    failure: Check | None = None

    def unmerged(self, base_tree: str) -> tuple[QueuedChange, ...]:
        """The changes that a base with this tree still lacks. Empty if anything else has moved the base."""
        return self.changes[self.trees.index(base_tree) :] if base_tree in self.trees else ()

    def tree_after(self, change: QueuedChange) -> str:
        return self.trees[self.changes.index(change) + 1]


class RevertOpened(Record):
    kind = "pipeline.revert_opened"

    pull_request: int


class RevertTested(Record):
    """The tests and gates ran on the revert's commit, combined with one commit of the base."""

    kind = "pipeline.revert_tested"

    head: str
    base: str
    failure: Check | None = None


class RevertAbandoned(Record):
    """The merge stays, and the base is left for a person to fix."""

    kind = "pipeline.revert_abandoned"

    reason: str
    is_repaired: bool = False
    """Whether the base passes its checks again."""


class Reverted(Record):
    """The merge `commit` is undone and the issue is open again. The round continues on a new branch."""

    kind = "pipeline.reverted"

    commit: str
    branch: str
