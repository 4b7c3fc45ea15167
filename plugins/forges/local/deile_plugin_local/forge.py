"""Issues, pull requests and comments, as rows of the store."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from sqlite3 import Row
from typing import Self

from deile.api import App, Comment, Forge, Issue, MergeWaits, PullRequest, Remote, UsageError
from deile_plugin_local.repository import Repository


class LocalForge(Forge):
    def __init__(self, app: App, repository: Repository) -> None:
        common = repository.common
        self.key = app.redact.within(f"local:{common.parent if common.name == '.git' else common}")
        self._store, self._redact, self._repository = app.store, app.redact.within, repository

    @classmethod
    async def connect(cls, app: App) -> Self:
        return cls(app, await Repository.find(app.git()))

    async def remote(self) -> Remote:
        return Remote(str(self._repository.common))

    async def default_branch(self) -> str:
        branch = await self._repository.default_branch()
        await self._repository.check(branch)
        return branch

    async def tip(self, branch: str) -> str | None:
        return await self._repository.tip(branch)

    async def issues(self, *, closed: bool = False) -> Sequence[Issue]:
        sql = "SELECT * FROM local_issues WHERE repo = ? AND (open OR ?) ORDER BY number"
        return [_issue(row) for row in await self._store.query(sql, self.key, closed)]

    async def issue(self, number: int) -> Issue:
        rows = await self._store.query("SELECT * FROM local_issues WHERE repo = ? AND number = ?", self.key, number)
        if not rows:
            raise UsageError(f"There is no issue #{number} in this repository. See `deile issue list --all`.")
        return _issue(rows[0])

    async def open_issue(self, title: str, body: str, labels: Collection[str] = ()) -> Issue:
        (row,) = await self._store.query(
            "INSERT INTO local_issues (repo, number, title, body, labels, author)"
            " SELECT ?, coalesce(max(number), 0) + 1, ?, ?, ?, ? FROM local_issues WHERE repo = ? RETURNING *",
            *(self.key, self._redact(title), self._redact(body), _labels(labels), await self._user(), self.key),
        )
        return _issue(row)

    async def close_issue(self, number: int) -> None:
        await self._store.query("UPDATE local_issues SET open = 0 WHERE repo = ? AND number = ?", self.key, number)

    async def relabel(self, number: int, *, add: Collection[str] = (), remove: Collection[str] = ()) -> None:
        async with self._store.transaction():
            labels = (await self.issue(number)).labels.difference(map(str.lower, remove)).union(add)
            sql = "UPDATE local_issues SET labels = ? WHERE repo = ? AND number = ?"
            await self._store.query(sql, _labels(labels), self.key, number)

    async def comments(self, on: Issue | PullRequest) -> Sequence[Comment]:
        sql = "SELECT * FROM local_comments WHERE repo = ? AND target = ? ORDER BY id"
        return [
            Comment(row["author"], row["body"], datetime.fromisoformat(row["at"]), trusted=row["key"] is None)
            for row in await self._store.query(sql, self.key, _target(on))
        ]

    async def comment(self, on: Issue | PullRequest, body: str, *, key: str | None = None) -> None:
        author = "DEILE" if key else await self._user()
        await self._store.query(
            "INSERT OR REPLACE INTO local_comments (repo, target, key, author, body, at) VALUES (?, ?, ?, ?, ?, ?)",
            *(self.key, _target(on), key, author, self._redact(body), datetime.now(UTC).isoformat()),
        )

    async def pull_request(self, branch: str) -> PullRequest | None:
        sql = "SELECT * FROM local_pulls WHERE repo = ? AND branch = ? ORDER BY number DESC LIMIT 1"
        for row in await self._store.query(sql, self.key, branch):
            stored = PullRequest(row["number"], branch, row["base"], row["head"], row["state"], row["merge_commit"])
            actual = await self._as_git_has_it(stored) if stored.state == "open" else stored
            if actual != stored:
                await self._save(actual)
            return actual
        return None

    async def open_pull_request(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        if (existing := await self.pull_request(branch)) and existing.state == "open":
            return existing
        if (head := await self.tip(branch)) is None:
            raise UsageError(f"There is no branch {branch} to open a pull request from.")
        (row,) = await self._store.query(
            "INSERT INTO local_pulls (repo, number, branch, base, head, title, body)"
            " SELECT ?, coalesce(max(number), 0) + 1, ?, ?, ?, ?, ? FROM local_pulls WHERE repo = ? RETURNING number",
            *(self.key, branch, base, head, self._redact(title), self._redact(body), self.key),
        )
        return PullRequest(row["number"], branch, base, head, "open")

    async def merge(self, pull_request: PullRequest, *, onto: str, message: str) -> None:
        current = await self.pull_request(pull_request.branch)
        if current and current.state == "merged":
            return
        if current != pull_request or await self.tip(pull_request.base) != onto:
            raise MergeWaits("A branch moved after the change was verified.")
        commit = await self._repository.merge_commit(onto, pull_request.head, self._redact(message))
        await self._repository.advance(pull_request.base, commit)
        await self._save(replace(pull_request, state="merged", merge_commit=commit))
        await self._repository.git.attempt("branch", "--delete", "--force", pull_request.branch)

    async def _as_git_has_it(self, pull: PullRequest) -> PullRequest:
        """Git is the truth: a person may have pushed, merged or deleted the branch, or a crash hidden our merge."""
        head, base = await self.tip(pull.branch), await self.tip(pull.base)
        if head and not (base and await self._repository.git.contains(base, head)):
            return replace(pull, head=head)
        # The head that was last seen decides: a branch that is reset to its base is in the base too, unmerged.
        if base and (commit := await self._repository.landing(base, pull.head)):
            return replace(pull, state="merged", merge_commit=commit)
        return replace(pull, state="closed")

    async def _save(self, pull: PullRequest) -> None:
        await self._store.query(
            "UPDATE local_pulls SET head = ?, state = ?, merge_commit = ?"
            " WHERE repo = ? AND number = ? AND state = 'open'",
            *(pull.head, pull.state, pull.merge_commit, self.key, pull.number),
        )

    async def _user(self) -> str:
        return str(self._redact(await self._repository.git("config", "--default", "you", "user.name")))


def _issue(row: Row) -> Issue:
    labels = frozenset(json.loads(row["labels"]))
    return Issue(row["number"], row["title"], row["body"], labels, bool(row["open"]), row["author"])


def _labels(labels: Collection[str]) -> str:
    return json.dumps(sorted({label.lower() for label in labels}))


def _target(on: Issue | PullRequest) -> str:
    return f"{'issue' if isinstance(on, Issue) else 'pull'} {on.number}"
