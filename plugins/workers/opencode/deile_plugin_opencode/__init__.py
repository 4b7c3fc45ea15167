"""opencode as a worker."""

import json
import re
from collections.abc import Iterator
from typing import Any

from deile.api import Adapter, Answered, Began, Billed, Invocation, ProviderError, ToolStarted, Usage, to_micros
from deile.hookspecs import Program, WorkerSpec, hookimpl

DEILE_API = 1

_VERSION = "1.19.5"
_PACKAGES = {"responses": "@ai-sdk/openai", "messages": "@ai-sdk/anthropic", "chat": "@ai-sdk/openai-compatible"}
_QUIET = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")


@hookimpl
def deile_workers() -> list[WorkerSpec]:
    program = Program(
        ("opencode",),
        _VERSION,
        f"npm install -g opencode-ai@{_VERSION}",
        apis=tuple(_PACKAGES),
        login="~/.local/share/opencode",
        log_in='data=$(mktemp -d); ln -s "$PROFILE" "$data/opencode"; XDG_DATA_HOME=$data opencode auth login',
        hosts=("opencode.ai",),
        config=(".opencode", "opencode.json", "opencode.jsonc", "AGENTS.md"),
    )
    return [
        WorkerSpec(
            "opencode", f"{__name__}:Opencode", aliases=("opencode-worker",), program=program, port=8771, timeout_s=1800
        )
    ]


class Opencode(Adapter):
    efforts = ("low", "medium", "high")

    def command(self) -> Invocation:
        launch, model = self.launch, self.launch.model
        (data := launch.scratch / "data").mkdir()
        (data / "opencode").symlink_to(launch.home)
        variables = {f"OPENCODE_DISABLE_{name}": "1" for name in _QUIET} | {"XDG_DATA_HOME": str(data)}
        if launch.stage == "pr_review":  # A change must not bring the plugins for its own review.
            variables["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
        if endpoint := launch.endpoint:
            effort = {"effort" if endpoint.api == "messages" else "reasoningEffort": launch.effort}
            models = {model: {"options": effort if launch.effort else {}}}
            options = {"baseURL": f"{endpoint.url}/v1", "apiKey": endpoint.key}
            provider = {"npm": _PACKAGES[endpoint.api], "options": options, "models": models}
            config = {"provider": {"deile": provider}, "enabled_providers": ["deile"], "snapshot": False}
            variables["OPENCODE_CONFIG_CONTENT"], model = json.dumps(config), f"deile/{model}"
        # Without a title it sends the whole brief to a second model, to make one up.
        chosen = {"title": launch.stage, "model": model, "variant": not endpoint and launch.effort}
        chosen["session"] = launch.resumed and launch.session
        arguments = [f"--{name}={value}" for name, value in chosen.items() if value]
        return Invocation(
            ["run", "--format=json", "--auto", "--print-logs", "--log-level=ERROR", *arguments], variables
        )

    def read(self, event: dict[str, Any]) -> Iterator[object]:
        match event:
            case {"type": "step_start", "sessionID": str(session)}:
                yield Began(session)
            case {"type": "text", "part": {"text": str(text)}}:
                yield Answered(text)
            case {"type": "tool_use", "part": {"callID": name, "tool": tool, "state": {"input": dict(given)}}}:
                yield ToolStarted(name, tool, str(next(iter(given.values()), "")))
            case {
                "type": "step_finish",
                "part": {"tokens": {"cache": {"read": read, "write": written}} as tokens} as part,
            }:
                usage = Usage(tokens["input"] + read + written, tokens["output"] + tokens["reasoning"], read, written)
                yield Billed(usage, to_micros(part["cost"]) or None)
            case {"type": "error", "error": {"data": {"message": str(message)} as data}}:
                yield ProviderError.from_http(data.get("statusCode"), message, headers=data.get("responseHeaders"))

    def overhear(self, line: str) -> ProviderError | None:
        """It waits out a limit for as long as it is told to. Its log has the provider's words, but no status."""
        said = re.search(r'message="stream error" .* error\.error="(.*)"', line)
        error = ProviderError.from_text(said[1]) if said else None
        return error if error and error.failure in ("rate_limit", "credit") else None
