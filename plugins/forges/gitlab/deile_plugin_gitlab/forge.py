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
    BranchRules,
    CiCheck,
    Comment,
    HostedForge,
    HttpResponse,
    Issue,
    Label,
    NotFound,
    PullRequest,
    Right,
    TimelineEvent,
    UsageError,
)
from deile_plugin_gitlab import API_VERSION, TOKENS, approvals, ci, merging, notes, rights, wire
from deile_plugin_gitlab.client import PAGE_SIZE, TOKEN_ADVICE, Client

Item = Issue | PullRequest
Pages = AsyncIterator[tuple[HttpResponse, Sequence[Item]]]

_SWEEP_INTERVAL_S = 60  # GitLab changes an item's update time at most once in this time.
_WEBHOOK_MAX_AGE_S = 300
_MAX_MEMBER_PAGES = 5
_STATES: dict[str, Literal["open", "merged"]] = {"opened": "open", "locked": "open", "merged": "merged"}


class GitLabForge(HostedForge):
    templates = ".gitlab/issue_templates"
    polls_per_hour = 800  # Each takes about five requests, and every one counts.
    http: Client
    _user: wire.User
    _label_names: dict[str, str] | None = None

    @classmethod
    async def connect(cls, app: App, address: Address | None) -> Self:
        if address is None:
            raise UsageError("No GitLab project is known. Set forge.repo, or add the remote origin.")
        client = Client(
            address.site, app.settings[API_VERSION], cls.token(app, address, TOKENS, TOKEN_ADVICE), **cls.timing(app)
        )
        forge = cls(app, address, client)
        user = await client.find(wire.User, "user")
        if not user or not user.username:
            raise UsageError(f"{client.base} is not GitLab's API. Check DEILE_GITLAB_HOST and {API_VERSION.key}.")
        await client.load_project(address.path)
        forge.refuse_if_archived(client.project.archived)
        forge._user = user
        forge.account = user.username
        forge.credential = client.token
        # The project may have moved, and git may be set not to follow redirects.
        forge.address = replace(address, path=client.project.path_with_namespace)
        return forge

    async def git_login(self) -> tuple[str, str]:
        return "oauth2", self.http.token

    async def default_branch(self) -> str:
        if branch := self.http.project.default_branch:
            return branch
        raise UsageError(
            f"{self.address.path} has no branch that {self.account} can see. Push one, or raise that account's role."
        )

    async def tip(self, branch: str) -> str | None:
        return await self.http.tip(branch)

    async def has_write_access(self, login: str) -> bool:
        user = await self.http.user(login)
        member = await self.http.find(wire.Member, self.http.project_path(f"members/all/{user.id}")) if user else None
        return member is not None and member.can_write

    async def list_administrators(self) -> Sequence[str]:
        members: list[wire.Member] = []
        pages = 0
        async for page in self.http.pages(self.http.project_path("members/all"), {"per_page": PAGE_SIZE}):
            members += [member for member in page.parse(list[wire.Member]) if member.administers and not member.is_bot]
            pages += 1
            if pages == _MAX_MEMBER_PAGES:
                break
        # Maintainers come first, because owners are often those of a whole group.
        return [member.username for member in sorted(members, key=lambda member: member.access_level)]

    async def commit_author(self) -> tuple[str, str] | None:
        address = self._user.commit_email or self._user.email
        return (self._user.name or self.account, address) if address else None

    async def changes(self, cursor: str | None) -> tuple[Sequence[Item], str]:
        """Return the items that changed since `cursor`, and the next cursor.

        For a minute after GitLab changes an item's update time, further notes and labels may not change it again. So
        all recent items are returned whenever the project's activity feed changes, as it does for a comment or a push,
        and in a sweep once a minute, for changes that the feed does not show.
        """
        old_feed_hash, position, sweep_position, swept_at = json.loads(cursor) if cursor else (None, None, None, 0)
        feed = await self.http.request(
            "GET", self.http.project_path("events"), query={"per_page": 5}, expect=[403, 404]
        )
        feed_hash = hashlib.sha256(feed.content).hexdigest()
        now = time.time()
        sweep = abs(now - swept_at) >= _SWEEP_INTERVAL_S
        items, position = await self.recent(
            sweep_position if sweep else position,
            _SWEEP_INTERVAL_S + 10,
            lambda since: [self._changed("issues", since), self._changed("merge_requests", since)],
            newest_first=feed_hash == old_feed_hash and not sweep,
        )
        if sweep:
            sweep_position = position
            swept_at = now
        return items, json.dumps([feed_hash, position, sweep_position, swept_at])

    async def _changed(self, kind: str, since: datetime | None) -> Pages:
        query = {"state": "all" if since else "opened", "order_by": "updated_at", "sort": "desc"}
        async for page in self.http.pages(self.http.project_path(kind), {**query, "per_page": PAGE_SIZE}):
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
        found = await self.http.get_all(
            wire.Issue, self.http.project_path("issues"), state=state, order_by="created_at", sort="asc"
        )
        return list({issue.iid: self._issue(issue) for issue in found}.values())

    async def issue(self, number: int) -> Issue:
        found = await self.http.find(wire.Issue, self.http.project_path(f"issues/{number}"))
        if not found:
            raise NotFound(f"{self.address.path} has no issue #{number}.")
        if found.moved_to_id:
            raise NotFound(f"{self.address.path} has no issue #{number} since it was moved.")
        return self._issue(found)

    async def own_issues(self) -> Sequence[Issue]:
        query: dict[str, str | int] = {"author_id": self._user.id, "order_by": "created_at", "sort": "desc"}
        page = await self.http.request("GET", self.http.project_path("issues"), query={**query, "per_page": PAGE_SIZE})
        return [self._issue(found) for found in page.parse(list[wire.Issue])]

    async def post_issue(self, title: str, body: str, labels: Collection[str]) -> Issue:
        fields = {"title": title, "description": body, "labels": await self._label_list(labels)}
        issue = self._issue(
            (await self.http.request("POST", self.http.project_path("issues"), json=fields)).parse(wire.Issue)
        )
        self._raise_if_labels_ignored(issue.url, {name.lower() for name in labels} - issue.labels)
        return issue

    async def patch_issue(self, issue: Issue, text: tuple[str, str] | None, assignee: str | None, close: bool) -> None:
        fields: dict[str, object] = {"title": text[0], "description": text[1]} if text else {}
        if assignee and (user := await self.http.user(assignee)):
            # The new assignee goes last: on plans that allow only one, GitLab keeps the first.
            present = (await self.http.get(wire.Issue, self.http.item_path(issue))).assignees
            fields["assignee_ids"] = [person.id for person in (*present, user)]
        if close:
            fields["state_event"] = "close"
        if fields:
            await self.http.request("PUT", self.http.item_path(issue), json=fields)

    async def reopen_issue(self, number: int) -> None:
        issue = await self.issue(number)
        if not issue.open:
            await self.http.request("PUT", self.http.item_path(issue), json={"state_event": "reopen"})

    async def relabel(self, on: Item, *, add: Collection[str] = (), remove: Collection[str] = ()) -> None:
        unwanted = {name.lower() for name in remove}
        adding = [name for name in add if name.lower() not in unwanted]
        if not (adding or unwanted):
            return
        known = await self._known_labels()
        removing = [known.get(name, name) for name in sorted(unwanted)]
        present = await self._change_labels(on, await self._label_list(adding), ",".join(removing))
        if missed := [name for name in present if name.lower() in unwanted]:  # Case matters to GitLab.
            present = await self._change_labels(on, "", ",".join(missed))
        after = {name.lower() for name in present}
        self._raise_if_labels_ignored(on.url, ({name.lower() for name in adding} - after) | (unwanted & after))

    async def _change_labels(self, on: Item, add: str, remove: str) -> Sequence[str]:
        """Returns the labels that the item then has."""
        fields = {name: value for name, value in (("add_labels", add), ("remove_labels", remove)) if value}
        return (await self.http.request("PUT", self.http.item_path(on), json=fields)).parse(wire.Issuable).labels

    async def list_labels(self) -> Collection[str]:
        self._label_names = None  # Read them afresh.
        return list(await self._known_labels())

    async def define_labels(self, labels: Collection[Label]) -> Sequence[str]:
        if self.has_seen_labels(labels):
            return []
        self._label_names = None  # Read them afresh.
        created = []
        known = await self._known_labels()
        for label in labels:
            if label.name.lower() not in known:
                fields = {"name": label.name, "color": f"#{label.colour}", "description": label.description}
                reply = await self.http.request("POST", self.http.project_path("labels"), json=fields, expect=[409])
                known[label.name.lower()] = label.name
                if reply.status != 409:
                    created.append(label.name)
        return created

    async def _known_labels(self) -> dict[str, str]:
        """Maps each label's name in lower case to its real spelling."""
        if self._label_names is None:
            labels = await self.http.get_all(wire.Label, self.http.project_path("labels"))
            self._label_names = {label.name.lower(): label.name for label in labels}
        return self._label_names

    async def _label_list(self, names: Collection[str]) -> str:
        """Join the names with commas, spelled as in the project. A different case would create a second label."""
        for name in names:
            if "," in name:
                raise UsageError(f"GitLab allows no comma in a label: '{name}'.")
        known = await self._known_labels() if names else {}
        return ",".join(known.setdefault(name.lower(), name) for name in names)

    def _raise_if_labels_ignored(self, url: str, ignored: Collection[str]) -> None:
        if ignored:
            raise UsageError(
                f"GitLab ignored the change of {', '.join(sorted(ignored))} on {url}. Give {self.account} the"
                " Developer role in the project, and check that the label is neither archived nor locked."
            )

    async def history(self, on: Item) -> Sequence[TimelineEvent]:
        # If the author has no write access, an unexplained update must count as an edit.
        untrusted_author = isinstance(on, Issue) and not await self.can_write(on.author)
        return await notes.history(self.http, self.http.item_path(on), on.updated if untrusted_author else None)

    async def comments(self, on: Item) -> Sequence[Comment]:
        threads = await self.http.get_all(wire.Discussion, f"{self.http.item_path(on)}/discussions")
        # Internal notes are left out, because a worker could repeat them in public.
        found = [
            self._comment(note, thread)
            for thread in threads
            for note in thread.notes
            if not (note.system or note.internal or note.confidential)
        ]
        if isinstance(on, PullRequest):
            reviewers = await self.http.get_all(wire.Reviewer, f"{self.http.item_path(on)}/reviewers")
            all_notes = [note for thread in threads for note in thread.notes]
            objections = notes.change_requests(all_notes, reviewers)
            found = notes.with_change_requests(found, objections)
            if notes.mention_an_approval(all_notes):
                objectors = {objection.author for objection in objections}
                found += [review for review in await approvals.read(self.http, on) if review.author not in objectors]
        return sorted(found, key=lambda comment: comment.at)

    async def post_comment(self, on: Item, body: str, *, replacing: Comment | None, thread: str | None) -> None:
        path = self.http.item_path(on)
        fields = {"body": body}
        with suppress(NotFound):  # Someone has deleted the note or the thread.
            if replacing:
                discussion = f"/discussions/{replacing.thread}" if replacing.thread else ""
                await self.http.request("PUT", f"{path}{discussion}/notes/{replacing.id}", json=fields)
                return
            if thread:
                await self.http.request("POST", f"{path}/discussions/{thread}/notes", json=fields)
                return
        await self.http.request("POST", f"{path}/notes", json=fields)

    async def pull_request(self, which: int | str) -> PullRequest | None:
        path = self.http.project_path("merge_requests")
        if isinstance(which, str):
            listed = await self.http.get_all(wire.MergeRequest, path, source_branch=which, state="all")
            candidates = [found for found in listed if found.source_project_id == self.http.project.id]
            if not candidates:
                return None
            # GitLab caches the entries of this list for hours, so only the number is taken from it.
            which = max(candidates, key=lambda found: (found.state == "opened", found.iid)).iid
        found = await self.http.find(wire.MergeRequest, f"{path}/{which}")
        return await self._pull_with_head(found) if found else None

    async def post_pull_request(self, branch: str, base: str, title: str, body: str) -> PullRequest | None:
        fields = {"source_branch": branch, "target_branch": base, "title": title, "description": body}
        reply = await self.http.request("POST", self.http.project_path("merge_requests"), json=fields, expect=[409])
        return None if reply.status == 409 else await self._pull_with_head(reply.parse(wire.MergeRequest))

    async def patch_pull_request(self, pull_request: PullRequest, title: str, body: str) -> None:
        path = self.http.item_path(pull_request)
        if (await self.http.get(wire.MergeRequest, path)).draft:
            title = f"Draft: {title}"[:255]
        await self.http.request("PUT", path, json={"title": title, "description": body})

    async def post_review_request(self, pull_request: PullRequest, reviewer: str) -> bool:
        user = None if "/" in reviewer else await self.http.user(reviewer)  # A group cannot be a reviewer.
        if not user:
            return False
        path = self.http.item_path(pull_request)
        reviewers = (await self.http.get(wire.MergeRequest, path)).reviewers
        if all(present.id != user.id for present in reviewers):
            # The new reviewer goes last: on plans that allow only one, GitLab keeps the first.
            fields = {"reviewer_ids": [person.id for person in (*reviewers, user)]}
            reviewers = (await self.http.request("PUT", path, json=fields)).parse(wire.MergeRequest).reviewers
        return any(present.id == user.id for present in reviewers)

    async def _pull_with_head(self, found: wire.MergeRequest) -> PullRequest:
        pull = self._pull(found)  # A new one may have no commit until GitLab has prepared its diff.
        return pull if pull.head or pull.fork else replace(pull, head=await self.tip(pull.branch) or "")

    async def ci(self, on: PullRequest | str) -> Sequence[CiCheck]:
        return await ci.checks(self.http, on)

    async def ci_log(self, check: CiCheck) -> str:
        return await ci.log(self.http, check)

    async def set_status(
        self, pull_request: PullRequest, state: Literal["pending", "passed", "failed"], description: str
    ) -> None:
        await ci.set_status(self.http, pull_request, state, description)

    async def branch_rules(self, branch: str) -> BranchRules:
        return await rights.branch_rules(self.http, self._user, branch)

    async def missing_right(self, right: Right) -> str | None:
        return await rights.missing(self.http, self._user, right)

    async def has_account(self, login: str) -> bool:
        return await self.http.user(login) is not None

    async def has_merge_queue(self, branch: str) -> bool:
        return bool(self.http.project.merge_trains_enabled and self.http.project.merge_pipelines_enabled)

    async def merge(self, pull_request: PullRequest, *, onto: str, message: str) -> None:
        await merging.merge(self.http, pull_request, onto, self.outgoing(message))

    def template(self, label: Label, body: str) -> str:
        return f"{body}\n/label ~{label.name}\n"

    def signed(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        """Whether a webhook is authentic: it has the secret token, or a recent signature made with the secret."""
        if secret and hmac.compare_digest(headers.get("x-gitlab-token", "").encode(), secret.encode()):
            return True
        try:
            key = (
                base64.b64decode(secret.removeprefix("whsec_"), validate=True)
                if secret.startswith("whsec_")
                else secret.encode()
            )
            sent = headers.get("webhook-timestamp", "")
            fresh = abs(int(sent) - int(time.time())) <= _WEBHOOK_MAX_AGE_S
        except ValueError:
            return False
        digest = hmac.digest(key, f"{headers.get('webhook-id', '')}.{sent}.".encode() + body, "sha256")
        expected = b"v1," + base64.b64encode(digest)
        signatures = headers.get("webhook-signature", "").encode().split()
        return bool(key) and fresh and any(hmac.compare_digest(signature, expected) for signature in signatures)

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
            created=found.created_at,
        )

    def _pull(self, found: wire.MergeRequest) -> PullRequest:
        merge_commit = found.merge_commit_sha or found.squash_commit_sha or found.sha  # The last is a fast-forward.
        return PullRequest(
            found.iid,
            found.source_branch,
            found.target_branch,
            found.sha or "",
            _STATES.get(found.state, "closed"),
            ref=f"refs/merge-requests/{found.iid}/head",
            updated=found.updated_at,
            merge_commit=merge_commit if found.state == "merged" else None,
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
            # A reply would turn a single note into an unresolved thread, which can block the merge.
            thread=None if thread.individual_note else thread.id,
            location=note.position.place if note.position else "",
            by_bot=note.author.is_bot,
        )
