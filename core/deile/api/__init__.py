"""Everything that a plugin may import, besides `deile.hookspecs`.

What is named here keeps working in later releases. Members that start with an underscore are private, and so are the
constructors of the objects that DEILE hands to a plugin (`App` and its attributes, `Process`, `Sandbox`).
"""

from importlib import import_module

# A name is imported on first use, so that a command waits only for what it needs. __init__.pyi has their types.
_NAMES = {
    "_agent.agent": "Agent",
    "_agent.assignment": "Assignment Question",
    "_agent.foreground": "Foreground",
    "_agent.personas": "find_persona",
    "_agent.sessions": "Sessions SessionSummary StoredMessage",
    "_app.app": "App",
    "_app.hosted": "HostedForge",
    "_app.notices": "notify",
    "_cli.options": "by_a_person model_options speak_for_an_agent with_app yes_option",
    "_cli.runner": "command_result run_command",
    "_contracts.adapter": "Adapter Answered Began Endpoint Invocation Launch",
    "_contracts.answer": "Answer Unreadable",
    "_contracts.capabilities": "Capability Persona Personas Shortcuts Snapshots",
    "_contracts.errors": "DeileError LimitReached NotFound Paused RetryLater UsageError",
    "_contracts.events": (
        "Edited Event Listener Notice ReasoningDelta Replied Subtask TextDelta ToolFinished ToolStarted"
    ),
    "_contracts.failures": "ProviderError",
    "_contracts.forge": "Address CiCheck Comment Forge Happening Issue Label MergeWaits PullRequest Remote",
    "_contracts.messages": "AssistantMessage Image Message Native ToolCall ToolResult Usage UserMessage",
    "_contracts.money": "Cap Spend format_usd to_micros",
    "_contracts.observer": "Observer",
    "_contracts.operating": "Alarm Ask Asker Attributes Companion Decision Notifier Role Telemetry Watcher",
    "_contracts.provider": "Billed Chunk Provider Reply Request ToolSchema",
    "_contracts.retry": "backoff",
    "_contracts.tap": "Tap",
    "_contracts.text": "a_few defuse first_line one_line printable span_of",
    "_contracts.tool": "Connect Execute Need Read Tool ToolContext ToolError Write",
    "_contracts.toolchain": "ProjectDirectory Reporting RequiredTool TestResult TestSuite Toolchain",
    "_contracts.verification": (
        "Baseline BaseUnusable CheckResult CommandResult EnvironmentSpec PreparedCheckout ProofRequest ProofResult "
        "Progress Source Verification VerifyRequest"
    ),
    "_contracts.worker": "Outcome Task Worker",
    "_models.effort": "native_effort",
    "_models.meter": "Meter Reservation",
    "_models.models": "Model Models",
    "_models.router": "retry_wait",
    "_settings.settings": "Credentials Settings",
    "_state.accounts": "Charge",
    "_state.ledger": "Entry Record",
    "_state.secrets": "REDACTION_MARK",
    "_system.change": "Change",
    "_system.files": "append_line read_text write_atomically",
    "_system.git": "Git GitError",
    "_system.http": "Http HttpError HttpResponse",
    "_system.lease": "LeaseHeld",
    "_system.places": "find_program",
    "_system.process": "Finished Process detach on_terminal run start",
    "_system.sandbox": "Sandbox",
    "_system.scratch": "remove_folder scratch_folder",
    "_system.server": "Refusal json_route limited_body serving",
    "_system.talk": "talking",
}
_HOMES = {name: f"deile.{module}" for module, names in _NAMES.items() for name in names.split()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'deile.api' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
