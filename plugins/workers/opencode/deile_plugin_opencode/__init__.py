"""opencode as a worker."""

import json
import re
from collections.abc import Iterator
from typing import Any

from deile.api import Adapter, Answered, Began, Billed, Invocation, ProviderError, ToolStarted, Usage
from deile.hookspecs import Program, WorkerSpec, hookimpl
from deile.internal import to_micros

DEILE_API = 1

_VERSION = "1.19.5"
_SDK_PACKAGES = {"responses": "@ai-sdk/openai", "messages": "@ai-sdk/anthropic", "chat": "@ai-sdk/openai-compatible"}
_DISABLED_FEATURES = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")


@hookimpl
def deile_workers() -> list[WorkerSpec]:
    program = Program(
        ("opencode",),
        _VERSION,
        f"npm install -g opencode-ai@{_VERSION}",
        apis=tuple(_SDK_PACKAGES),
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
        launch = self.launch
        model = launch.model
        data = launch.scratch / "data"
        data.mkdir()
        (data / "opencode").symlink_to(launch.home)
        variables = {f"OPENCODE_DISABLE_{name}": "1" for name in _DISABLED_FEATURES} | {"XDG_DATA_HOME": str(data)}
        if launch.stage == "pr_review":  # Otherwise a change could supply the plugins of its own reviewer.
            variables["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
        if endpoint := launch.endpoint:
            effort = {"effort" if endpoint.api == "messages" else "reasoningEffort": launch.effort}
            models = {model: {"options": effort if launch.effort else {}}}
            options = {"baseURL": f"{endpoint.url}/v1", "apiKey": endpoint.key}
            provider = {"npm": _SDK_PACKAGES[endpoint.api], "options": options, "models": models}
            config = {"provider": {"deile": provider}, "enabled_providers": ["deile"], "snapshot": False}
            variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
            model = f"deile/{model}"
        flags = {
            "title": launch.stage,  # Without a title, opencode sends the whole brief to a second model to get one.
            "model": model,
            "variant": None if endpoint else launch.effort,
            "session": launch.session if launch.resumed else None,
        }
        arguments = [f"--{name}={value}" for name, value in flags.items() if value]
        return Invocation(
            ["run", "--format=json", "--auto", "--print-logs", "--log-level=ERROR", *arguments], variables
        )

    def read(self, event: dict[str, Any]) -> Iterator[object]:
        match event:
            case {"type": "step_start", "sessionID": str(session)}:
                yield Began(session)
            case {"type": "text", "part": {"text": str(text)}}:
                yield Answered(text)
            case {"type": "tool_use", "part": {"callID": call_id, "tool": tool, "state": {"input": dict(arguments)}}}:
                yield ToolStarted(call_id, tool, str(next(iter(arguments.values()), "")))
            case {
                "type": "step_finish",
                "part": {"tokens": {"cache": {"read": read, "write": written}} as tokens} as part,
            }:
                usage = Usage(tokens["input"] + read + written, tokens["output"] + tokens["reasoning"], read, written)
                yield Billed(usage, to_micros(part["cost"]) or None)
            case {"type": "error", "error": {"data": {"message": str(message)} as data}}:
                yield ProviderError.from_http(data.get("statusCode"), message, headers=data.get("responseHeaders"))

    def read_stderr(self, line: str) -> ProviderError | None:
        """Detect a rate or credit limit in opencode's log, so that opencode does not wait until the limit resets."""
        match = re.search(r'message="stream error" .* error\.error="(.*)"', line)
        error = ProviderError.from_text(match[1]) if match else None
        return error if error and error.failure in ("rate_limit", "credit") else None
