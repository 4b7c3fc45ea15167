"""The names of `deile.api`, for type checkers. `__init__.py` imports each on first use."""

from deile._agent.agent import Agent
from deile._agent.foreground import Foreground
from deile._agent.sessions import Sessions, SessionSummary, StoredMessage
from deile._app.app import App
from deile._app.hosted import HostedForge
from deile._cli.options import model_options, with_app
from deile._cli.runner import run_command
from deile._contracts.errors import DeileError, LimitReached, NotFound, RetryLater, UsageError
from deile._contracts.events import (
    Edited,
    Event,
    Listener,
    Notice,
    ReasoningDelta,
    Replied,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from deile._contracts.failures import ProviderError
from deile._contracts.forge import (
    Address,
    CiCheck,
    Comment,
    Forge,
    Happening,
    Issue,
    Label,
    MergeWaits,
    PullRequest,
    Remote,
)
from deile._contracts.messages import AssistantMessage, Image, Message, Native, ToolCall, ToolResult, Usage, UserMessage
from deile._contracts.money import Cap, Spend, format_usd, to_micros
from deile._contracts.observer import Observer
from deile._contracts.provider import Billed, Chunk, Provider, Reply, Request, ToolSchema
from deile._contracts.retry import backoff
from deile._contracts.text import defuse, first_line, one_line
from deile._contracts.tool import Connect, Execute, Need, Read, Tool, ToolContext, ToolError, Write
from deile._contracts.worker import Outcome, Task, Worker
from deile._models.models import Model, Models
from deile._settings.settings import Credentials, Settings
from deile._state.accounts import Charge
from deile._state.ledger import Entry, Record
from deile._state.secrets import REDACTION_MARK
from deile._system.files import write_atomically
from deile._system.git import Git, GitError
from deile._system.http import Http, HttpError, HttpResponse
from deile._system.lease import LeaseHeld
from deile._system.process import Finished, Process, detach, run
from deile._system.recipe import Recipe, detect_recipe
from deile._system.sandbox import Sandbox
from deile._system.scratch import scratch_folder
from deile._system.server import serving

__all__ = [
    "REDACTION_MARK",
    "Address",
    "Agent",
    "App",
    "AssistantMessage",
    "Billed",
    "Cap",
    "Charge",
    "Chunk",
    "CiCheck",
    "Comment",
    "Connect",
    "Credentials",
    "DeileError",
    "Edited",
    "Entry",
    "Event",
    "Execute",
    "Finished",
    "Foreground",
    "Forge",
    "Git",
    "GitError",
    "Happening",
    "HostedForge",
    "Http",
    "HttpError",
    "HttpResponse",
    "Image",
    "Issue",
    "Label",
    "LeaseHeld",
    "LimitReached",
    "Listener",
    "MergeWaits",
    "Message",
    "Model",
    "Models",
    "Native",
    "Need",
    "NotFound",
    "Notice",
    "Observer",
    "Outcome",
    "Process",
    "Provider",
    "ProviderError",
    "PullRequest",
    "Read",
    "ReasoningDelta",
    "Recipe",
    "Record",
    "Remote",
    "Replied",
    "Reply",
    "Request",
    "RetryLater",
    "Sandbox",
    "SessionSummary",
    "Sessions",
    "Settings",
    "Spend",
    "StoredMessage",
    "Task",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolFinished",
    "ToolResult",
    "ToolSchema",
    "ToolStarted",
    "Usage",
    "UsageError",
    "UserMessage",
    "Worker",
    "Write",
    "backoff",
    "defuse",
    "detach",
    "detect_recipe",
    "first_line",
    "format_usd",
    "model_options",
    "one_line",
    "run",
    "run_command",
    "scratch_folder",
    "serving",
    "to_micros",
    "with_app",
    "write_atomically",
]
