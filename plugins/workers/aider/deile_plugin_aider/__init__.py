"""aider as a worker. It runs no commands and has no login, so its usage and errors all come from the proxy."""

from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncGenerator

from deile.api import Adapter, Answered, Began, Invocation, UsageError
from deile.hookspecs import Program, WorkerSpec, hookimpl

DEILE_API = 1

_VERSION = "0.86.2"
_DISABLED_FEATURES = (
    "check-update",
    "analytics",
    "show-release-notes",
    "show-model-warnings",
    "pretty",
    "fancy-input",
    "detect-urls",
    "gitignore",
    "check-model-accepts-settings",
    "auto-commits",
    "dirty-commits",
    "suggest-shell-commands",
    "auto-lint",
)


@hookimpl
def deile_workers() -> list[WorkerSpec]:
    program = Program(
        ("aider",),
        _VERSION,
        f"uv tool install --python 3.12 aider-chat=={_VERSION}",
        apis=("chat",),
        litter=(".aider.tags.cache.*",),
        config=(".aider.*", ".aiderignore"),
    )
    return [
        WorkerSpec("aider", f"{__name__}:Aider", aliases=("aider-worker",), program=program, port=8774, timeout_s=1800)
    ]


class Aider(Adapter):
    efforts = ("low", "medium", "high")

    def command(self) -> Invocation:
        launch = self.launch
        endpoint = launch.endpoint
        if endpoint is None:
            raise UsageError("aider has no login of its own. Give it an API key with `deile env set`.")
        brief = launch.scratch / "brief.md"
        brief.write_text(launch.brief, "utf-8", errors="replace")
        model = f"openai/{launch.model}"
        options = {
            "model": model,
            "weak-model": model,
            "reasoning-effort": launch.effort,
            "message-file": brief,
            "edit-format": "diff" if launch.stage in ("acceptance", "implement") else "ask",
            "chat-history-file": launch.home / "chat.md",
            "input-history-file": launch.scratch / "input",
            "openai-api-base": f"{endpoint.url}/v1",  # As a flag, it overrides the project's .env.
        }
        arguments = [f"--{name}={value}" for name, value in options.items() if value]
        arguments += ["--yes-always", *(f"--no-{name}" for name in _DISABLED_FEATURES)]
        if launch.resumed:
            arguments.append("--restore-chat-history")
        return Invocation(arguments, {"AIDER_OPENAI_API_KEY": endpoint.key, "LITELLM_LOCAL_MODEL_COST_MAP": "True"})

    async def converse(self, output: StreamReader, input: StreamWriter) -> AsyncGenerator[object, None]:
        """Read aider's plain text output, in which each reply ends with a line of token counts."""
        input.close()
        yield Began(self.launch.session)
        lines: list[bytes] = []
        async for line in output:
            if line.startswith(b"Tokens: ") and b" sent, " in line:
                yield Answered(b"".join(lines).decode(errors="replace"))
                lines = []
            else:
                lines.append(line)
