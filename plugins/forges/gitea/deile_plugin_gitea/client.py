"""Gitea's API, with paths that start at one repository."""

import itertools
from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import quote

from deile.api import Address, DeileError, Http, HttpResponse, UsageError
from deile_plugin_gitea import TOKENS, wire

_T = TypeVar("_T")

PAGE = 50
HOW = (
    "Make a token under Settings, Applications, with the scopes write:repository, write:issue, read:user and"
    " read:organization."
)


def segment(name: str) -> str:
    return quote(name, safe="")


class Client(Http):
    def __init__(self, address: Address, token: str, **timing: float) -> None:
        self.address, self.token, self.root = address, token, f"{address.site}/api/v1"
        super().__init__(f"{self.root}/repos/{address.path}", **timing)

    async def headers(self) -> Mapping[str, str]:
        return {"Authorization": f"token {self.token}"}

    def error(self, method: str, response: HttpResponse) -> DeileError:
        if response.status == 401 or (response.status == 403 and "scope" in response.message):
            return UsageError(f"Gitea rejected {TOKENS[0]}: {response.message.rstrip('.')}. {HOW}")
        return super().error(method, response)

    async def get(self, kind: type[_T], path: str, **query: str | int) -> _T:
        return (await self.request("GET", path, query=query)).parse(kind)

    async def find(self, kind: type[_T], path: str, **query: str | int) -> _T | None:
        response = await self.request("GET", path, query=query, expect=[404])
        return None if response.status == 404 else response.parse(kind)

    async def every(self, kind: type[_T], path: str) -> list[_T]:
        """All items of a list that has pages but no `Link` header."""
        found: list[_T] = []
        for page in itertools.count(1):
            response = await self.request("GET", path, query={"limit": PAGE, "page": page})
            found += (items := response.parse(list[kind]))  # type: ignore[valid-type]
            if not items or len(found) >= float(response.headers.get("x-total-count", "inf")):
                break
        return found

    async def public(self, path: str, media: str, tail: int | None = None) -> HttpResponse | None:
        """What the repository's web pages show to any visitor, if they do. They take no token."""
        url = f"{self.address.site}/{self.address.path}/{path}"
        response = await self.request("GET", url, headers={"Accept": media}, expect=range(300, 500), tail=tail)
        return response if response.status == 200 and media in response.headers.get("content-type", "") else None

    async def commit(self, ref: str) -> str | None:
        """Where a ref points. Gitea answers with all that start alike."""
        found = await self.find(list[wire.Ref], f"git/{quote(ref)}")
        return next((one.object.sha for one in found or () if one.ref == ref), None)
