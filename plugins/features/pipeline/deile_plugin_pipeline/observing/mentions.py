"""Who calls on the pipeline in comments, assignments and requests for a review. Each call fires once."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime

from deile.api import Comment, Forge, Happening, PullRequest
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.state.place import Item, issue_behind
from deile_plugin_pipeline.state.records import Order, Request

TYPED = "<!-- typed by a person -->\n\n"
"""Opens a comment from `deile issue comment`, whose token may be that of the pipeline's own account."""

_NOT_SPOKEN = re.compile(r"^ *+(```|~~~).*?(?:^ *+\1|\Z)|<!--.*?(?:-->|\Z)|^ *+>[^\n]*+|`[^`\n]*+`", re.M | re.S)
# In English, "revise" asks for a change. In Portuguese it asks for a review.
_REVIEW = re.compile(
    r"(?:\W++|please|pls|por favor|(?:can|could|would) you)*+"
    r"(?:(?P<verb>(?:re-?)?review|revisar?|revise(?=\W*+(?:\Z|(?:o|es[st][ea]|is[st]o|por favor)\b)))\b|\Z)",
    re.I,
)
_NEARLY = re.compile(r"approved?\b|reject(?:ed)?\W*+$", re.I)
_ORDER = re.compile(r"(?:(approve|reject)\s++`?([0-9a-f]{7,64})\b`?[\s.,:]*+(.*)|(retry)\W*+)", re.I | re.S)


def _mention(bot: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w/`])@{re.escape(bot)}(?![\w/-]|\.\w)", re.IGNORECASE)


def names(text: str, bot: str) -> bool:
    """Quotes and code call nobody, or whoever repeats a mention would fire it again."""
    return bool(bot and _mention(bot).search(_NOT_SPOKEN.sub(" ", text)))


def _asks_for_review(text: str, bot: str) -> bool:
    """It does if it opens with that word, has it right after the mention, or is nothing but the mention."""
    parts = _mention(bot).split(text)
    after = (_REVIEW.match(part) for part in parts[1:])
    return bool(_REVIEW.match("".join(parts))) or any(found and found["verb"] for found in after)


def order_in(request: Request, bot: str) -> Order | None:
    """The mention, and then `approve COMMIT`, `reject COMMIT REASON` or `retry`. A yes with more words is no yes."""
    call = _mention(bot).match(text := request.text.strip())
    if not (found := _ORDER.fullmatch(rest := text[call.end() :].lstrip(" ,:") if call else "")):
        return Order(request=request, verb="unclear", commit="", reason="") if _NEARLY.match(rest) else None
    verb, reason = (found[1] or found[4]).lower(), (found[3] or "").strip()
    verb = "unclear" if verb == "approve" and reason else verb
    return Order(request=request, verb=verb, commit=(found[2] or "").lower(), reason=reason)


async def by_writer(forge: Forge, comment: Comment, bot: str) -> bool:
    machine = comment.robot or (forge.hosted and comment.author.lower() == bot)
    return not (comment.key or (machine and not comment.body.startswith(TYPED))) and await forge.can_write(
        comment.author
    )


async def writers_text(forge: Forge, item: Item, history: Sequence[Happening]) -> bool:
    """Whether a writer wrote it and edited it last. Some forges let people who cannot push edit what others wrote."""
    if not await forge.can_write(item.author):
        return False
    edits = [event for event in history if event.kind == "edited" and event.actor]
    return not edits or await forge.can_write(edits[-1].actor)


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
            reviews = pull and not comment.objects and _asks_for_review(text, bot)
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
    """Calls that stay in place. Of an assignment, a request for a review or a label, it is the event that counts."""
    wanted = {("labelled", labels.REVIEW_PENDING)} if labels.REVIEW_PENDING in pull.labels else set()
    named = names(pull.body, bot) and labels.CALLED not in pull.labels and not issue_behind(pull)
    if bot in map(str.lower, pull.assignees):
        wanted |= {("assigned", bot), ("review_requested", bot)}
    if not (wanted or named) or pull.draft or pull.state != "open":
        return []
    history, replied = await forge.history(pull), {comment.key for comment in comments}
    marked = [event.at for event in history if (event.kind, event.what) == ("labelled", labels.CALLED)]
    latest = {event.kind: event for event in history if (event.kind, event.what.lower()) in wanted}
    found, name = [], f"{pull.number}-text"
    if named and name not in handled and f"reply:{name}" not in replied and await writers_text(forge, pull, history):
        asked = Request(id=name, author=pull.author, text=pull.body, pull=pull.number)
        found.append(asked.model_copy(update={"wish": "review"}) if _asks_for_review(pull.body, bot) else asked)
    for kind, event in latest.items():
        name = f"{pull.number}-{kind}-{event.at.timestamp():.0f}"
        fresh = name not in handled and f"reply:{name}" not in replied and not (marked and event.at < marked[-1])
        own = kind == "labelled" and issue_behind(pull) and event.actor == pull.author  # Left from a closed issue.
        if fresh and not own and await forge.can_write(event.actor):
            found.append(
                Request(id=name, author=event.actor, pull=pull.number, wish="both" if kind == "assigned" else "review")
            )
    return found
