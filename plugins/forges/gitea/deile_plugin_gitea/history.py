"""An item's timeline. Gitea's API reports everything except edits of the body.

For a public repository, the web pages give the times of those edits. For a private one there is only the item's update
time, which any comment changes too. So DEILE stores a hash of each version that it sees, with its update time. If that
time is the second in which a label was added, the label is known to have been added to that version.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from urllib.parse import unquote

from deile.api import DeileError, Issue, PullRequest, TimelineEvent
from deile.internal import Store
from deile_plugin_gitea import wire
from deile_plugin_gitea.client import Client

_EDIT_TIME = re.compile(r'<relative-time [^<>]*\bdatetime="(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:Z|[+-]\d\d:\d\d))"')
# The login is taken from the avatar's URL. The name beside it may be a display name, which anyone can choose.
_EDITOR = re.compile(r'<img [^<>]*\bsrc="[^"]*/user/avatar/([^/"]+)/\d+"')
_VERSIONS_WITH_FULL_HISTORY = re.compile(r"1\.(2[5-9]|[3-9]\d)\.")


class _Server(wire.Reply):
    version: str = ""


class _Revision(wire.Reply):
    value: int
    name: str


class History:
    def __init__(self, store: Store, client: Client, repo_key: str) -> None:
        self._store = store
        self._client = client
        self._key = repo_key
        self._version: str | None = None

    async def record_versions(self, items: Sequence[Issue | PullRequest]) -> None:
        """Store the current version of each open item, and delete the versions of closed ones."""
        open_items = [item for item in items if (item.open if isinstance(item, Issue) else item.state == "open")]
        if open_items:
            await self._store.query(
                "INSERT OR IGNORE INTO gitea_sightings (repo, number, updated, digest) SELECT ?,"
                " json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')"
                " FROM json_each(?)",
                self._key,
                json.dumps([(item.number, int(item.updated.timestamp()), _text_hash(item)) for item in open_items]),
            )
        if closed := {item.number for item in items} - {item.number for item in open_items}:
            await self._store.query(
                "DELETE FROM gitea_sightings WHERE repo = ? AND number IN (SELECT value FROM json_each(?))",
                self._key,
                json.dumps(list(closed)),
            )

    async def timeline(
        self, as_read: Issue | PullRequest, current: Issue, created: datetime, account: str
    ) -> list[TimelineEvent]:
        """The item's events, oldest first.

        `as_read` is the item as the caller has it, and `current` is a fresh copy. `account` is DEILE's login.
        """
        # No page is requested, so the whole timeline comes. Gitea filters after paging, which hides the last page.
        response = await self._client.request("GET", f"issues/{current.number}/timeline")
        rows = [] if response.content.strip() == b"null" else response.parse(list[wire.Event])
        events = [event for event in map(_to_timeline_event, rows) if event]
        edits = await self._edits_from_web_page(current.number, created)
        if edits is None:
            edits = [TimelineEvent("edited", "", await self._latest_possible_edit(as_read, current, events, account))]
        return sorted(events + edits, key=lambda event: (event.at, event.kind == "edited"))

    async def _latest_possible_edit(
        self, as_read: Issue | PullRequest, current: Issue, events: list[TimelineEvent], account: str
    ) -> datetime:
        """The latest time at which the text may have been edited, for when Gitea does not list the edits."""
        await self.record_versions([current])
        if _text_hash(as_read) == _text_hash(current):
            unchanged_since = await self._unchanged_since(current, events, account)
            if unchanged_since:
                return unchanged_since - timedelta(seconds=1)
        return max([current.updated, *(event.at for event in events)])

    async def _edits_from_web_page(self, number: int, created: datetime) -> list[TimelineEvent] | None:
        """The edits of the body, from a public web page. None if they cannot be read, or some might be missing."""
        page = await self._client.get_web_page(f"issues/{number}/content-history/list", "application/json")
        if not page:
            return None
        self._version = self._version or (await self._client.get(_Server, f"{self._client.root}/version")).version
        try:
            revisions = page.parse(dict[str, list[_Revision] | None])["results"] or []
        except (DeileError, KeyError):
            return None
        edits = []
        for revision in sorted(revisions, key=lambda revision: revision.value):
            time = _EDIT_TIME.search(revision.name)
            if not time:
                return None
            editor = _EDITOR.match(revision.name)
            edits.append(TimelineEvent("edited", unquote(editor[1]) if editor else "", datetime.fromisoformat(time[1])))
        if len(edits) > 1 and edits[0].at == created:
            del edits[0]  # The original text, which is not an edit.
        return edits if _VERSIONS_WITH_FULL_HISTORY.match(self._version) else None

    async def _unchanged_since(self, current: Issue, events: list[TimelineEvent], account: str) -> datetime | None:
        """The time of the earliest label that is known to have been added to the current text, or None.

        Every later label from an account other than DEILE's must be known to have been added to that text too.
        """
        rows = await self._store.query(
            "SELECT updated, digest FROM gitea_sightings WHERE repo = ? AND number = ? ORDER BY updated, id",
            self._key,
            current.number,
        )
        # A version that replaced another is not counted: the edit may have followed the label within the same second.
        confirmed_times = {
            row["updated"]
            for previous, row in zip([*rows[:1], *rows], rows, strict=False)
            if previous["digest"] == row["digest"] == _text_hash(current)
        }
        since = None
        for event in events:
            if event.kind != "labelled":
                continue
            if int(event.at.timestamp()) in confirmed_times:
                since = since or event.at
            elif event.actor.lower() != account.lower():
                since = None
        return since


def _to_timeline_event(event: wire.Event) -> TimelineEvent | None:
    actor = event.author
    at = event.created_at
    match event.type:
        case "label" if event.label:
            return TimelineEvent("labelled" if event.body == "1" else "unlabelled", actor, at, event.label.name.lower())
        case "assignees" if not event.removed_assignee:
            return TimelineEvent("assigned", actor, at, event.assignee.name)
        case "review_request" if event.assignee.name and not event.removed_assignee:
            return TimelineEvent("review_requested", actor, at, event.assignee.name)
        case "change_title":
            return TimelineEvent("edited", actor, at)
    return None


def _text_hash(item: Issue | PullRequest) -> str:
    return hashlib.sha256(json.dumps([item.title, item.body]).encode()).hexdigest()
