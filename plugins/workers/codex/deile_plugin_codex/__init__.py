"""Codex as a worker."""

import json
import re
from collections.abc import Iterator
from typing import Any

from deile.api import Adapter, Answered, Began, Billed, Invocation, ProviderError, ToolStarted, Usage
from deile.hookspecs import Program, WorkerSpec, hookimpl

DEILE_API = 1

_VERSION = "0.177.3"


@hookimpl
def deile_workers() -> list[WorkerSpec]:
    program = Program(
        ("codex",),
        _VERSION,
        f"npm install -g @openai/codex@{_VERSION}",
        apis=("responses",),
        login="~/.codex",
        log_in='CODEX_HOME="$PROFILE" codex login',
        hosts=("chatgpt.com", "auth.openai.com", "api.openai.com"),
        config=(".codex", ".agents", "AGENTS.md", "AGENTS.override.md"),
    )
    return [
        WorkerSpec("codex", f"{__name__}:Codex", aliases=("codex-worker",), program=program, port=8772, timeout_s=1800)
    ]


class Codex(Adapter):
    efforts = ("low", "medium", "high", "xhigh")
    cumulative = True

    def command(self) -> Invocation:
        launch = self.launch
        variables = {"CODEX_HOME": str(launch.home)}
        config: dict[str, object] = dict.fromkeys(
            ("analytics.enabled", "check_for_update_on_startup", "features.plugins"), False
        )
        config |= {"model": launch.model, "model_reasoning_effort": launch.effort}
        if endpoint := launch.endpoint:
            provider = {"name": "deile", "base_url": f"{endpoint.url}/v1", "env_key": "CODEX_API_KEY"}
            config |= {"model_provider": "deile", **{f"model_providers.deile.{key}": provider[key] for key in provider}}
            config["web_search"] = "disabled"  # Searches are billed separately from tokens, so no cap would cover them.
            variables["CODEX_API_KEY"] = endpoint.key
        options = [f"--config={key}={json.dumps(value)}" for key, value in config.items() if value is not None]
        # Codex's own sandbox cannot start inside DEILE's, and would prevent commits.
        options += ["--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        arguments = ["resume", *options, launch.session] if launch.resumed else options
        return Invocation(["exec", *arguments, "-"], variables)

    def read(self, event: dict[str, Any]) -> Iterator[object]:
        match event:
            case {"type": "thread.started", "thread_id": str(session)}:
                yield Began(session)
            case {"type": "item.started", "item": {"type": "command_execution", "id": call_id, "command": command}}:
                yield ToolStarted(call_id, "shell", command)
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                yield Answered(text)
            case {"type": "turn.completed", "usage": usage}:
                yield Billed(Usage(usage["input_tokens"], usage["output_tokens"], usage.get("cached_input_tokens", 0)))
            case {"type": "error", "message": str(message)} if re.match(r"Reconnecting\W+2/.*high demand", message):
                # This is how Codex reports HTTP 500. By its second reconnection it has had ten of them.
                yield ProviderError("unavailable", message)
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                yield ProviderError.from_text(message)
