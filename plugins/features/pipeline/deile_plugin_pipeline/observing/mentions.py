"""Who calls on the pipeline in comments, assignments and requests for a review. Each call fires once."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime

from deile.api import Comment, Forge, PullRequest
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.state.place import Item
from deile_plugin_pipeline.state.records import Request

TYPED = "<!-- typed by a person -->\n\n"
"""Opens a comment from `deile issue comment`, whose token may be that of the pipeline's own account."""

_NOT_SPOKEN = re.compile(r"^ *+(```|~~~).*?(?:^ *+\1|\Z)|<!--.*?(?:-->|\Z)|^ *+>[^\n]*+|`[^`\n]*+`", re.M | re.S)
_REVIEW = re.compile(
    r"(?:\W++|please|pls|por favor|(?:can|could|would) you)*+(?:(?:re-?)?review\b|revis[ae]r?\b|\Z)", re.I
)


def _mention(bot: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w/`])@{re.escape(bot)}(?![\w/-]|\.\w)", re.IGNORECASE)


def names(text: str, bot: str) -> bool:
    """Quotes and code call nobody, or whoever repeats a mention would fire it again."""
    return bool(bot and _mention(bot).search(_NOT_SPOKEN.sub(" ", text)))


async def by_writer(forge: Forge, comment: Comment, bot: str) -> bool:
    machine = comment.robot or (forge.hosted and comment.author.lower() == bot)
    return not (comment.key or (machine and not comment.body.startswith(TYPED))) and await forge.can_write(
        comment.author
    )


async def in_comments(
    forge: Forge,
    on: Item,
    comments: Sequence[Comment],
    bot: str,
    handled: Collection[str],
    horizon: datetime,
    *,
    objections: bool = False,
) -> list[Request]:
    """Those that have no reply yet, in the ledger or on the forge."""
    replied, pull = {comment.key for comment in comments}, on.number if isinstance(on, PullRequest) else None
    found = []
    for comment in comments:
        name = f"{pull}-{comment.id}" if pull else comment.id
        fresh = comment.at >= horizon and name not in handled and f"reply:{name}" not in replied
        calls = names(comment.body, bot) or (objections and comment.objects)
        if fresh and calls and await by_writer(forge, comment, bot):
            text = comment.body.removeprefix(TYPED)
            reviews = pull and not comment.objects and _REVIEW.match(_mention(bot).sub("", text))
            text = f"On {comment.place}: {text}" if comment.place else text
            found.append(
                Request(
                    id=name,
                    author=comment.author,
                    text=text or "Changes are requested: see the remarks.",
                    pull=pull,
                    thread=comment.thread,
                    wish="review" if reviews else "work",
                )
            )
    return found


async def standing(
    forge: Forge, pull: PullRequest, comments: Sequence[Comment], bot: str, handled: Collection[str]
) -> list[Request]:
    """An assignment, a request for a review or a label stays in place, so it is the event behind it that counts."""
    wanted = {("labelled", labels.REVIEW_PENDING)} if labels.REVIEW_PENDING in pull.labels else set()
    if bot in map(str.lower, pull.assignees):
        wanted |= {("assigned", bot), ("review_requested", bot)}
    if not wanted or pull.draft or pull.state != "open":
        return []
    history, replied = await forge.history(pull), {comment.key for comment in comments}
    marked = [event.at for event in history if (event.kind, event.what) == ("labelled", labels.CALLED)]
    latest = {event.kind: event for event in history if (event.kind, event.what.lower()) in wanted}
    found = []
    for kind, event in latest.items():
        name = f"{pull.number}-{kind}-{event.at.timestamp():.0f}"
        fresh = name not in handled and f"reply:{name}" not in replied and not (marked and event.at < marked[-1])
        if fresh and await forge.can_write(event.actor):
            found.append(
                Request(id=name, author=event.actor, pull=pull.number, wish="both" if kind == "assigned" else "review")
            )
    return found
