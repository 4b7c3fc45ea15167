"""Naming an issue or a pull request. On some forges the two are numbered apart."""

from __future__ import annotations

import re
from typing import NamedTuple

from deile.api import Forge, Issue, NotFound, PullRequest

Item = Issue | PullRequest

_ISSUE_BRANCH = re.compile(r"auto/(?:[\w-]+/)?issue-([0-9]{1,15})(?:-[0-9]+)?")


class Missing(NotFound):
    """The item itself, and not something that a step looked for."""


class Place(NamedTuple):
    number: int
    pull: bool = False

    @classmethod
    def of(cls, item: Item) -> Place:
        return cls(item.number, isinstance(item, PullRequest))

    @classmethod
    def parse(cls, text: str) -> Place | None:
        """`7` and `#7` are an issue, and `!7` or `pr-7` a pull request."""
        match = re.fullmatch(r"(?:#|(!|pr-))?([0-9]{1,15})", text.strip().lower())
        return match and cls(int(match[2]), bool(match[1]))

    def __str__(self) -> str:
        return f"{'!' if self.pull else '#'}{self.number}"

    @property
    def slug(self) -> str:
        """For folders, refs and command lines."""
        return f"pr-{self.number}" if self.pull else str(self.number)

    def subject(self, forge: Forge) -> str:
        """What its records and costs are filed under."""
        return f"{forge.key}{self}"

    def branch(self, identity: str, suffix: str = "") -> str:
        owner = "" if identity == "default" else f"{identity}/"
        return f"auto/{owner}{'pr' if self.pull else 'issue'}-{self.number}{suffix}"

    async def fetch(self, forge: Forge) -> Item:
        try:
            item = await (forge.pull_request(self.number) if self.pull else forge.issue(self.number))
        except NotFound as error:
            raise Missing(str(error)) from error
        if not item:
            raise Missing(f"There is no pull request {self.number} in this repository.")
        return item


def issue_behind(pull: PullRequest) -> Place | None:
    """The issue whose branch this is. A fork's branch can have any name."""
    match = None if pull.fork else _ISSUE_BRANCH.fullmatch(pull.branch)
    return Place(int(match[1])) if match else None


def is_open(item: Item) -> bool:
    return item.open if isinstance(item, Issue) else item.state == "open"
