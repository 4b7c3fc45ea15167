"""Reads edits, assignments and reviews from system notes, which are GitLab's only record of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal

from deile.api import Comment, TimelineEvent
from deile_plugin_gitlab import wire
from deile_plugin_gitlab.client import Client

# An edit that ticks a checkbox is recorded only as that tick, whatever else it changed.
_EDIT = re.compile(r"(<p>)?(changed (the )?(title|description)|marked the (task|checklist item))", re.IGNORECASE)
_APPROVED = "approved this merge request"
# Such as `@a, @b, and @c`.
_LOGIN_LIST = r"((?:@[\w.-]+(?:,? and |, )?)+)"
_REQUEST_PREFIXES: dict[Literal["assigned", "review_requested"], str] = {
    "assigned": "assigned to ",
    "review_requested": "requested review from ",
}
_TIMESTAMP_TOLERANCE = timedelta(seconds=2)  # One action can give an item and its event different times.
_SUMMARY_DELAY = timedelta(seconds=10)  # The longest time between a review's summary and its verdict.


async def history(client: Client, path: str, updated: datetime | None) -> list[TimelineEvent]:
    """An item's timeline: its label changes, edits, assignments and review requests, oldest first.

    Pass `updated`, the time of the item's last change, to catch an edit that left no note. If that time is later than
    every recorded event, the timeline gets an edit by an unknown person at that time.
    """
    labels = await client.get_all(wire.LabelEvent, f"{path}/resource_label_events")
    notes = [note for thread in await client.get_all(wire.Discussion, f"{path}/discussions") for note in thread.notes]
    timeline = [*_label_events(labels), *(event for note in notes if note.system for event in _note_events(note))]
    known_times = [event.created_at for event in labels] + [note.last_changed for note in notes]
    if updated and known_times and updated > max(known_times) + _TIMESTAMP_TOLERANCE:
        for kind in ("state", "milestone"):
            known_times += [
                event.created_at for event in await client.get_all(wire.Event, f"{path}/resource_{kind}_events")
            ]
        if updated > max(known_times) + _TIMESTAMP_TOLERANCE:
            timeline.append(TimelineEvent("edited", "", updated))
    # An edit in the same second as a label is sorted after it: whoever added the label cannot have read the edit.
    timeline.sort(key=lambda event: (event.at.replace(microsecond=0), event.kind == "edited", event.at))
    return [replace(event, at=event.at.replace(microsecond=0)) for event in timeline]


def change_requests(notes: Sequence[wire.Note], reviewers: Sequence[wire.Reviewer]) -> list[Comment]:
    """The requests for changes that still apply.

    Notes are read as well as reviewers, because asking for a new review resets a reviewer's state.
    """
    open_requests: dict[str, Comment] = {}
    for note in sorted((note for note in notes if note.system), key=lambda note: note.id):
        body = note.body or ""
        if body.startswith("requested changes"):
            open_requests[note.author.username] = _change_request(str(note.id), note.author, note.created_at)
        elif body.startswith(_APPROVED):
            open_requests.pop(note.author.username, None)
        elif body.startswith(("removed review request for ", _REQUEST_PREFIXES["review_requested"])):
            # One note can do both: "requested review from @a and removed review request for @b".
            # Only the removed reviewers lose their request for changes.
            for login in _leading_logins(body.partition("removed review request for ")[2]):
                open_requests.pop(login, None)
    for reviewer in reviewers:
        user = reviewer.user
        if reviewer.state == "requested_changes":
            open_requests.setdefault(user.username, _change_request(f"reviewer-{user.id}", user, reviewer.created_at))
        elif reviewer.state == "approved":
            open_requests.pop(user.username, None)
    return list(open_requests.values())


def with_change_requests(comments: Sequence[Comment], requests: Sequence[Comment]) -> list[Comment]:
    """The comments and the requests for changes. A review's summary and its request become one comment.

    GitLab posts the summary as an ordinary note just before the request, and does not link the two.
    """
    combined = {comment.id: comment for comment in comments}
    for request in requests:
        summaries = [comment for comment in comments if _may_be_summary(comment, request)]
        review = max(summaries, key=lambda comment: int(comment.id), default=request)
        combined[review.id] = replace(review, requests_changes=True)
    return list(combined.values())


def _may_be_summary(comment: Comment, request: Comment) -> bool:
    is_plain = not (comment.key or comment.location)
    return is_plain and comment.author == request.author and request.at - _SUMMARY_DELAY <= comment.at <= request.at


def mention_an_approval(notes: Sequence[wire.Note]) -> bool:
    return any(note.system and (note.body or "").startswith(_APPROVED) for note in notes)


def _change_request(comment_id: str, user: wire.User, at: datetime) -> Comment:
    return Comment(comment_id, user.username, "Requested changes.", at, requests_changes=True, by_bot=user.is_bot)


def _label_events(events: Sequence[wire.LabelEvent]) -> Iterator[TimelineEvent]:
    for event in events:
        if event.label:
            kind: Literal["labelled", "unlabelled"] = "labelled" if event.action == "add" else "unlabelled"
            yield TimelineEvent(
                kind, event.user.username, event.created_at, event.label.name.lower(), by_bot=event.user.is_bot
            )


def _note_events(note: wire.Note) -> Iterator[TimelineEvent]:
    body = note.body or ""
    actor = note.author.username
    if _EDIT.match(body):
        yield TimelineEvent("edited", actor, note.last_changed)  # GitLab can merge a later edit into an existing note.
    for kind, prefix in _REQUEST_PREFIXES.items():
        if body.startswith(prefix):
            for login in _leading_logins(body[len(prefix) :]):
                yield TimelineEvent(kind, actor, note.created_at, login, by_bot=note.author.is_bot)


def _leading_logins(text: str) -> list[str]:
    """The logins at the start of a text. For `@a, @b, and @c and unassigned @d`, they are a, b and c."""
    names = re.match(_LOGIN_LIST, text)
    return re.findall(r"@([\w.-]+)", names[1]) if names else []
