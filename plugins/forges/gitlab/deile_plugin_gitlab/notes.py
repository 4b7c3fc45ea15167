"""What system notes tell: GitLab has no other record of edits, assignments and reviews."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal

from deile.api import Comment, Happening
from deile_plugin_gitlab import wire
from deile_plugin_gitlab.client import Client

# An edit that ticks a box is noted as the tick alone, whatever else it changed.
_EDIT = re.compile(r"(<p>)?(changed (the )?(title|description)|marked the (task|checklist item))", re.IGNORECASE)
_NAMES = r"((?:@[\w.-]+(?:,? and |, )?)+)"
_ASKED: dict[Literal["assigned", "review_requested"], str] = {
    "assigned": "assigned to ",
    "review_requested": "requested review from ",
}
_SAME_REQUEST = timedelta(seconds=2)


async def history(client: Client, path: str, updated: datetime | None) -> list[Happening]:
    """With `updated`, a last change that nothing on record explains counts as an edit."""
    labels = await client.every(wire.LabelEvent, f"{path}/resource_label_events")
    notes = [note for thread in await client.every(wire.Discussion, f"{path}/discussions") for note in thread.notes]
    told = [*_labellings(labels), *(happening for note in notes if note.system for happening in _happenings(note))]
    recorded = [event.created_at for event in labels] + [note.touched for note in notes]
    if updated and recorded and updated > max(recorded) + _SAME_REQUEST:
        for kind in ("state", "milestone"):
            recorded += [event.created_at for event in await client.every(wire.Event, f"{path}/resource_{kind}_events")]
        if updated > max(recorded) + _SAME_REQUEST:
            told.append(Happening("edited", "", updated))
    # Whoever labels an issue in the second of an edit has not read that edit.
    told.sort(key=lambda found: (found.at.replace(microsecond=0), found.kind == "edited", found.at))
    return [replace(found, at=found.at.replace(microsecond=0)) for found in told]


def objections(notes: Sequence[wire.Note], reviewers: Sequence[wire.Reviewer]) -> list[Comment]:
    """A reviewer's state forgets an objection when a new review is requested, and the notes do not."""
    standing: dict[str, Comment] = {}
    for note in sorted((note for note in notes if note.system), key=lambda note: note.id):
        body = note.body or ""
        if body.startswith("requested changes"):
            standing[note.author.username] = _objection(str(note.id), note.author, note.created_at)
        elif body.startswith("approved this merge request"):
            standing.pop(note.author.username, None)
        elif body.startswith(("removed review request for ", _ASKED["review_requested"])):
            for login in _named(body.partition("removed review request for ")[2]):
                standing.pop(login, None)
    for reviewer in reviewers:
        user = reviewer.user
        if reviewer.state == "requested_changes":
            standing.setdefault(user.username, _objection(f"reviewer-{user.id}", user, reviewer.created_at))
        elif reviewer.state == "approved":
            standing.pop(user.username, None)
    return list(standing.values())


def _objection(name: str, user: wire.User, at: datetime) -> Comment:
    return Comment(name, user.username, "Requested changes.", at, objects=True, robot=user.robot)


def _labellings(events: Sequence[wire.LabelEvent]) -> Iterator[Happening]:
    for event in events:
        if event.label:
            who, at, name, added = event.user, event.created_at, event.label.name.lower(), event.action == "add"
            yield Happening("labelled" if added else "unlabelled", who.username, at, name, robot=who.robot)


def _happenings(note: wire.Note) -> Iterator[Happening]:
    body, actor = note.body or "", note.author.username
    if _EDIT.match(body):
        yield Happening("edited", actor, note.touched)  # Should a later edit be folded into this note, it counts.
    for kind, opening in _ASKED.items():
        if body.startswith(opening):
            for login in _named(body[len(opening) :]):
                yield Happening(kind, actor, note.created_at, login, robot=note.author.robot)


def _named(text: str) -> list[str]:
    """The logins that open a text such as `@a, @b, and @c and unassigned @d`."""
    names = re.match(_NAMES, text)
    return re.findall(r"@([\w.-]+)", names[1]) if names else []
