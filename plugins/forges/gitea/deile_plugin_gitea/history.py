"""Who did what to an item. The API's timeline has everything but edits of the body.

The web pages of a public repository date those. Elsewhere there is only the item's update time, which any comment
moves too. So each text that is seen is noted with that time: it is known to have stood at a label of that second.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from urllib.parse import unquote

from deile.api import App, DeileError, Happening, Issue, PullRequest
from deile_plugin_gitea import wire
from deile_plugin_gitea.client import Client

_WHEN = re.compile(r'<relative-time [^<>]*\bdatetime="(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:Z|[+-]\d\d:\d\d))"')
# The name beside the picture may be a full name, which its owner chooses freely.
_WHO = re.compile(r'<img [^<>]*\bsrc="[^"]*/user/avatar/([^/"]+)/\d+"')
_KEEPS_EVERY_EDIT = re.compile(r"1\.(2[5-9]|[3-9]\d)\.")


class _Server(wire.Reply):
    version: str = ""


class _Revision(wire.Reply):
    value: int
    name: str


class History:
    def __init__(self, app: App, client: Client, key: str) -> None:
        self._app, self._client, self._key = app, client, key
        self._version: str | None = None

    async def note(self, items: Sequence[Issue | PullRequest]) -> None:
        live = [item for item in items if (item.open if isinstance(item, Issue) else item.state == "open")]
        if live:
            await self._app.store.query(
                "INSERT OR IGNORE INTO gitea_sightings (repo, number, updated, digest) SELECT ?,"
                " json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')"
                " FROM json_each(?)",
                self._key,
                json.dumps([(item.number, int(item.updated.timestamp()), _digest(item)) for item in live]),
            )
        if ended := {item.number for item in items} - {item.number for item in live}:
            await self._app.store.query(
                "DELETE FROM gitea_sightings WHERE repo = ? AND number IN (SELECT value FROM json_each(?))",
                self._key,
                json.dumps(list(ended)),
            )

    async def of(self, asked: Issue | PullRequest, now: Issue, created: datetime, account: str) -> list[Happening]:
        # Without a page it comes whole. Its pages are filtered after they are cut, so none tells that it is the last.
        response = await self._client.request("GET", f"issues/{now.number}/timeline")
        events = [] if response.content.strip() == b"null" else response.parse(list[wire.Event])
        found = [happening for event in events if (happening := _happening(event))]
        if (edits := await self._dated_edits(now.number, created)) is None:
            await self.note([now])
            since = await self._standing_since(now, found, account) if _digest(asked) == _digest(now) else None
            latest = max([now.updated, *(happening.at for happening in found)])
            edits = [Happening("edited", "", since - timedelta(seconds=1) if since else latest)]
        return sorted(found + edits, key=lambda happening: (happening.at, happening.kind == "edited"))

    async def _dated_edits(self, number: int, created: datetime) -> list[Happening] | None:
        """None where they cannot be read, or an edit might be missing from them."""
        if not (page := await self._client.public(f"issues/{number}/content-history/list", "application/json")):
            return None
        self._version = self._version or (await self._client.get(_Server, f"{self._client.root}/version")).version
        try:
            revisions = page.parse(dict[str, list[_Revision] | None])["results"] or []
        except (DeileError, KeyError):
            return None
        edits = []
        for revision in sorted(revisions, key=lambda revision: revision.value):
            if not (when := _WHEN.search(revision.name)):
                return None
            who = _WHO.match(revision.name)
            edits.append(Happening("edited", unquote(who[1]) if who else "", datetime.fromisoformat(when[1])))
        if len(edits) > 1 and edits[0].at == created:
            del edits[0]  # The text that it was opened with.
        return edits if _KEEPS_EVERY_EDIT.match(self._version) else None

    async def _standing_since(self, now: Issue, happenings: list[Happening], account: str) -> datetime | None:
        """The time of a label from which on this text was seen under each one that another account added."""
        rows = await self._app.store.query(
            "SELECT updated, digest FROM gitea_sightings WHERE repo = ? AND number = ? ORDER BY updated, id",
            self._key,
            now.number,
        )
        # A text that is seen to replace another may have come later in the label's own second.
        seen = {
            row["updated"]
            for before, row in zip([*rows[:1], *rows], rows, strict=False)
            if before["digest"] == row["digest"] == _digest(now)
        }
        since = None
        for happening in happenings:
            if happening.kind != "labelled":
                continue
            if int(happening.at.timestamp()) in seen:
                since = since or happening.at
            elif happening.actor.lower() != account.lower():
                since = None
        return since


def _happening(event: wire.Event) -> Happening | None:
    actor, at = event.author, event.created_at
    match event.type:
        case "label" if event.label:
            return Happening("labelled" if event.body == "1" else "unlabelled", actor, at, event.label.name.lower())
        case "assignees" if not event.removed_assignee:
            return Happening("assigned", actor, at, event.assignee.name)
        case "review_request" if event.assignee.name and not event.removed_assignee:
            return Happening("review_requested", actor, at, event.assignee.name)
        case "change_title":
            return Happening("edited", actor, at)
    return None


def _digest(item: Issue | PullRequest) -> str:
    return hashlib.sha256(json.dumps([item.title, item.body]).encode()).hexdigest()
