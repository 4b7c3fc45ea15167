"""Issues and merge requests of a project on GitLab."""

import base64
import hashlib
import hmac
import json
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Literal, Self

from deile.api import (
    Address,
    App,
    CiCheck,
    Comment,
    Happening,
    HostedForge,
    HttpResponse,
    Issue,
    Label,
    NotFound,
    PullRequest,
    UsageError,
)
from deile_plugin_gitlab import API_VERSION, TOKENS, ci, merging, notes, wire
from deile_plugin_gitlab.client import HOW, PAGE, Client

Item = Issue | PullRequest
Pages = AsyncIterator[tuple[HttpResponse, Sequence[Item]]]

_THROTTLE_S = 60
_REPLAY_S = 300
_STATES: dict[str, Literal["open", "merged"]] = {"opened": "open", "locked": "open", "merged": "merged"}


class GitLabForge(HostedForge):
    templates = ".gitlab/issue_templates"
    http: Client
    _user: wire.User
    _spellings: dict[str, str] | None = None

    @classmethod
    async def connect(cls, app: App, address: Address | None) -> Self:
        assert address
        client = Client(
            address.site, app.settings[API_VERSION], cls.token(app, address, TOKENS, HOW), **cls.timing(app)
        )
        forge = cls(app, address, client)
        if not (user := await client.maybe(wire.User, "user")) or not user.username:
            raise UsageError(f"{client.base} is not GitLab's API. Check DEILE_GITLAB_HOST and {API_VERSION.key}.")
        await client.find(address.path)
        forge._user, forge.account = user, user.username
        forge.address = replace(address, path=client.project.path_with_namespace)  # Git may follow no redirect.
        return forge

    async def git_login(self) -> tuple[str, str]:
        return "oauth2", self.http.token

    async def default_branch(self) -> str:
        if branch := self.http.project.default_branch:
            return branch
        raise UsageError(f"{self.address.path} has no branch that {self.account} can see. Push one, or raise its role.")

    async def tip(self, branch: str) -> str | None:
        return await self.http.tip(branch)

    async def has_write_access(self, login: str) -> bool:
        user = await self.http.user(login)
        member = await self.http.maybe(wire.Member, self.http.at(f"members/all/{user.id}")) if user else None
        return member is not None and member.writes

    async def changes(self, cursor: str | None) -> tuple[Sequence[Item], str]:
        """For a minute after an item's update time has moved, notes and labels may leave it where it is.

        Such a change need not show in a list at all. So all that is recent is given again when the project's activity
        has a new entry, as it does for a comment or a push; and once a minute, for what makes no entry.
        """
        known, latest, swept, swept_at = json.loads(cursor) if cursor else (None, None, None, 0)
        activity = await self.http.request("GET", self.http.at("events"), query={"per_page": 5}, expect=[403, 404])
        pulse, now = hashlib.sha256(activity.content).hexdigest(), time.time()
        sweep = abs(now - swept_at) >= _THROTTLE_S
        items, latest = await self.recent(
            swept if sweep else latest,
            _THROTTLE_S + 10,
            lambda since: [self._changed("issues", since), self._changed("merge_requests", since)],
            newest_first=pulse == known and not sweep,
        )
        return items, json.dumps([pulse, latest, *((latest, now) if sweep else (swept, swept_at))])

    async def _changed(self, kind: str, since: datetime | None) -> Pages:
        query = {"state": "all" if since else "opened", "order_by": "updated_at", "sort": "desc"}
        async for page in self.http.pages(self.http.at(kind), {**query, "per_page": PAGE}):
            items: Sequence[Item]
            if kind == "issues":
                items = [self._issue(found) for found in page.parse(list[wire.Issue])]
            else:
                items = [self._pull(found) for found in page.parse(list[wire.MergeRequest])]
            yield page, items
            if since and items and items[-1].updated < since:
                return

    async def issues(self, *, closed: bool = False) -> Sequence[Issue]:
        state = "all" if closed else "opened"
        found = await self.http.every(
            wire.Issue, self.http.at("issues"), state=state, order_by="created_at", sort="asc"
        )
        return list({issue.iid: self._issue(issue) for issue in found}.values())

    async def issue(self, number: int) -> Issue:
        found = await self.http.maybe(wire.Issue, self.http.at(f"issues/{number}"))
        if not found or found.moved_to_id:
            raise NotFound(f"{self.address.path} has no issue #{number}{' since it was moved' if found else ''}.")
        return self._issue(found)

    async def own_issues(self) -> Sequence[Issue]:
        query: dict[str, str | int] = {"author_id": self._user.id, "order_by": "created_at", "sort": "desc"}
        page = await self.http.request("GET", self.http.at("issues"), query={**query, "per_page": PAGE})
        return [self._issue(found) for found in page.parse(list[wire.Issue])]

    async def post_issue(self, title: str, body: str, labels: Collection[str]) -> Issue:
        fields = {"title": title, "description": body, "labels": await self._spelled(labels)}
        issue = self._issue((await self.http.request("POST", self.http.at("issues"), json=fields)).parse(wire.Issue))
        self._confirm_labels(issue.url, {name.lower() for name in labels} - issue.labels)
        return issue

    async def patch_issue(self, issue: Issue, text: tuple[str, str] | None, assignee: str | None, close: bool) -> None:
        fields: dict[str, object] = {"title": text[0], "description": text[1]} if text else {}
        if assignee and (user := await self.http.user(assignee)):
            # Where only one assignee is allowed, the first stays.
            present = (await self.http.one(wire.Issue, self.http.of(issue))).assignees
            fields["assignee_ids"] = [someone.id for someone in (*present, user)]
        if fields := fields | ({"state_event": "close"} if close else {}):
            await self.http.request("PUT", self.http.of(issue), json=fields)

    async def relabel(self, on: Item, *, add: Collection[str] = (), remove: Collection[str] = ()) -> None:
        present = (await self.http.one(wire.Issuable, self.http.of(on))).labels  # To GitLab, case matters.
        unwanted = {name.lower() for name in remove}
        adding = [name for name in add if name.lower() not in {*map(str.lower, present), *unwanted}]
        removing = ",".join(name for name in present if name.lower() in unwanted)
        fields = {"add_labels": await self._spelled(adding), "remove_labels": removing}
        if fields := {name: value for name, value in fields.items() if value}:
            reply = await self.http.request("PUT", self.http.of(on), json=fields)
            after = {name.lower() for name in reply.parse(wire.Issuable).labels}
            self._confirm_labels(on.url, ({name.lower() for name in adding} - after) | (unwanted & after))

    async def define_labels(self, labels: Collection[Label]) -> Sequence[str]:
        self._spellings, made = None, []
        known = await self._known_labels()
        for label in labels:
            if label.name.lower() not in known:
                fields = {"name": label.name, "color": f"#{label.colour}", "description": label.description}
                reply = await self.http.request("POST", self.http.at("labels"), json=fields, expect=[409])
                known[label.name.lower()] = label.name
                made += [label.name] if reply.status != 409 else []
        return made

    async def _known_labels(self) -> dict[str, str]:
        if self._spellings is None:
            labels = await self.http.every(wire.Label, self.http.at("labels"))
            self._spellings = {label.name.lower(): label.name for label in labels}
        return self._spellings

    async def _spelled(self, names: Collection[str]) -> str:
        """As the project or its groups spell them, for another case would make another label."""
        if split := next((name for name in names if "," in name), None):
            raise UsageError(f"GitLab allows no comma in a label: '{split}'.")
        known = await self._known_labels() if names else {}
        return ",".join(known.setdefault(name.lower(), name) for name in names)

    def _confirm_labels(self, url: str, ignored: Collection[str]) -> None:
        if ignored:
            raise UsageError(
                f"GitLab ignored the change of {', '.join(sorted(ignored))} on {url}. Give {self.account} the"
                " Developer role in the project, and check that the label is neither archived nor locked."
            )

    async def history(self, on: Item) -> Sequence[Happening]:
        doubted = isinstance(on, Issue) and not await self.can_write(on.author)
        return await notes.history(self.http, self.http.of(on), on.updated if doubted else None)

    async def comments(self, on: Item) -> Sequence[Comment]:
        threads = await self.http.every(wire.Discussion, f"{self.http.of(on)}/discussions")
        # What enters a brief can come out in public, so internal notes stay out.
        found = [
            self._comment(note, thread)
            for thread in threads
            for note in thread.notes
            if not (note.system or note.internal or note.confidential)
        ]
        if isinstance(on, PullRequest):
            reviewers = await self.http.every(wire.Reviewer, f"{self.http.of(on)}/reviewers")
            found += notes.objections([note for thread in threads for note in thread.notes], reviewers)
        return sorted(found, key=lambda comment: comment.at)

    async def post_comment(self, on: Item, body: str, *, replacing: Comment | None, thread: str | None) -> None:
        path, fields = self.http.of(on), {"body": body}
        with suppress(NotFound):  # Someone has deleted the note or the thread.
            if replacing:
                within = f"/discussions/{replacing.thread}" if replacing.thread else ""
                await self.http.request("PUT", f"{path}{within}/notes/{replacing.id}", json=fields)
                return
            if thread:
                await self.http.request("POST", f"{path}/discussions/{thread}/notes", json=fields)
                return
        await self.http.request("POST", f"{path}/notes", json=fields)

    async def pull_request(self, which: int | str) -> PullRequest | None:
        path = self.http.at("merge_requests")
        if isinstance(which, str):
            listed = await self.http.every(wire.MergeRequest, path, source_branch=which, state="all")
            if not (ours := [found for found in listed if found.source_project_id == self.http.project.id]):
                return None
            # GitLab caches the entries of this list for hours, so only the number is taken from it.
            which = max(ours, key=lambda found: (found.state == "opened", found.iid)).iid
        found = await self.http.maybe(wire.MergeRequest, f"{path}/{which}")
        return await self._with_head(found) if found else None

    async def post_pull_request(self, branch: str, base: str, title: str, body: str) -> PullRequest | None:
        fields = {"source_branch": branch, "target_branch": base, "title": title, "description": body}
        reply = await self.http.request("POST", self.http.at("merge_requests"), json=fields, expect=[409])
        return None if reply.status == 409 else await self._with_head(reply.parse(wire.MergeRequest))

    async def _with_head(self, found: wire.MergeRequest) -> PullRequest:
        pull = self._pull(found)  # A new one may have no commit until GitLab has prepared its diff.
        return pull if pull.head or pull.fork else replace(pull, head=await self.tip(pull.branch) or "")

    async def ci(self, on: PullRequest | str) -> Sequence[CiCheck]:
        return await ci.checks(self.http, on)

    async def ci_log(self, check: CiCheck) -> str:
        return await ci.log(self.http, check)

    async def merge(self, pull_request: PullRequest, *, onto: str, message: str) -> None:
        await merging.merge(self.http, pull_request, onto, self.outgoing(message))

    def template(self, label: Label, body: str) -> str:
        return f"{body}\n/label ~{label.name}\n"

    def signed(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        if secret and hmac.compare_digest(headers.get("x-gitlab-token", "").encode(), secret.encode()):
            return True
        try:
            key = base64.b64decode(secret[6:], validate=True) if secret.startswith("whsec_") else secret.encode()
            fresh = abs(int(sent := headers.get("webhook-timestamp", "")) - int(time.time())) <= _REPLAY_S
        except ValueError:
            return False
        digest = hmac.digest(key, f"{headers.get('webhook-id', '')}.{sent}.".encode() + body, "sha256")
        given = headers.get("webhook-signature", "").encode().split()
        return bool(key) and fresh and any(hmac.compare_digest(one, b"v1," + base64.b64encode(digest)) for one in given)

    def _issue(self, found: wire.Issue) -> Issue:
        body, key = self.unmark(found.description, found.author.username)
        return Issue(
            found.iid,
            found.title,
            body,
            frozenset(map(str.lower, found.labels)),
            found.state == "opened",
            found.author.username,
            updated=found.updated_at,
            assignees=frozenset(user.username for user in found.assignees),
            comments=found.user_notes_count,
            key=key,
            url=found.web_url,
        )

    def _pull(self, found: wire.MergeRequest) -> PullRequest:
        landed = found.merge_commit_sha or found.squash_commit_sha or found.sha  # The last is a fast-forward.
        return PullRequest(
            found.iid,
            found.source_branch,
            found.target_branch,
            found.sha or "",
            _STATES.get(found.state, "closed"),
            ref=f"refs/merge-requests/{found.iid}/head",
            updated=found.updated_at,
            merge_commit=landed if found.state == "merged" else None,
            title=found.title,
            body=self.unmark(found.description, found.author.username)[0],
            author=found.author.username,
            labels=frozenset(map(str.lower, found.labels)),
            assignees=frozenset(user.username for user in (*found.assignees, *found.reviewers)),
            draft=found.draft,
            fork=found.source_project_id != self.http.project.id,
            url=found.web_url,
        )

    def _comment(self, note: wire.Note, thread: wire.Discussion) -> Comment:
        body, key = self.unmark(note.body, note.author.username)
        return Comment(
            str(note.id),
            note.author.username,
            body,
            note.created_at,
            key=key,
            # A reply would turn a lone note into an open thread, and those can block the merge.
            thread=None if thread.individual_note else thread.id,
            place=note.position.place if note.position else "",
            robot=note.author.robot,
        )
