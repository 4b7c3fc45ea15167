"""What a worker's server is asked, and what it answers. The names are the outside contract."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints

from deile.api import Charge, CommandResult, EnvironmentSpec, Settings, UsageError
from deile.hookspecs import Stage
from deile_plugin_fleet import config

BODY_BYTES = 4_000_000
BUNDLE_BYTES = 500_000_000
INTERRUPTED, LIMIT, TIMEOUT, WRONG = "INTERRUPTED", "LIMIT_REACHED", "WORKER_TIMEOUT", "WORKER_BAD_REQUEST"

Commit = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
Line = Annotated[str, StringConstraints(max_length=500, pattern=r"^[^\x00-\x1f]*$")]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Offer(BaseModel):
    """The caller's latest commits. The answer lists those that the server has."""

    repo: Line
    commits: list[Commit] = Field(max_length=1000)


class Code(BaseModel):
    repo: Line
    snapshot: Commit
    """Its parent is the commit to check out, and its tree is the work tree."""
    branch: Annotated[str, StringConstraints(pattern=r"^\w[^\x00-\x20]{0,250}$")] = "work"
    litter: tuple[Line, ...] = ()
    name: Line = "DEILE"
    email: Line = "deile@localhost"


class Budget(BaseModel):
    micros: int = Field(ge=0)
    chosen: bool = True
    providers: dict[Line, "Budget"] = {}
    """Tighter ones, each for the calls to one provider."""


class Commands(BaseModel):
    """As in `VerifyRequest`."""

    tests: bool = True
    only: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    baseline: bool = False


class Earlier(BaseModel):
    repo: Line = ""


class Dispatch(BaseModel):
    brief: str = Field(min_length=1, max_length=1_000_000)
    channel_id: Line = Field(min_length=1)
    wait_for_result: bool = True
    stage: Stage | None = None
    persona: Line | None = None
    preferred_model: Line | None = None
    cli_model: Line | None = None
    preferred_reasoning: Line | None = None
    resume_session_id: Line | None = None
    prev_task_id: Line | None = None
    timeout_s: Seconds | None = None
    history: str | list[Any] | None = None
    attachments: list[Any] | None = None
    resume: Earlier | None = None

    task_id: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{12,32}$")] | None = None
    """A caller that names its task can always repeat the request."""
    code: Code | None = None
    budget: Budget | None = None
    fresh_above: float | None = None
    heartbeat_s: Seconds | None = None
    """The task is stopped if nobody asks for it for so long."""
    environment: EnvironmentSpec | None = None
    """The server builds and caches it."""
    trial: Commands | None = None
    traceparent: Line | None = Field(default=None, exclude=True)
    """From the header of that name."""


class Result(BaseModel):
    task_id: str
    channel_id: str = ""
    repo: str = ""
    stage: str | None = None
    branch: str | None = None
    model: str | None = None
    brief: str = ""
    workdir: str = ""
    attempt: int = 1
    prev_task_id: str | None = None
    started_at: float = 0
    finished_at: float | None = None
    ok: bool | None = None
    """None while it runs."""
    session_id: str | None = None
    result: str = ""
    error_code: str | None = None
    error: str | None = None
    failure: str | None = None
    """As in `ProviderError`, or the account of the cap that was reached."""
    retry_after: float | None = None
    start: str | None = None
    """The commit that it was given."""
    head: str | None = None
    files: list[str] = []
    trials: list[CommandResult] = []
    charges: list[Charge] = []
    """So far, and only ever added to."""
    progress_lines: list[str] = []
    progress_count: int = 0


def account(task: str, provider: str = "") -> str:
    """On a server, what a task's costs are filed and capped under."""
    return f"task {task} {provider}".rstrip()


SERVER = "X-Deile-Server"
"""The header that names the server which a request is meant for."""


def token(settings: Settings, kind: str) -> str:
    for given in map(settings.variables, config.families(kind)):
        found = given.get("BEARER_TOKEN") or given.get("AUTH_TOKEN")
        if not found and (file := given.get("AUTH_TOKEN_FILE")):
            found = Path(file).expanduser().read_text("utf-8-sig", errors="replace")
        if found is not None:
            if len(found := found.strip()) < 16 or not all("!" <= letter <= "~" for letter in found):
                raise UsageError(
                    "A worker's token is 16 or more ASCII characters, with no space: `openssl rand -hex 24`."
                )
            return found
    raise UsageError("Set DEILE_WORKER_BEARER_TOKEN, to the same secret for a worker's server and for its callers.")
