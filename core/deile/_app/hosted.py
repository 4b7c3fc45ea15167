"""What forges on a server share: the token's way to git, posted text that stays text, and writes that can repeat."""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import re
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, ClassVar

from deile._contracts.errors import UsageError
from deile._contracts.forge import Address, Comment, Forge, Issue, PullRequest, Remote
from deile._contracts.text import defuse, one_line
from deile._settings import declared
from deile._system.http import Http, HttpResponse

if TYPE_CHECKING:
    from deile._app.app import App

Item = Issue | PullRequest

_MARKER = re.compile(r"\A\s*<!-- deile:([\w:./-]+) -->\s*")
_TRUST_S = 60
_CUT = "\n\n[The rest was too long to post.]"


class HostedForge(Forge):
    """A subclass sends its requests through `self.http`, and leaves the making of any posted text to this class."""

    hosted = True
    body_limit: ClassVar[int] = 60_000
    """The most characters that it posts at once."""
    account: str
    """The login that the token acts as. `connect` sets it."""

    def __init__(self, app: App, address: Address, http: Http) -> None:
        self.address, self.http = address, http
        self.key = f"{address.site.partition('://')[2]}/{address.path}".lower()
        self._app = app
        self._writers: dict[str, tuple[float, bool]] = {}
        app.runtime.cleanup.push_async_callback(http.close)

    @staticmethod
    def timing(app: App) -> dict[str, float]:
        """The user's choices for `Http`."""
        return {"timeout_s": app.settings[declared.FORGE_TIMEOUT], "retry_delay_s": app.settings[declared.FORGE_DELAY]}

    @staticmethod
    def token(app: App, address: Address, variables: Sequence[str], how: str) -> str:
        """The token in one of these variables. `how` tells someone who has none how to make one."""
        if not (token := app.settings.credentials(variables).key):
            raise UsageError(
                f"{address.path} is on {address.site}, and {variables[0]} is not set. {how} To keep issues and merges"
                " on this machine instead, run `deile settings set forge.kind local`."
            )
        if not re.fullmatch(r"[!-~]+", token):
            raise UsageError(f"{variables[0]} holds a space or a character that no token has. Copy it again.")
        return token

    @abstractmethod
    async def git_login(self) -> tuple[str, str]:
        """The user name and the password with which git may push."""

    @abstractmethod
    async def has_write_access(self, login: str) -> bool:
        """Ask the forge. An account that it does not know has none; any other doubt raises."""

    @abstractmethod
    async def own_issues(self) -> Sequence[Issue]:
        """The issues that this account opened last, fifty or more, in any state."""

    @abstractmethod
    async def post_issue(self, title: str, body: str, labels: Collection[str]) -> Issue: ...

    @abstractmethod
    async def patch_issue(
        self, issue: Issue, text: tuple[str, str] | None, assignee: str | None, close: bool
    ) -> None: ...

    @abstractmethod
    async def post_comment(self, on: Item, body: str, *, replacing: Comment | None, thread: str | None) -> None: ...

    @abstractmethod
    async def post_pull_request(self, branch: str, base: str, title: str, body: str) -> PullRequest | None:
        """None if the forge says that one is open already."""

    def unmark(self, body: str | None, author: str) -> tuple[str, str | None]:
        """A text as it was read, without the marker that it was posted with; and its key, if this account wrote it."""
        text = (body or "").replace("\r\n", "\n")
        marker = _MARKER.match(text) if author.lower() == self.account.lower() else None
        return (text[marker.end() :], marker[1]) if marker else (text, None)

    async def remote(self) -> Remote:
        secret = base64.b64encode(":".join(login := await self.git_login()).encode()).decode()
        self._app.redact.learn([login[1], secret])
        url, given = f"{self.address.site}/{self.address.path}.git", int(self._app.env.get("GIT_CONFIG_COUNT") or 0)
        # Git would send the header on to wherever a redirect points, and ask the user's helpers after a refusal.
        config = [(f"http.{url}.extraHeader", ""), (f"http.{url}.extraHeader", f"Authorization: Basic {secret}")]
        config += [("http.followRedirects", "false"), ("credential.helper", "")]
        config += [("http.lowSpeedLimit", "1"), ("http.lowSpeedTime", "120")]
        variables = {"GIT_CONFIG_COUNT": str(given + len(config)), "GIT_ASKPASS": "", "GIT_TRACE_REDACT": "1"}
        for index, (key, value) in enumerate(config, given):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return Remote(url, variables)

    async def can_write(self, login: str) -> bool:
        if not login or login.lower() == self.account.lower():
            return bool(login)
        now = time.monotonic()
        self._writers = {name: known for name, known in self._writers.items() if known[0] > now}
        if (known := self._writers.get(login)) is None:
            known = self._writers[login] = now + _TRUST_S, await self.has_write_access(login)
        return known[1]

    async def open_issue(self, title: str, body: str, labels: Collection[str] = (), *, key: str | None = None) -> Issue:
        if key and (opened := next((issue for issue in await self.own_issues() if issue.key == key), None)):
            return opened
        return await self.post_issue(self.outgoing_title(title), self.outgoing(body, key), labels)

    async def edit_issue(
        self, number: int, *, text: tuple[str, str] | None = None, assignee: str | None = None, close: bool = False
    ) -> None:
        issue = await self.issue(number)
        text = text and (self.outgoing_title(text[0]), self.outgoing(text[1], issue.key))
        assignee, close = None if assignee in issue.assignees else assignee, close and issue.open
        if text or assignee or close:
            await self.patch_issue(issue, text, assignee, close)

    async def comment(self, on: Item, body: str, *, key: str | None = None, thread: str | None = None) -> None:
        text = self.outgoing(body, key, calls=key is None)
        earlier = next((found for found in await self.comments(on) if found.key == key), None) if key else None
        if not earlier or earlier.body.strip() != self.unmark(text, self.account)[0]:
            await self.post_comment(on, text, replacing=earlier, thread=thread)

    async def open_pull_request(
        self, branch: str, base: str, title: str, body: str, *, closes: int | None = None
    ) -> PullRequest:
        if (pull := await self.pull_request(branch)) and pull.state == "open":
            return pull
        # A model's title must not make it a draft, which nothing would ever take back.
        title = re.sub(r"^(\W*(draft|wip)\b[\s:\])]*)+", "", title, flags=re.IGNORECASE) or branch
        # First, for it would count for nothing in a code fence that the body leaves open.
        text = (f"Closes #{closes}\n\n" if closes else "") + self.outgoing(body)
        pull = await self.post_pull_request(branch, base, self.outgoing_title(title), text)
        if (pull := pull or await self.pull_request(branch)) and pull.state == "open":
            return pull
        raise UsageError(f"The forge neither opens a pull request from {branch} nor shows one. Open it yourself.")

    def outgoing(self, text: str, key: str | None = None, *, calls: bool = False) -> str:
        """Any text as it may be posted. With `calls`, a mention of DEILE itself still works."""
        text = self._app.redact.within(text).replace("\0", "").strip()
        spared = self._app.settings[declared.BOT].lstrip("@") if calls else None
        if len(defuse(text, spared)) > self.body_limit:
            text = defuse(text, spared)[: self.body_limit - len(_CUT)] + _CUT
        return (f"<!-- deile:{key} -->\n\n" if key else "") + defuse(
            text, spared
        )  # Last, for a cut can make a command.

    def outgoing_title(self, title: str) -> str:
        return self.outgoing(one_line(self._app.redact(title), 200))[:250]

    def signed(self, headers: Mapping[str, str], body: bytes, secret: str) -> bool:
        expected = "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        return hmac.compare_digest(headers.get("x-hub-signature-256", "").encode(), expected.encode())

    async def recent(
        self,
        cursor: str | None,
        lag_s: float,
        lists: Callable[[datetime | None], Sequence[AsyncIterator[tuple[HttpResponse, Sequence[Item]]]]],
        *,
        newest_first: bool = True,
    ) -> tuple[Sequence[Item], str]:
        """`changes`, from lists that yield each page with its items: those changed since a moment, or all open ones.

        `lag_s` is how late a change may show in a list, or how early it may be dated. Time is the forge's own.
        A list that is `newest_first` need not filter by the moment: it is read only as far as it has news.
        """
        moment, *digests = json.loads(cursor) if cursor else [None]
        since, started, found, fresh = moment and datetime.fromisoformat(moment), None, list[Item](), []
        for pages, known in zip(lists(since), [*digests, *[None] * 9], strict=False):
            digest = None
            async for page, items in pages:
                started = started or _dated(page)
                if digest is None:
                    digest = hashlib.sha256(json.dumps(list(map(vars, items)), default=_plain).encode()).hexdigest()
                    if newest_first and items and digest == known:
                        break
                    # Times are whole seconds: what has just changed can change again and still look the same.
                    if any(item.updated >= _dated(page) - timedelta(seconds=1) for item in items):
                        digest = ""
                found += [item for item in items if not since or item.updated >= since]
                if newest_first and since and items and items[-1].updated < since:
                    break
            fresh.append(digest)
        return found, json.dumps([((started or datetime.now(UTC)) - timedelta(seconds=lag_s)).isoformat(), *fresh])


def _dated(page: HttpResponse) -> datetime:
    return (
        parsedate_to_datetime(page.headers["date"]).replace(tzinfo=UTC) if "date" in page.headers else datetime.now(UTC)
    )


def _plain(value: object) -> object:
    return sorted(value) if isinstance(value, frozenset) else str(value)
