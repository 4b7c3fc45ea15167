"""Whether an item at rest starts a round of work, and on whose word."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from deile.api import Forge, Happening, Issue, NotFound, PullRequest
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.markdown import visible
from deile_plugin_pipeline.observing import mentions
from deile_plugin_pipeline.policy import Policy
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.place import Item, Place, issue_behind
from deile_plugin_pipeline.state.progress import Progress
from deile_plugin_pipeline.state.records import Request, Wording

_AFTER = re.compile(r"^\W*+(?:depends on|blocked by)\b([^\n]*+)", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Refusal:
    text: str
    key: str | None = None
    """Under which it is posted, if anyone who may give orders is waiting for it."""


def calls(issue: Issue, bot: str) -> bool:
    """Whether it is assigned to the pipeline or names it, and that has not been acted on."""
    if issue.labels & {labels.CALLED, *labels.STATES}:
        return False
    return bot in map(str.lower, issue.assignees) or (not issue.key and mentions.names(issue.body, bot))


async def admission(
    forge: Forge, issue: Issue, progress: Progress, policy: Policy, wording: Wording | None = None
) -> records.Admitted:
    """A round that takes the issue through every stage, on its text as it stands unless another is given."""
    vouched, by_writer = bool(wording), await forge.can_write(issue.author)
    wording = wording or Wording(title=issue.title, body=issue.body)
    if vouched or not by_writer:  # Nobody vouches for what they could not see.
        wording = Wording(title=visible(wording.title), body=visible(wording.body))
    return records.Admitted(
        base=await forge.default_branch(),
        branch=await _unspent_branch(forge, issue, progress, policy),
        wording=wording,
        by_writer=by_writer and not vouched,
        type=labels.stated_kind(issue.labels, wording.title),
        bred=bool(issue.key) or labels.FROM_MONITOR in issue.labels,
        passes=labels.counter(issue.labels, labels.PASSES),
        releases=labels.counter(issue.labels, labels.ATTEMPTS),
    )


async def _unspent_branch(forge: Forge, issue: Issue, progress: Progress, policy: Policy) -> str:
    """One that no finished round has merged, be that round another store's. Any other merge is this round's work."""
    ends = sum((event.kind, event.what) == ("labelled", labels.DONE) for event in await forge.history(issue))
    for earlier in itertools.count(progress.merges):
        branch = Place.of(issue).branch(policy.identity, f"-{earlier + 1}" if earlier else "")
        if earlier >= ends or not (pull := await forge.pull_request(branch)) or pull.state != "merged":
            break
    return branch


async def of_issue(
    forge: Forge, issue: Issue, progress: Progress, policy: Policy
) -> records.Admitted | records.Endorsed | Refusal | None:
    called = calls(issue, policy.bot)
    if not issue.open or not (called or labels.wanted(issue.labels)):
        return None
    history = await forge.history(issue)
    offers = [
        index
        for index, event in enumerate(history)
        if (event.kind == "labelled" and event.what in labels.TYPES | labels.ACTIVE)
        or (event.kind == "assigned" and event.what.lower() == policy.bot)
    ]
    standing = [index for index in offers if not _withdrawn(issue, history[index:], policy.bot)]
    if await mentions.writers_text(forge, issue, history):
        named = called and mentions.names(issue.body, policy.bot)
        if named or not offers or any([await forge.can_write(history[index].actor) for index in standing]):
            return await admission(forge, issue, progress, policy)
    else:
        for index in reversed(standing):
            if await _vouches(forge, event := history[index], policy.bot):
                if progress.endorsed and progress.endorsed.at == event.at:
                    return await admission(forge, issue, progress, policy, progress.endorsed.wording)
                if any(later.kind == "edited" for later in history[index:]):
                    return Refusal(
                        f"This issue may have been edited after {event.actor} passed it on, so it was not taken up."
                        f" Read it as it stands, then add the label `{labels.NEW}` afresh.",
                        f"edited:{event.at.timestamp():.0f}",
                    )
                return records.Endorsed(at=event.at, wording=Wording(title=issue.title, body=issue.body))
    return Refusal(f"Nobody with write access has asked for it. One of them can add the label `{labels.NEW}`.")


def _withdrawn(issue: Issue, since: Sequence[Happening], bot: str) -> bool:
    """Whether the first of these was taken back. The pipeline's own moves from state to state take nothing back."""
    offer = since[0]
    if offer.kind == "assigned":
        return bot not in map(str.lower, issue.assignees)
    return any((later.kind, later.what) == ("unlabelled", offer.what) and later.actor.lower() != bot for later in since)


async def _vouches(forge: Forge, offer: Happening, bot: str) -> bool:
    """It takes a person who has read the text. The states that the pipeline moves through vouch for nothing."""
    fitting = offer.what.lower() in labels.TYPES | {labels.NEW, labels.READY, bot}
    return fitting and not offer.robot and offer.actor.lower() != bot and await forge.can_write(offer.actor)


async def on_request(forge: Forge, item: Item, requests: Sequence[Request], policy: Policy) -> records.Admitted:
    """A round that deals with requests, on an item that is not going through the stages."""
    by_writer, default = (
        await mentions.writers_text(forge, item, await forge.history(item)),
        await forge.default_branch(),
    )
    role: Literal["errand", "fix", "review"] = "errand"
    base, branch = default, Place.of(item).branch(policy.identity, f"-for-{requests[0].id}")
    if isinstance(item, PullRequest) and item.state == "open":
        # A push to the default branch would be a merge without a proof.
        hands_off = item.fork or item.branch == default or all(request.wish == "review" for request in requests)
        role, base, branch = "review" if hands_off else "fix", item.base, item.branch
    wording = Wording(title=item.title, body=item.body) if by_writer else None
    return records.Admitted(
        base=base, branch=branch, role=role, wording=wording, by_writer=by_writer, requests=tuple(requests)
    )


async def belongs_to_issue(forge: Forge, pull: PullRequest) -> bool:
    """What is said on the open pull request of an issue in progress is dealt with as part of that issue."""
    place = issue_behind(pull) if pull.state == "open" else None
    issue = await _if_any(forge, place.number) if place else None
    return bool(issue and issue.open and issue.labels & labels.ACTIVE)


async def unfinished(forge: Forge, wording: Wording, own: int) -> tuple[int, ...]:
    """The issues that a text waits for, in lines such as `Depends on #4, #5`."""
    numbers = {
        int(number) for line in _AFTER.findall(wording.body) for number in re.findall(r"(?<!\w)#(\d{1,15})\b", line)
    }
    issues = [await _if_any(forge, number) for number in sorted(numbers - {own})[:20]]
    return tuple(issue.number for issue in issues if issue and issue.open and labels.DONE not in issue.labels)


async def _if_any(forge: Forge, number: int) -> Issue | None:
    try:
        return await forge.issue(number)
    except NotFound:
        return None
