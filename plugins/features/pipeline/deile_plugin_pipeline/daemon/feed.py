"""From the forge's news to the board. It reads no item on its own, so a quiet repository costs the same at any size."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from deile.api import Forge, Issue, PullRequest, UsageError
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.observing import intake
from deile_plugin_pipeline.policy import Policy, digest
from deile_plugin_pipeline.state.board import Board
from deile_plugin_pipeline.state.place import Item, Place, issue_behind

_WAITS = ("person", "forge", "issue", "pipeline", "missing", "outage", "error")


def of_interest(item: Item, board: Board, policy: Policy) -> bool:
    """Whether a look at it could find work."""
    if isinstance(item, PullRequest):
        called = labels.REVIEW_PENDING in item.labels or policy.bot in map(str.lower, item.assignees)
        return called or item.updated >= board.horizon
    if item.comments and item.updated >= board.horizon:
        return True
    if item.open:
        return labels.wanted(item.labels) or intake.calls(item, policy.bot)
    return bool(item.labels & labels.ACTIVE) or item.labels & labels.STATES == {labels.SPLIT}


@dataclass
class Feed:
    forge: Forge
    board: Board
    rescan: bool = False
    _last: set[int] = field(default_factory=set)

    async def read(self, policy: Policy) -> bool:
        """Put what changed on the board. False if nothing did."""
        board, rules = self.board, digest([policy.terms, policy.gates, policy.ci, policy.ci_checks, policy.merge])
        cursor, earlier_rules = await board.feed()
        items, following = await self.forge.changes(None if self.rescan else cursor)
        news = [item for item in items if hash(item) not in self._last]
        wanted = await self._wanted(news, policy) if news else []
        # A pull request that comes again unchanged may still have a new remark, made within the same second.
        again = [item for item in items if isinstance(item, PullRequest) and hash(item) in self._last]
        wanted += [(item, "look") for item in again if board.owns(Place.of(item))]
        async with board.app.store.transaction():  # The cursor moves only with the news that it passes.
            for item, waits_on in wanted:
                await board.add(item, waits_on)
            for item in [*news, *again]:
                if isinstance(item, PullRequest) and (place := issue_behind(item)):
                    await board.wake(place, unless="error")
            if any(isinstance(item, Issue) and (not item.open or labels.DONE in item.labels) for item in news):
                await board.wake(waiting_on=("issue",))
            if self.rescan or cursor is None or rules != earlier_rules:
                await board.wake(waiting_on=_WAITS)
            await board.save_feed(following, rules)
        self._last, self.rescan = set(map(hash, items)), False
        return bool(news)

    async def _wanted(self, items: Sequence[Item], policy: Policy) -> list[tuple[Item, str]]:
        held, wanted = await self.board.places(), []
        for item in items:
            place = Place.of(item)
            if self.board.owns(place) and (place in held or of_interest(item, self.board, policy)):
                wanted.append((item, "slot" if await self._queues_unread(item) else "look"))
        return wanted

    async def _queues_unread(self, item: Item) -> bool:
        """A writer's issue can. A stranger's is read at once, before its text can change."""
        if not (isinstance(item, Issue) and item.open and labels.wanted(item.labels)) or labels.BLOCKED in item.labels:
            return False
        try:
            return await self.forge.can_write(item.author)
        except UsageError:
            return False  # A doubt about one author is that item's trouble, and not the whole tick's.
