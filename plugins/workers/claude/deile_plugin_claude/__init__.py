"""Claude Code as a worker."""

from deile.hookspecs import Program, WorkerSpec, hookimpl

DEILE_API = 1

_VERSION = "2.1.358"


@hookimpl
def deile_workers() -> list[WorkerSpec]:
    program = Program(
        ("claude",),
        _VERSION,
        f"npm install -g @anthropic-ai/claude-code@{_VERSION}",
        apis=("messages",),
        login="~/.claude",
        log_in='CLAUDE_CONFIG_DIR="$PROFILE" claude auth login',
        hosts=("api.anthropic.com", "platform.claude.com", "claude.ai"),
        config=(".claude", "CLAUDE.md", "CLAUDE.local.md"),
    )
    return [
        WorkerSpec(
            "claude",
            f"{__name__}.adapter:Claude",  # In its own module, because this one is imported at every start.
            aliases=("claude-worker", "claude_code", "claude-code"),
            secrets=("CLAUDE_CODE_OAUTH_TOKEN",),
            program=program,
            port=8767,
            timeout_s=1800,
        )
    ]
