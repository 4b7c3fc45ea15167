"""One look at an item: everything that a decision rests on, read fresh and never from a listing."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from deile.api import Forge, Issue, PullRequest
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.observing import intake, mentions
from deile_plugin_pipeline.observing.ci import Ci, read_ci
from deile_plugin_pipeline.policy import Policy
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.board import Board
from deile_plugin_pipeline.state.place import Item, Place
from deile_plugin_pipeline.state.progress import Progress, same
from deile_plugin_pipeline.state.records import Request, Wording

ORDERS = frozenset({labels.VAGUE, labels.READY, labels.IMPLEMENTING, labels.IN_REVIEW})


@dataclass(frozen=True)
class Observation:
    item: Item
    progress: Progress
    labels: frozenset[str]
    """The item's, less any change to them that was an order from someone who may give none."""
    now: datetime
    call: records.Admitted | records.Endorsed | intake.Refusal | None = None
    """For an item at rest, what would start a round."""
    edit: Wording | None = None
    requests: tuple[Request, ...] = ()
    """Those that are not in the ledger yet."""
    order: records.Order | None = None
    replied_to: bool = False
    """A writer has called on it since its question. Where nobody else can comment, any comment counts."""
    after: tuple[int, ...] = ()
    pull: PullRequest | None = None
    tip: str | None = None
    """The commit of the pull request's branch. The pull request itself may lag."""
    base: str | None = None
    """The commit at the tip of the base branch."""
    objectors: tuple[str, ...] = ()
    ci: Ci = field(default_factory=Ci)

    @property
    def place(self) -> Place:
        return Place.of(self.item)

    @property
    def judged(self) -> str | None:
        """The commit that a person can say yes or no to."""
        progress = self.progress
        if not (progress.live and progress.live.role == "issue") or progress.setbacks:
            return None
        review, proof = progress.reviews.get(""), progress.proof
        is_reviewed = review and review.approved and review.head == self.head
        return self.head if is_reviewed or (proof and proof.is_partial and proof.head == self.head) else None

    @property
    def head(self) -> str | None:
        return self.pull.head if self.pull and self.pull.state == "open" else None


async def observe(
    forge: Forge, board: Board, policy: Policy, place: Place, call: records.Admitted | None = None
) -> Observation:
    item = await place.fetch(forge)
    progress = Progress.of(await board.app.ledger.read(*records.KINDS, subject=place.subject(forge)))
    seen = Observation(item, progress, item.labels, datetime.now(UTC))
    if not (round := progress.live):
        return replace(seen, call=call or await _call(forge, board, policy, seen))
    pull = item if isinstance(item, PullRequest) else None
    if round.role in ("issue", "errand"):
        pull = await _own_pull(forge, round.branch, progress.delivered)
    seen = replace(seen, pull=pull, base=await forge.tip(round.base))
    if pull and seen.head:
        seen = replace(seen, tip=pull.head if pull.fork or not forge.hosted else await forge.tip(pull.branch))
        if progress.proof and progress.head and progress.head[0] == progress.proof.head == pull.head:
            age = (seen.now - progress.head[1]).total_seconds()
            seen = replace(seen, ci=await read_ci(board.app, forge, pull, progress.proof, age, policy))
    if round.role == "issue" and isinstance(item, Issue) and item.open and not progress.merged:
        seen = await _with_orders(forge, await _with_talk(forge, board, policy, seen))
        if progress.scope.own_words and not progress.begun:
            seen = replace(seen, after=await intake.unfinished(forge, progress.scope.own_words, item.number))
        text, known = Wording(title=item.title, body=item.body), (progress.scope.wording, progress.scope.posted)
        said = Wording(**board.app.redact.within(text.model_dump()))
        edited = round.by_writer and not any(wording and same(wording, said) for wording in known)
        if edited and await mentions.writers_text(forge, item, await forge.history(item)):
            seen = replace(seen, edit=text)
    return seen


async def _own_pull(forge: Forge, branch: str, delivered: records.Delivered | None) -> PullRequest | None:
    """By number where that is known, for any reader can open another from the same branch."""
    pull = await forge.pull_request(delivered.pull_request) if delivered else None
    return pull if pull and pull.state != "closed" else await forge.pull_request(branch)


def _handled(progress: Progress) -> set[str]:
    replied = {key.removeprefix("reply:") for key in progress.shown if key.startswith("reply:")}
    return replied | ({request.id for request in [*progress.asked, *progress.owed]} if progress.live else set())


async def _call(
    forge: Forge, board: Board, policy: Policy, seen: Observation
) -> records.Admitted | records.Endorsed | intake.Refusal | None:
    item, handled, found = seen.item, _handled(seen.progress), None
    if isinstance(item, Issue):
        found = await intake.of_issue(forge, item, seen.progress, policy)
        untold = isinstance(found, intake.Refusal) and found.key and found.key not in seen.progress.shown
        if isinstance(found, records.Admitted | records.Endorsed) or untold or not item.comments:
            return found
    elif await intake.belongs_to_issue(forge, item):
        return None
    comments = await forge.comments(item)
    requests = await mentions.in_comments(forge, item, comments, policy.bot, handled, board.horizon)
    if isinstance(item, PullRequest):
        requests += await mentions.standing(forge, item, comments, policy.bot, handled)
    return await intake.on_request(forge, item, requests, policy) if requests else found


async def _with_talk(forge: Forge, board: Board, policy: Policy, seen: Observation) -> Observation:
    progress, handled = seen.progress, _handled(seen.progress)
    comments = await forge.comments(seen.item) if isinstance(seen.item, Issue) and seen.item.comments else []
    requests = await mentions.in_comments(forge, seen.item, comments, policy.bot, handled, board.horizon)
    question = progress.key("question", progress.scope.passes)
    calls = {request.id for request in requests if not mentions.order_in(request, policy.bot)}
    asked = next((index for index, found in enumerate(comments) if found.key == question), None)
    since = [] if asked is None else [found for found in comments[asked:] if not found.key]
    replied_to = any(found.id in calls or not forge.hosted for found in since)
    objectors = set()
    if seen.pull and seen.head:
        comments = await forge.comments(seen.pull)
        requests += await mentions.in_comments(
            forge, seen.pull, comments, policy.bot, handled, board.horizon, objections=True
        )
        objectors = {found.author for found in comments if found.objects and await forge.can_write(found.author)}
    orders = {request: order for request in requests if (order := mentions.order_in(request, policy.bot))}
    requests = [request for request in requests if request not in orders]
    seen = replace(seen, order=next(iter(orders.values()), None))
    replied_to |= asked is None and bool(requests)
    return replace(seen, requests=tuple(requests), replied_to=replied_to, objectors=tuple(sorted(objectors)))


async def _with_orders(forge: Forge, seen: Observation) -> Observation:
    """Some forges let people who cannot push move labels. Anyone may stop the work, but only writers may start it."""
    progress, have = seen.progress, seen.labels
    holds = {labels.BLOCKED: progress.blocked, labels.WAITING: progress.scope.question}
    moved = {label for label, hold in holds.items() if hold and label not in have} | ((have & ORDERS) - progress.labels)
    if not moved:
        return seen
    latest = {event.what: event for event in await forge.history(seen.item) if event.kind.endswith("labelled")}
    for label in moved & latest.keys():
        if not await forge.can_write(latest[label].actor):
            have ^= {label}
    return replace(seen, labels=have)
