"""aider as a worker. It runs no commands, and has no login: the proxy sees its usage and its errors."""

from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncGenerator

from deile.api import Adapter, Answered, Began, Invocation
from deile.hookspecs import Program, WorkerSpec, hookimpl

DEILE_API = 1

_VERSION = "0.86.2"
_OFF = "check-update analytics show-release-notes show-model-warnings pretty fancy-input detect-urls gitignore"
_OFF += " check-model-accepts-settings auto-commits dirty-commits suggest-shell-commands auto-lint"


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
        launch, endpoint, brief = self.launch, self.launch.endpoint, self.launch.scratch / "brief.md"
        assert endpoint
        brief.write_text(launch.brief, "utf-8", errors="replace")
        model = f"openai/{launch.model}"
        options = {"model": model, "weak-model": model, "reasoning-effort": launch.effort, "message-file": brief}
        options |= {"edit-format": "diff" if launch.stage == "implement" else "ask"}
        options |= {"chat-history-file": launch.home / "chat.md", "input-history-file": launch.scratch / "input"}
        options |= {"openai-api-base": f"{endpoint.url}/v1"}  # As a flag, it beats the project's .env.
        arguments = [f"--{name}={value}" for name, value in options.items() if value]
        arguments += [
            "--yes-always",
            *(f"--no-{name}" for name in _OFF.split()),
            *["--restore-chat-history"] * launch.resumed,
        ]
        return Invocation(arguments, {"AIDER_OPENAI_API_KEY": endpoint.key, "LITELLM_LOCAL_MODEL_COST_MAP": "True"})

    async def converse(self, output: StreamReader, input: StreamWriter) -> AsyncGenerator[object, None]:
        """Each reply ends at a line that counts its tokens."""
        input.close()
        yield Began(self.launch.session)
        lines: list[bytes] = []
        async for line in output:
            if line.startswith(b"Tokens: ") and b" sent, " in line:
                yield Answered(b"".join(lines).decode(errors="replace"))
                lines = []
            else:
                lines.append(line)
