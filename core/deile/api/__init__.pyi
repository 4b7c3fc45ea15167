"""The names of `deile.api`. `__init__.py` reads this file, and imports each name on first use."""

from deile._agent.agent import Agent
from deile._agent.assignment import Assignment, Question
from deile._agent.foreground import Foreground
from deile._agent.personas import find_persona
from deile._agent.sessions import Sessions, SessionSummary, StoredMessage
from deile._app.app import App
from deile._cli.options import by_a_person, model_options, speak_for_an_agent, with_app, yes_option
from deile._cli.runner import command_result, run_command
from deile._contracts.answer import Answer, Unreadable
from deile._contracts.capabilities import Capability, Persona, Personas
from deile._contracts.environments import BaseUnusable, EnvironmentSpec, PreparedCheckout, Progress
from deile._contracts.errors import DeileError, LimitReached, NotFound, Paused, RetryLater, UsageError
from deile._contracts.events import (
    Event,
    Listener,
    Notice,
    ReasoningDelta,
    Replied,
    Subtask,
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
from deile._contracts.telemetry import Attributes, Role, Telemetry
from deile._contracts.text import first_line, one_line, printable
from deile._contracts.tool import Connect, Execute, Need, Read, Tool, ToolContext, ToolError, Write
from deile._contracts.worker import Outcome, Task, Worker
from deile._models.effort import native_effort
from deile._models.meter import Meter, Reservation
from deile._models.models import Model, Models
from deile._models.router import retry_wait
from deile._settings.settings import Credentials, Settings
from deile._state.accounts import Charge
from deile._state.ledger import Entry, Record
from deile._state.secrets import REDACTION_MARK
from deile._system.files import read_text, write_atomically
from deile._system.git import Git, GitError
from deile._system.lease import LeaseHeld
from deile._system.paths import find_program
from deile._system.process import Finished, Process, run, start
from deile._system.sandbox import Sandbox
from deile._system.scratch import remove_folder, scratch_folder
from deile_support.adapter import Adapter, Answered, Began, Endpoint, Invocation, Launch
from deile_support.capabilities import Shortcuts, Snapshots
from deile_support.change import Change
from deile_support.forge_text import defuse
from deile_support.hosted_forge import HostedForge
from deile_support.http import Http, HttpError, HttpResponse
from deile_support.logs import append_line
from deile_support.operations import Alarm, Ask, Asker, Companion, Decision, Notifier, Watcher, notify
from deile_support.processes import detach, on_terminal, talking
from deile_support.server import Refusal, json_route, limited_body, serving
from deile_support.tap import Tap
from deile_support.text import a_few, span_of
from deile_support.toolchain import ProjectDirectory, Reporting, RequiredTool, TestResult, TestSuite, Toolchain
from deile_support.verification import (
    Baseline,
    CheckResult,
    CommandResult,
    ProofRequest,
    ProofResult,
    Source,
    Verification,
    VerifyRequest,
)

__all__ = [
    "REDACTION_MARK",
    "Adapter",
    "Address",
    "Agent",
    "Alarm",
    "Answer",
    "Answered",
    "App",
    "Ask",
    "Asker",
    "Assignment",
    "AssistantMessage",
    "Attributes",
    "BaseUnusable",
    "Baseline",
    "Began",
    "Billed",
    "Cap",
    "Capability",
    "Change",
    "Charge",
    "CheckResult",
    "Chunk",
    "CiCheck",
    "CommandResult",
    "Comment",
    "Companion",
    "Connect",
    "Credentials",
    "Decision",
    "DeileError",
    "Endpoint",
    "Entry",
    "EnvironmentSpec",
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
    "Invocation",
    "Issue",
    "Label",
    "Launch",
    "LeaseHeld",
    "LimitReached",
    "Listener",
    "MergeWaits",
    "Message",
    "Meter",
    "Model",
    "Models",
    "Native",
    "Need",
    "NotFound",
    "Notice",
    "Notifier",
    "Observer",
    "Outcome",
    "Paused",
    "Persona",
    "Personas",
    "PreparedCheckout",
    "Process",
    "Progress",
    "ProjectDirectory",
    "ProofRequest",
    "ProofResult",
    "Provider",
    "ProviderError",
    "PullRequest",
    "Question",
    "Read",
    "ReasoningDelta",
    "Record",
    "Refusal",
    "Remote",
    "Replied",
    "Reply",
    "Reporting",
    "Request",
    "RequiredTool",
    "Reservation",
    "RetryLater",
    "Role",
    "Sandbox",
    "SessionSummary",
    "Sessions",
    "Settings",
    "Shortcuts",
    "Snapshots",
    "Source",
    "Spend",
    "StoredMessage",
    "Subtask",
    "Tap",
    "Task",
    "Telemetry",
    "TestResult",
    "TestSuite",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolFinished",
    "ToolResult",
    "ToolSchema",
    "ToolStarted",
    "Toolchain",
    "Unreadable",
    "Usage",
    "UsageError",
    "UserMessage",
    "Verification",
    "VerifyRequest",
    "Watcher",
    "Worker",
    "Write",
    "a_few",
    "append_line",
    "backoff",
    "by_a_person",
    "command_result",
    "defuse",
    "detach",
    "find_persona",
    "find_program",
    "first_line",
    "format_usd",
    "json_route",
    "limited_body",
    "model_options",
    "native_effort",
    "notify",
    "on_terminal",
    "one_line",
    "printable",
    "read_text",
    "remove_folder",
    "retry_wait",
    "run",
    "run_command",
    "scratch_folder",
    "serving",
    "span_of",
    "speak_for_an_agent",
    "start",
    "talking",
    "to_micros",
    "with_app",
    "write_atomically",
    "yes_option",
]
