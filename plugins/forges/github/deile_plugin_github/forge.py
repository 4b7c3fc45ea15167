"""Issues, pull requests and comments on github.com, on ghe.com and on Enterprise Server."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from datetime import datetime
from typing import Self
from urllib.parse import quote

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
)
from deile_plugin_github import APP_ID, TOKENS, ci, wire
from deile_plugin_github.client import PAGE, Client
from deile_plugin_github.history import history
from deile_plugin_github.merging import Merge, dequeue

Item = Issue | PullRequest

_LAG_S = 60  # A push reaches its pull request through a background job, and lists are read from replicas.
_OWN_ISSUES, _OWN_PAGES = 50, 10


class GitHubForge(HostedForge):
    templates = ".github/ISSUE_TEMPLATE"
    http: Client
    _repository: wire.Repository

    @classmethod
    async def connect(cls, app: App, address: Address | None) -> Self:
        assert address
        forge = cls(app, address, cls._client(app, address))
        forge.account, forge._repository = await forge.http.sign_in()
        return forge

    @classmethod
    def _client(cls, app: App, address: Address) -> Client:
        # Asked for together, so that an untrusted project's App cannot displace the user's token.
        given = {name: app.settings.credentials([name]).key for name in (APP_ID, *TOKENS)}
        if (first := app.settings.credentials(list(given)).key) and first == given[APP_ID]:
            from deile_plugin_github.installation import AppClient  # Its cryptography is slow to import.

            return AppClient(app, address, first)
        how = f"Make a token with the repo scope at {address.site}/settings/tokens, or set {APP_ID} for a GitHub App."
        token = cls.token(app, address, TOKENS, how)
        return Client(app, address, token, next(name for name in TOKENS if given[name] == token))

    async def git_login(self) -> tuple[str, str]:
        return "x-access-token", await self.http.token()

    async def default_branch(self) -> str:
        return self._repository.default_branch

    async def tip(self, branch: str) -> str | None:
        return await self.http.tip(branch)

    async def has_write_access(self, login: str) -> bool:
        reply = await self._send("GET", f"collaborators/{quote(login, safe='')}/permission", expect=[404])
        return reply.status == 200 and reply.parse(wire.Permission).permission in ("admin", "maintain", "write")

    async def changes(self, cursor: str | None) -> tuple[Sequence[Item], str]:
        # Reviews and remarks on lines are not sure to move a pull request up the list of issues.
        return await self.recent(
            cursor, _LAG_S, lambda since: [self._news("issues", since), self._news("pulls", since)]
        )

    async def _news(self, kind: str, since: datetime | None) -> AsyncIterator[tuple[HttpResponse, Sequence[Item]]]:
        # With no time in it the address stays the same, and a reply of "not modified" costs no quota.
        query = {"state": "all" if since else "open", "sort": "updated", "direction": "desc"}
        size = PAGE if kind == "issues" else PAGE // 2  # A pull request comes with two whole repositories.
        async for page in self.http.pages(f"{self.http.repo}/{kind}", {**query, "per_page": size}):
            if kind == "pulls":
                yield page, [self._pull(row) for row in page.parse(list[wire.Pull])]
                continue
            rows = page.parse(list[wire.Issue])
            yield page, [self._issue(row) for row in rows if not row.pull_request]
            if since and rows and rows[-1].updated_at < since:  # The page may have held only pull requests.
                return

    async def issues(self, *, closed: bool = False) -> Sequence[Issue]:
        query: dict[str, str | int] = {"state": "all" if closed else "open", "per_page": PAGE}
        rows = {row.number: row for row in await self.http.listed(wire.Issue, f"{self.http.repo}/issues", query)}
        return [self._issue(row) for _, row in sorted(rows.items()) if not row.pull_request]

    async def issue(self, number: int) -> Issue:
        reply = await self._send("GET", f"issues/{number}", expect=[404, 410])
        if reply.status != 200:
            raise NotFound(f"{self.address.path} has no issue {number}.")
        if (row := reply.parse(wire.Issue)).pull_request:
            raise NotFound(f"Number {number} of {self.address.path} is a pull request, not an issue.")
        if not self._is_here(row):  # A redirect: either the issue or the whole repository has moved.
            self._repository = await self.http.repository()
        if not self._is_here(row) or row.number != number:
            raise NotFound(f"Issue {number} of {self.address.path} was transferred to {row.html_url}.")
        return self._issue(row)

    async def own_issues(self) -> Sequence[Issue]:
        # GitHub's filters by author do not find an App's issues everywhere.
        query: dict[str, str | int] = {} if self.account.endswith("[bot]") else {"creator": self.account}
        found, pages = list[Issue](), 0
        async for page in self.http.pages(f"{self.http.repo}/issues", {**query, "state": "all", "per_page": PAGE}):
            rows = [row for row in page.parse(list[wire.Issue]) if row.user.login.lower() == self.account.lower()]
            found += [self._issue(row) for row in rows if not row.pull_request]
            if len(found) >= _OWN_ISSUES or (pages := pages + 1) == _OWN_PAGES:
                break
        return found

    async def post_issue(self, title: str, body: str, labels: Collection[str]) -> Issue:
        reply = await self._send("POST", "issues", {"title": title, "body": body, "labels": list(labels)})
        issue = self._issue(reply.parse(wire.Issue))
        if dropped := [name for name in labels if name.lower() not in issue.labels]:
            await self.relabel(issue, add=dropped)
            return await self.issue(issue.number)
        return issue

    async def patch_issue(self, issue: Issue, text: tuple[str, str] | None, assignee: str | None, close: bool) -> None:
        if assignee:
            await self._send("POST", f"issues/{issue.number}/assignees", {"assignees": [assignee]}, repeatable=True)
        if fields := ({"title": text[0], "body": text[1]} if text else {}) | ({"state": "closed"} if close else {}):
            await self._send("PATCH", f"issues/{issue.number}", fields)

    async def relabel(self, on: Item, *, add: Collection[str] = (), remove: Collection[str] = ()) -> None:
        path = f"issues/{on.number}/labels"
        if add:
            reply = await self._send("POST", path, {"labels": list(add)}, repeatable=True)
            attached = {label.name.lower() for label in reply.parse(list[wire.Label])}
            # That GitHub makes unknown labels, and ignores case in the names below, is in none of its documents.
            if dropped := [name for name in add if name.lower() not in attached]:
                await self.define_labels([Label(name) for name in dropped])
                await self._send("POST", path, {"labels": dropped}, repeatable=True)
        if missed := {name.lower() for name in remove if not await self._unlabel(path, name)}:
            for label in await self.http.every(wire.Label, path):
                if label.name.lower() in missed:
                    await self._unlabel(path, label.name)

    async def _unlabel(self, path: str, name: str) -> bool:
        return (await self._send("DELETE", f"{path}/{quote(name, safe='')}", expect=[404])).status != 404

    async def define_labels(self, labels: Collection[Label]) -> Sequence[str]:
        known, made = {label.name.lower() for label in await self.http.every(wire.Label, "labels")}, []
        for label in labels:
            if label.name.lower() not in known:
                fields = {"name": label.name, "color": label.colour.lstrip("#"), "description": label.description[:100]}
                reply = await self._send("POST", "labels", fields, expect=[422], repeatable=True)
                if reply.status != 422:
                    made.append(label.name)
                elif b"already_exists" not in reply.content:
                    raise self.http.error("POST", reply)
        return made

    async def history(self, on: Item) -> Sequence[Happening]:
        return await history(self.http, on.number)

    async def comments(self, on: Item) -> Sequence[Comment]:
        found = [self._comment(row) for row in await self.http.every(wire.Comment, f"issues/{on.number}/comments")]
        if isinstance(on, PullRequest):
            found += [self._comment(row) for row in await self.http.every(wire.Remark, f"pulls/{on.number}/comments")]
            found += self._reviews(await self.http.every(wire.Review, f"pulls/{on.number}/reviews"))
        return sorted(found, key=lambda comment: comment.at)

    async def post_comment(self, on: Item, body: str, *, replacing: Comment | None, thread: str | None) -> None:
        # A comment or a thread that was deleted meanwhile gives way to the next of these.
        ways = [("POST", f"pulls/{on.number}/comments/{thread}/replies")] if thread else []
        if replacing:
            kind = "pulls" if replacing.thread else "issues"
            ways.insert(0, ("PATCH", f"{kind}/comments/{replacing.id.partition('-')[2]}"))
        for method, path in ways:
            if (await self._send(method, path, {"body": body}, expect=[404])).status != 404:
                return
        await self._send("POST", f"issues/{on.number}/comments", {"body": body})

    async def pull_request(self, which: int | str) -> PullRequest | None:
        if isinstance(which, int):
            reply = await self._send("GET", f"pulls/{which}", expect=[404])
            return self._pull(reply.parse(wire.Pull)) if reply.status == 200 else None
        query = {"head": f"{self.http.path.partition('/')[0]}:{which}", "state": "all"}
        pulls = map(self._pull, await self.http.listed(wire.Pull, f"{self.http.repo}/pulls", query))
        ours = [pull for pull in pulls if pull.branch == which and not pull.fork]
        return max(ours, key=lambda pull: (pull.state == "open", pull.number), default=None)

    async def post_pull_request(self, branch: str, base: str, title: str, body: str) -> PullRequest | None:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        reply = await self._send("POST", "pulls", fields, expect=[422])
        if reply.status != 422:
            return self._pull(reply.parse(wire.Pull))
        if b"already exists" in reply.content:
            return None
        raise self.http.error("POST", reply)

    async def ci(self, on: PullRequest | str) -> Sequence[CiCheck]:
        commit, base = (on, None) if isinstance(on, str) else (on.head, on.base)
        return await ci.checks(self.http, commit, base)

    async def ci_log(self, check: CiCheck) -> str:
        return await ci.log(self.http, check)

    async def merge(self, pull_request: PullRequest, *, onto: str, message: str) -> None:
        await Merge(self.http, pull_request, onto).carry_out(self._repository, self.outgoing(message))

    async def withdraw(self, pull_request: PullRequest) -> None:
        await dequeue(self.http, pull_request)

    async def _send(
        self,
        method: str,
        path: str,
        fields: Mapping[str, object] | None = None,
        *,
        expect: Collection[int] = (),
        repeatable: bool | None = None,
    ) -> HttpResponse:
        path = f"{self.http.repo}/{path}"
        return await self.http.request(method, path, json=fields, expect=expect, repeatable=repeatable)

    def _is_here(self, row: wire.Issue) -> bool:
        return row.repository_url.lower().endswith(f"/{self.http.repo}".lower())

    def _issue(self, row: wire.Issue) -> Issue:
        body, key = self.unmark(row.body, row.user.login)
        return Issue(
            row.number,
            row.title,
            body,
            frozenset(label.name.lower() for label in row.labels),
            row.state == "open",
            row.user.login,
            updated=row.updated_at,
            assignees=frozenset(user.login for user in row.assignees),
            comments=row.comments,
            key=key,
            url=row.html_url,
        )

    def _pull(self, row: wire.Pull) -> PullRequest:
        return PullRequest(
            row.number,
            row.head.ref,
            row.base.ref,
            row.head.sha,
            "merged" if row.merged_at else "open" if row.state == "open" else "closed",
            ref=f"refs/pull/{row.number}/head",
            updated=row.updated_at,
            merge_commit=row.merge_commit_sha if row.merged_at else None,  # Until then it names a trial merge.
            title=row.title,
            body=self.unmark(row.body, row.user.login)[0],
            author=row.user.login,
            labels=frozenset(label.name.lower() for label in row.labels),
            assignees=frozenset(user.login for user in [*row.assignees, *row.requested_reviewers]),
            draft=row.draft,
            fork=row.head.repository is None or row.head.repository != row.base.repository,
            url=row.html_url,
        )

    def _comment(self, row: wire.Comment) -> Comment:
        body, key = self.unmark(row.body, row.user.login)
        kind, thread, place = "comment", None, ""
        if isinstance(row, wire.Remark):
            line = row.line or row.original_line
            kind, thread, place = "remark", str(row.in_reply_to_id or row.id), row.path + (f":{line}" if line else "")
        name, robot = f"{kind}-{row.id}", row.user.type == "Bot"
        return Comment(name, row.user.login, body, row.created_at, key=key, thread=thread, place=place, robot=robot)

    def _reviews(self, rows: Sequence[wire.Review]) -> list[Comment]:
        """The rows are oldest first. An approval lifts its author's objection even if it is dismissed later."""
        lifted = {row.user.login: index for index, row in enumerate(rows) if row.state in ("APPROVED", "DISMISSED")}
        found = []
        for index, row in enumerate(rows):
            author, robot = row.user.login, row.user.type == "Bot"
            objects = row.state == "CHANGES_REQUESTED" and index > lifted.get(author, -1)
            if row.submitted_at and (objects or row.body.strip()):
                body = self.unmark(row.body, author)[0]
                found.append(Comment(f"review-{row.id}", author, body, row.submitted_at, objects=objects, robot=robot))
        return found
