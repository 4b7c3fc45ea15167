"""What the loopback GitLab and its routes both know: the projects, the roles and an item."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

PATH, FORK = "acme/tools/app", "stranger/app"
PROJECT, FORK_PROJECT = 42, 43
REPORTER, DEVELOPER, MAINTAINER = 20, 30, 40


@dataclass
class Item:
    kind: str
    iid: int
    title: str
    description: str
    author: str
    created: float
    updated: float
    state: str = "opened"
    labels: list = field(default_factory=list)
    assignees: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    events: dict = field(default_factory=lambda: {"label": [], "state": [], "milestone": []})
    extra: dict = field(default_factory=dict)
    """Fields that are laid over its JSON."""
    branch: str = ""
    base: str = "main"
    fork: bool = False
    sha: str = ""
    reviewers: dict = field(default_factory=dict)
    checked: tuple = ()
    cached: tuple = (None, None)


def timestamp(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
