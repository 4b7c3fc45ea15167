"""Requests to one project."""

from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import quote

from deile.api import DeileError, Http, HttpResponse, Issue, NotFound, PullRequest, UsageError
from deile_plugin_gitlab import TOKENS, wire

_T = TypeVar("_T")

PAGE = 100
HOW = "Create an access token with the api scope, for an account with the Developer role or a higher one."


class Client(Http):
    project: wire.Project
    """`find` sets it."""

    def __init__(self, site: str, version: int, token: str, **timing: float) -> None:
        super().__init__(f"{site}/api/v{version}", **timing)
        self.token = token
        self.write_gap_s = 1.0 if site == "https://gitlab.com" else 0.0  # It takes 60 notes a minute.

    async def headers(self) -> Mapping[str, str]:
        return {"Authorization": f"Bearer {self.token}"}  # Unlike PRIVATE-TOKEN, this carries OAuth tokens too.

    def error(self, method: str, response: HttpResponse) -> DeileError:
        if response.status == 401 or (response.status == 403 and "insufficient_" in response.message):
            return UsageError(f"GitLab rejected {' or '.join(TOKENS)}: {response.message}. {HOW}")
        if response.status == 404:
            return NotFound(f"GitLab has nothing at {response.url}, or hides it from this token.")
        return super().error(method, response)

    async def find(self, path: str) -> None:
        reply = await self.request("GET", f"projects/{quote(path, safe='')}", expect=[404])
        if reply.status == 404:
            raise UsageError(
                f"{self.base} has no project {path} that {TOKENS[0]} can see. Check forge.repo, and that no proxy in"
                " front of GitLab decodes %2F."
            )
        self.project = reply.parse(wire.Project)

    def at(self, path: str) -> str:
        """By number, for writes to the old path of a project that has moved are refused."""
        return f"projects/{self.project.id}/{path}"

    def of(self, item: Issue | PullRequest) -> str:
        return self.at(f"{'issues' if isinstance(item, Issue) else 'merge_requests'}/{item.number}")

    async def one(self, kind: type[_T], path: str) -> _T:
        return (await self.request("GET", path)).parse(kind)

    async def maybe(self, kind: type[_T], path: str) -> _T | None:
        reply = await self.request("GET", path, expect=[404])
        return None if reply.status == 404 else reply.parse(kind)

    async def every(self, kind: type[_T], path: str, **query: str | int) -> list[_T]:
        return await self.listed(kind, path, {"per_page": PAGE, **query})

    async def user(self, login: str) -> wire.User | None:
        users = await self.every(wire.User, "users", username=login)
        return next((user for user in users if user.username.lower() == login.lower()), None)

    async def tip(self, branch: str) -> str | None:
        found = await self.maybe(wire.Branch, self.at(f"repository/branches/{quote(branch, safe='')}"))
        return found.commit.id if found else None
