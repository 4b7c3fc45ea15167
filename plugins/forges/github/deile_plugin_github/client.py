"""Requests about one repository: where they go, what they carry, and what a refusal means."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar
from urllib.parse import quote, urlsplit

from deile.api import (
    Address,
    App,
    DeileError,
    HostedForge,
    Http,
    HttpError,
    HttpResponse,
    NotFound,
    RetryLater,
    UsageError,
)
from deile_plugin_github import API_PREFIX, wire

_T = TypeVar("_T")

PAGE = 100
# The version after this one drops `merge_commit_sha`, and older Enterprise Servers do not know it.
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_THROTTLED = re.compile("rate limit|abuse detection|submitted too quickly", re.IGNORECASE)


def endpoints(site: str, prefix: str) -> tuple[str, str]:
    """The root of the REST API, and the address of GraphQL."""
    host, prefix = urlsplit(site).hostname or "", prefix.strip("/") or "api"
    if host == "github.com" or (host.endswith(".ghe.com") and prefix == "api"):
        return f"https://api.{host}", f"https://api.{host}/graphql"
    root = f"{site}/{'api/v3' if prefix == 'api' else prefix}"
    return root, f"{root.removesuffix('/v3')}/graphql"


def bearing(token: str) -> Mapping[str, str]:
    return {**_HEADERS, "Authorization": f"Bearer {token}"}


class Client(Http):
    """It acts with a token that it was given."""

    def __init__(self, app: App, address: Address, token: str, variable: str) -> None:
        root, self._graphql = endpoints(address.site, app.settings[API_PREFIX])
        timing = HostedForge.timing(app)
        super().__init__(root, **timing)
        self.address, self.path, self.delay_s = address, address.path, timing["retry_delay_s"]
        self.write_gap_s = 1.0 if root == "https://api.github.com" else 0.0
        self._token, self._variable = token, variable
        self._in_actions = app.env.get("GITHUB_ACTIONS") == "true"

    @property
    def repo(self) -> str:
        return f"repos/{self.path}"

    async def token(self) -> str:
        return self._token

    async def headers(self) -> Mapping[str, str]:
        return bearing(await self.token())

    async def sign_in(self) -> tuple[str, wire.Repository]:
        """The login that it acts as, and the repository."""
        return await self._login(), await self.repository()

    async def repository(self) -> wire.Repository:
        reply = await self.request("GET", self.repo, expect=[404])
        if reply.status == 404:
            raise UsageError(
                f"{self.address.site} has no repository {self.path} that {self._variable} may see. Check forge.repo"
                " and the origin remote, and give access to that repository."
            )
        found = reply.parse(wire.Repository)
        self.path = found.full_name  # After a renaming, only this name finds a branch's pull requests.
        return found

    async def get(self, kind: type[_T], path: str) -> _T:
        return (await self.request("GET", f"{self.repo}/{path}")).parse(kind)

    async def every(self, kind: type[_T], path: str) -> list[_T]:
        """All items of a list that grows at its end."""
        path = f"{self.repo}/{path}"
        items = await self.listed(kind, path, {"per_page": PAGE})
        # A full last page stays "not modified" when another appears after it, and a 304 need not link to that one.
        if items and len(items) % PAGE == 0:
            items += await self.listed(kind, path, {"per_page": PAGE, "page": len(items) // PAGE + 1})
        return items

    async def tip(self, branch: str) -> str | None:
        reply = await self.request("GET", f"{self.repo}/git/ref/heads/{quote(branch)}", expect=[404, 409])
        return reply.parse(wire.Ref).sha if reply.status == 200 else None

    async def rules(self, branch: str) -> list[wire.Rule]:
        """Some plans and releases have no rulesets, and refuse the question."""
        with suppress(HttpError, NotFound):
            return await self.every(wire.Rule, f"rules/branches/{quote(branch)}")
        return []

    async def graphql(self, query: str, **variables: object) -> wire.Graph:
        """An empty answer, where GraphQL is not to be had."""
        try:
            body = {"query": query, "variables": variables}
            reply = await self.request("POST", self._graphql, json=body, repeatable=True)
        except (HttpError, NotFound):
            return wire.Graph.model_validate({})
        answer = reply.parse(wire.Graph)
        if any(problem.type.startswith("RATE_LIMIT") for problem in answer.errors):
            raise RetryLater("GitHub limits the rate of GraphQL queries.", after=_asked(reply.headers))
        return answer

    def limited(self, response: HttpResponse) -> float | None:
        if response.status == 429 or (response.status in (403, 422) and _THROTTLED.search(response.message)):
            return _asked(response.headers) or 0
        return _asked(response.headers) if response.status == 403 else None

    def error(self, method: str, response: HttpResponse) -> DeileError:
        if response.status == 401:
            return UsageError(
                f"{self.address.site} rejected {self._variable}: {response.message}. Make a new token at"
                f" {self.address.site}/settings/tokens, with the repo scope."
            )
        refusal = super().error(method, response)
        if response.status in (404, 410):
            return NotFound(str(refusal))
        if response.status == 403:
            wanted = response.headers.get("x-accepted-github-permissions") or "write access and the repo scope"
            return HttpError(f"{refusal}. Check that {self._variable} has {wanted}.", response)
        return refusal

    async def _login(self) -> str:
        # An installation's token, such as the one of Actions, belongs to no user, but GraphQL names its bot.
        if not self._token.startswith("ghs_"):
            reply = await self.request("GET", "user", expect=[403, 404])
            if reply.status == 404:
                raise UsageError(f"{self.base} is not GitHub's API. Check DEILE_GITHUB_HOST and {API_PREFIX.key}.")
            if reply.status == 200:
                return reply.parse(wire.Account).login
            if "integration" not in reply.message:
                raise UsageError(str(self.error("GET", reply)))
        if bot := (await self.graphql("query { viewer { login } }")).viewer:
            return bot.removesuffix("[bot]") + "[bot]"
        if self._in_actions:
            return "github-actions[bot]"
        raise UsageError(f"GitHub does not say whose {self._variable} is. Use a person's token, or set GITHUB_APP_ID.")


def _asked(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(float(headers["retry-after"]), 0.01)
    with suppress(KeyError, ValueError):
        if headers["x-ratelimit-remaining"] == "0":
            now = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time.time()
            return max(float(headers["x-ratelimit-reset"]) - now, 1)
    return None
