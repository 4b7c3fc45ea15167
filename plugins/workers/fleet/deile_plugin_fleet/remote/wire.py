"""The requests and responses of a worker's server. Field names are part of the HTTP API and must not change."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints

from deile.hookspecs import Stage
from deile.internal import Charge, EnvironmentSpec
from deile_support.verification import CommandResult, Rerun

BODY_BYTES = 4_000_000
BUNDLE_BYTES = 500_000_000

SERVER_HEADER = "X-Deile-Server"
"""Names the server that a request is meant for. A server with another name rejects the request."""

BUDGET_NAME = "the caller's budget"

# The values of `error_code` that the client acts on.
INTERRUPTED = "INTERRUPTED"
LIMIT = "LIMIT_REACHED"
TIMEOUT = "WORKER_TIMEOUT"
BAD_REQUEST = "WORKER_BAD_REQUEST"

Commit = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
ShortText = Annotated[str, StringConstraints(max_length=500, pattern=r"^[^\x00-\x1f]*$")]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Offer(BaseModel):
    """The caller's latest commits. The response lists those that the server already has."""

    repo: ShortText
    commits: list[Commit] = Field(max_length=1000)


class Code(BaseModel):
    """The code that a task works on, which the caller has already uploaded."""

    repo: ShortText
    snapshot: Commit
    """Its parent is the commit to check out, and its tree is the work tree."""
    branch: Annotated[str, StringConstraints(pattern=r"^\w[^\x00-\x20]{0,250}$")] = "work"
    litter: tuple[ShortText, ...] = ()
    """Patterns for generated files, which are never sent back."""
    name: ShortText = "DEILE"
    email: ShortText = "deile@localhost"


class Budget(BaseModel):
    """The most that a task may spend."""

    micros: int = Field(ge=0)
    """The limit in millionths of a US dollar."""
    providers: dict[ShortText, "Budget"] = {}
    """Lower limits for the calls to particular providers."""
    on_request: bool = False
    """Whether the caller shares this money with other work, so that the task must ask for it with a `GrantRequest`."""


class GrantRequest(BaseModel):
    """A task's request for the money for its next model call, in millionths of a US dollar."""

    number: int
    provider: ShortText
    least: int = Field(ge=0)
    """The cost with the shortest useful reply."""
    most: int = Field(ge=0)


class Grant(BaseModel):
    """The body of `POST /v1/dispatches/ID/grant`, which answers the request with this `number`."""

    number: int
    totals: dict[ShortText, int]
    """By provider, all that the task has been granted so far."""


class VerifyCommands(BaseModel):
    """The fields of a `VerifyRequest` that say what to run."""

    tests: bool = True
    only: tuple[str, ...] = ()
    reruns: tuple[Rerun, ...] = ()
    commands: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    baseline: bool = False


class ResumeOptions(BaseModel):
    repo: ShortText = ""


class Dispatch(BaseModel):
    """The body of `POST /v1/dispatch`."""

    brief: str = Field(min_length=1, max_length=1_000_000)
    channel_id: ShortText = Field(min_length=1)
    """Tasks with the same channel id share a work directory, and run one at a time."""
    wait_for_result: bool = True
    stage: Stage | None = None
    persona: ShortText | None = None
    preferred_model: ShortText | None = None
    cli_model: ShortText | None = None
    preferred_reasoning: ShortText | None = None
    resume_session_id: ShortText | None = None
    prev_task_id: ShortText | None = None
    timeout_s: Seconds | None = None
    history: str | list[Any] | None = None
    attachments: list[Any] | None = None
    """Not supported. It is read so that the task is rejected, and not run without its attachments."""
    resume: ResumeOptions | None = None
    """Not supported. It is read so that a task which names a repository is rejected, and not run without code."""

    task_id: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{12,32}$")] | None = None
    """Chosen by the caller, which makes the request safe to repeat."""
    code: Code | None = None
    budget: Budget | None = None
    fresh_above: float | None = None
    """Start a new session if the resumed one fills more than this share of the model's context window."""
    deny: tuple[str, ...] = ()
    """Permission rules for tool calls that must not run, in addition to the server's own."""
    heartbeat_s: Seconds | None = None
    """The task is stopped if nobody polls it for this many seconds."""
    environment: EnvironmentSpec | None = None
    """The server builds and caches this environment."""
    trial: VerifyCommands | None = None
    """If given, the server runs these commands in place of a model."""
    traceparent: ShortText | None = Field(default=None, exclude=True)
    """Copied from the HTTP header of the same name."""


class TaskState(BaseModel):
    """All that a server knows about a task."""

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
    """Whether the task succeeded. None while it is running."""
    session_id: str | None = None
    result: str = ""
    error_code: str | None = None
    error: str | None = None
    failure: str | None = None
    """The `failure` of a `ProviderError`, or the account of the cap that was reached."""
    retry_after: float | None = None
    start: str | None = None
    """The commit that the task started from."""
    head: str | None = None
    files: list[str] = []
    trials: list[CommandResult] = []
    """For a verification task, the result of each command."""
    charges: list[Charge] = []
    """The charges so far. The list only grows."""
    grant_request: GrantRequest | None = None
    returned: dict[str, int] = {}
    """By provider, how much of its grants the task has given up."""
    progress_lines: list[str] = []
    progress_count: int = 0


def account(task: str, provider: str = "") -> str:
    """The ledger account under which a server records and caps a task's costs."""
    return f"task {task} {provider}".rstrip()


def task_lease(task: str) -> str:
    """The name of the lease that a caller holds while it polls a task."""
    return f"ticket {task}"
