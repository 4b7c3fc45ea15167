"""GitLab's replies, as far as they are read."""

import re
from datetime import UTC, date, datetime
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, BeforeValidator

_DEVELOPER = 30


class User(BaseModel):
    id: int = 0
    username: str = ""
    bot: bool = False

    @property
    def robot(self) -> bool:
        # Most replies leave `bot` out, but the accounts of access tokens have telling names.
        return self.bot or bool(re.match(r"(project|group)_\d+_bot|service_account_", self.username))


Someone = Annotated[User, BeforeValidator(lambda user: user or {})]
Users = Annotated[list[User], BeforeValidator(lambda users: users or [])]


class Member(BaseModel):
    access_level: int
    state: str
    membership_state: str | None = None
    expires_at: date | None = None

    @property
    def writes(self) -> bool:
        # An expired membership is listed until a background job removes it.
        current = not self.expires_at or self.expires_at > datetime.now(UTC).date()
        active = self.state == "active" and self.membership_state in (None, "active")
        return current and active and self.access_level >= _DEVELOPER


class Project(BaseModel):
    id: int
    path_with_namespace: str
    default_branch: str | None = None
    squash_option: str | None = None
    builds_access_level: str | None = None
    only_allow_merge_if_pipeline_succeeds: bool | None = None
    allow_merge_on_skipped_pipeline: bool | None = None
    merge_pipelines_enabled: bool | None = None
    merge_trains_enabled: bool | None = None


class Issuable(BaseModel):
    iid: int
    title: str
    state: str
    updated_at: AwareDatetime
    labels: list[str]
    description: str | None = None
    author: Someone = User()
    assignees: Users = []
    web_url: str = ""


class Issue(Issuable):
    user_notes_count: int = 0
    moved_to_id: int | None = None


class Pipeline(BaseModel):
    id: int
    sha: str
    status: str
    ref: str | None = None
    source: str | None = None
    project_id: int | None = None
    web_url: str = ""


class MergeRequest(Issuable):
    source_branch: str
    target_branch: str
    source_project_id: int | None = None
    sha: str | None = None
    merge_commit_sha: str | None = None
    squash_commit_sha: str | None = None
    reviewers: Users = []
    draft: bool = False
    detailed_merge_status: str | None = None
    merge_error: str | None = None
    head_pipeline: Pipeline | None = None


class Status(BaseModel):
    """A job, or what an outside system reported."""

    id: int
    name: str
    status: str
    pipeline_id: int | None = None
    ref: str | None = None
    allow_failure: bool | None = None
    description: str | None = None
    target_url: str | None = None

    def within(self, pipeline: Pipeline) -> bool:
        # Releases before late 2023 do not name the pipeline.
        return self.pipeline_id == pipeline.id if self.pipeline_id else self.ref == pipeline.ref


class Commit(BaseModel):
    id: str
    parent_ids: list[str] | None = None


class Branch(BaseModel):
    commit: Commit


class Label(BaseModel):
    name: str


class Event(BaseModel):
    created_at: AwareDatetime


class LabelEvent(Event):
    action: str
    user: Someone = User()
    label: Label | None = None


class Position(BaseModel):
    new_path: str | None = None
    old_path: str | None = None
    new_line: int | None = None
    old_line: int | None = None

    @property
    def place(self) -> str:
        path, line = (self.new_path, self.new_line) if self.new_line else (self.old_path, self.old_line)
        return f"{path}:{line}" if line else self.new_path or ""


class Note(Event):
    id: int
    system: bool
    body: str | None = None
    updated_at: AwareDatetime | None = None
    author: Someone = User()
    position: Position | None = None
    internal: bool | None = None
    confidential: bool | None = None

    @property
    def touched(self) -> datetime:
        return max(self.created_at, self.updated_at or self.created_at)


class Discussion(BaseModel):
    id: str
    individual_note: bool
    notes: list[Note]


class Reviewer(Event):
    user: Someone = User()
    state: str = ""
