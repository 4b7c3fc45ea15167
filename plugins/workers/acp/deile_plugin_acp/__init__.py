"""Any agent that speaks the Agent Client Protocol (ACP), as a worker. The default agent is Gemini CLI."""

from deile.hookspecs import Program, Setting, WorkerSpec, hookimpl

DEILE_API = 1

_VERSION = "0.72.0"
COMMAND = Setting(
    "acp.command", tuple[str, ...], ("gemini", "--acp", "--skip-trust"), "The command line that starts the ACP agent"
)
API = Setting(
    "acp.api", str, "gemini", "The model API that the ACP agent calls", choices=("gemini", "messages", "chat")
)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [COMMAND, API]


@hookimpl
def deile_workers() -> list[WorkerSpec]:
    program = Program(
        ("gemini",),
        _VERSION,
        f"npm install -g @google/gemini-cli@{_VERSION}",
        apis=("gemini",),
        login="~/.gemini",
        hosts=("cloudcode-pa.googleapis.com", "oauth2.googleapis.com"),
        config=(".gemini", "GEMINI.md", "AGENTS.md"),
    )
    return [WorkerSpec("acp", f"{__name__}.adapter:Acp", program=program, port=8776, timeout_s=1800)]
