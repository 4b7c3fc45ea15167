"""Issues and pull requests of a repository on Gitea."""

from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Self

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
    RetryLater,
    UsageError,
)
from deile_plugin_gitea import TOKENS, access, ci, merging, talk, wire
from deile_plugin_gitea.client import HOW, PAGE, Client, segment
from deile_plugin_gitea.history import History
from deile_plugin_gitea.labels import Labels

_LAG_S = 5  # A change is dated in whole seconds, before its transaction ends.


class GiteaForge(HostedForge):
    templates = ".gitea/ISSUE_TEMPLATE"

    def __init__(self, app: App, address: Address, client: Client) -> None:
        super().__init__(app, address, client)
        self._client, self._history = client, History(app, client, self.key)
        self._repository: wire.Repository
        self._labels: Labels

    @classmethod
    async def connect(cls, app: App, address: Address | None) -> Self:
        assert address
        client = Client(address, cls.token(app, address, TOKENS, HOW), **cls.timing(app))
        forge = cls(app, address, client)
        if not (user := await client.find(wire.User, f"{client.root}/user")):
            raise UsageError(f"There is no Gitea at {address.site}. Set DEILE_GITEA_HOST to its base URL.")
        if not (repository := await client.find(wire.Repository, "")):
            raise NotFound(
                f"{address.site} shows {user.login} no repository {address.path}. Check forge.repo, and give that"
                " account write access."
            )
        forge.account, forge._repository = user.login, repository
        forge._labels = Labels(client, repository.owner.login)
        return forge

    async def git_login(self) -> tuple[str, str]:
        return self.account, self._client.token

    async def default_branch(self) -> str:
        return self._repository.default_branch

    async def tip(self, branch: str) -> str | None:
        return await self._client.commit(f"refs/heads/{branch}")

    async def has_write_access(self, login: str) -> bool:
        return await access.may_push(self._client, self._repository.owner.login, login)

    async def changes(self, cursor: str | None) -> tuple[Sequence[Issue | PullRequest], str]:
        items, following = await self.recent(cursor, _LAG_S, lambda since: [self._changed(since)], newest_first=False)
        await self._history.note(items)
        return items, following

    async def _changed(self, since: datetime | None) -> AsyncIterator[tuple[HttpResponse, list[Issue | PullRequest]]]:
        """The list of issues holds pull requests too, though without their branches."""
        query = {"state": "all", "since": since.isoformat()} if since else {"state": "open"}
        async for page in self.http.pages("issues", {**query, "limit": PAGE}):
            listed = page.parse(list[wire.Issue])
            items = [await self.pull_request(one.number) if one.pull_request else self._issue(one) for one in listed]
            yield page, [item for item in items if item]

    async def issues(self, *, closed: bool = False) -> Sequence[Issue]:
        state = "all" if closed else "open"
        listed = await self.http.listed(wire.Issue, "issues", {"type": "issues", "state": state, "limit": PAGE})
        return sorted({one.number: self._issue(one) for one in listed}.values(), key=lambda issue: issue.number)

    async def issue(self, number: int) -> Issue:
        found = await self._client.find(wire.Issue, f"issues/{number}") if number > 0 else None
        if not found or found.pull_request:
            raise NotFound(f"There is no issue #{number} in {self.address.path}. See `deile issue list --all`.")
        return self._issue(found)

    async def own_issues(self) -> Sequence[Issue]:
        query = {"type": "issues", "state": "all", "created_by": self.account}
        found: list[Issue] = []
        async for page in self.http.pages("issues", {**query, "limit": PAGE}):
            found += map(self._issue, page.parse(list[wire.Issue]))
            if len(found) >= PAGE:  # An admin can make pages shorter.
                break
        return found

    async def post_issue(self, title: str, body: str, labels: Collection[str]) -> Issue:
        fields = {"title": title, "body": body, "labels": await self._labels.ids(labels)}
        return self._issue((await self.http.request("POST", "issues", json=fields)).parse(wire.Issue))

    async def patch_issue(self, issue: Issue, text: tuple[str, str] | None, assignee: str | None, close: bool) -> None:
        path = f"issues/{issue.number}"
        if assignee:
            # Whom it cannot assign, Gitea answers with 500.
            everyone = {"assignees": [*issue.assignees, assignee]}
            response = await self.http.request("PATCH", path, json=everyone, expect=[403, 422, 500])
            if response.status == 500 and await access.assignable(self._client, assignee):
                raise RetryLater(f"Gitea failed to assign #{issue.number} to {assignee}.")
        if fields := ({"title": text[0], "body": text[1]} if text else {}) | ({"state": "closed"} if close else {}):
            await self.http.request("PATCH", path, json=fields)

    async def relabel(
        self, on: Issue | PullRequest, *, add: Collection[str] = (), remove: Collection[str] = ()
    ) -> None:
        await self._labels.change(on.number, add, remove)

    async def define_labels(self, labels: Collection[Label]) -> Sequence[str]:
        return (await self._labels.define(labels))[1]

    async def history(self, on: Issue | PullRequest) -> Sequence[Happening]:
        if not (now := await self._client.find(wire.Issue, f"issues/{on.number}")):
            raise NotFound(f"#{on.number} is no longer in {self.address.path}.")
        return await self._history.of(on, self._issue(now), now.created_at, self.account)

    async def comments(self, on: Issue | PullRequest) -> Sequence[Comment]:
        return await talk.read(self._client, on, self.unmark)

    async def post_comment(
        self, on: Issue | PullRequest, body: str, *, replacing: Comment | None, thread: str | None
    ) -> None:
        await talk.post(self._client, on.number, body, replacing, thread)

    async def pull_request(self, which: int | str) -> PullRequest | None:
        number = which if isinstance(which, int) else await self._latest_from(which)
        if number < 1 or not (found := await self._client.find(wire.Pull, f"pulls/{number}")):
            return None
        pull = self._pull(found)
        if pull.state == "open":
            return replace(pull, assignees=pull.assignees | await talk.awaited(self._client, found))
        # The head that Gitea gives goes on following the branch after the end.
        return replace(pull, head=await self._client.commit(pull.ref) or pull.head)

    async def _latest_from(self, branch: str) -> int:
        """Its number, or 0. Lists cannot be filtered by branch, and asking by base and branch gives the oldest."""
        path = f"pulls/{segment(self._repository.default_branch)}/{segment(branch)}"
        oldest = await self._client.find(wire.Pull, path)
        oldest = oldest if oldest and not oldest.fork else None
        if oldest and oldest.state == "open":
            return oldest.number
        if not oldest and not await self._client.find(list[wire.Pull], "pulls", state="all", limit=1):
            return 0  # Without a first commit, the list is a 404.
        for state in ("open", "closed"):
            async for page in self.http.pages("pulls", {"state": state, "limit": PAGE}):
                listed = page.parse(list[wire.Pull])
                if ours := [pull.number for pull in listed if pull.head.label == branch and not pull.fork]:
                    return max(ours)
                if state == "closed" and not oldest:  # Or each new branch would cost the whole past.
                    break
        return oldest.number if oldest else 0

    async def post_pull_request(self, branch: str, base: str, title: str, body: str) -> PullRequest | None:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        response = await self.http.request("POST", "pulls", json=fields, expect=[409])
        return None if response.status == 409 else self._pull(response.parse(wire.Pull))

    async def ci(self, on: PullRequest | str) -> Sequence[CiCheck]:
        return await ci.checks(self._client, *((on, None) if isinstance(on, str) else (on.head, on.base)))

    async def ci_log(self, check: CiCheck) -> str:
        return await ci.log(self._client, check)

    async def merge(self, pull_request: PullRequest, *, onto: str, message: str) -> None:
        await merging.merge(self._client, pull_request, onto, self.outgoing(message))

    def _issue(self, found: wire.Issue) -> Issue:
        body, key = self.unmark(found.body, found.author)
        return Issue(
            found.number,
            found.title,
            body,
            frozenset(label.name.lower() for label in found.labels),
            found.state == "open",
            found.author,
            updated=found.updated_at,
            assignees=frozenset(user.name for user in found.assignees if user.name),
            comments=found.comments,
            key=key,
            url=found.html_url,
        )

    def _pull(self, found: wire.Pull) -> PullRequest:
        return PullRequest(
            found.number,
            found.head.label,
            found.base.label,
            found.head.sha,
            "merged" if found.merged else "open" if found.state == "open" else "closed",
            ref=f"refs/pull/{found.number}/head",
            updated=found.updated_at,
            merge_commit=found.merge_commit_sha if found.merged else None,
            title=found.title,
            body=self.unmark(found.body, found.author)[0],
            author=found.author,
            labels=frozenset(label.name.lower() for label in found.labels),
            assignees=frozenset(user.name for user in found.assignees if user.name),
            draft=found.draft,
            fork=found.fork,
            url=found.html_url,
        )
