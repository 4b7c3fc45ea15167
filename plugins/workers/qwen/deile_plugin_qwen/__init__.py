"""Qwen Code as a worker."""

import json
import re
from collections.abc import Iterator
from typing import Any

from deile.api import Adapter, Answered, Began, Billed, Invocation, ProviderError, ToolStarted, Usage
from deile.hookspecs import Program, WorkerSpec, hookimpl

DEILE_API = 1

_VERSION = "0.24.4"
_MAX_RETRY_WAIT_MS = 10_000
_MAX_RETRIES = 2


@hookimpl
def deile_workers() -> list[WorkerSpec]:
    program = Program(
        ("qwen",),
        _VERSION,
        f"npm install -g @qwen-code/qwen-code@{_VERSION}",
        apis=("chat",),
        login="~/.qwen",
        hosts=("chat.qwen.ai", "portal.qwen.ai"),
        config=(".qwen", "QWEN.md", "AGENTS.md"),
    )
    return [
        WorkerSpec("qwen", f"{__name__}:Qwen", aliases=("qwen-worker",), program=program, port=8773, timeout_s=1800)
    ]


class Qwen(Adapter):
    efforts = ("low", "medium", "high")
    cumulative = True
    _error = ""
    _retries = 0

    def command(self) -> Invocation:
        launch = self.launch
        file = launch.scratch / "settings.json"
        settings: dict[str, object] = {
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
        # Each of these features makes extra model calls after the answer.
        settings["memory"] = dict.fromkeys(
            ("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), False
        )
        if not launch.endpoint:  # Without the proxy, only the telemetry shows that a call failed and will be retried.
            settings["telemetry"] = {"enabled": True, "target": "local", "outfile": "/dev/stderr", "logPrompts": False}
        effort = {"reasoningEffort": launch.effort} if launch.effort else {}
        file.write_text(json.dumps(settings | {"model": {"generationConfig": {"maxRetries": 0}, **effort}}))
        variables = {"QWEN_HOME": str(launch.home), "QWEN_CODE_SYSTEM_SETTINGS_PATH": str(file)}
        arguments = ["--yolo", "--output-format=stream-json"]
        if launch.model:
            arguments.append(f"--model={launch.model}")
        if endpoint := launch.endpoint:
            variables |= {"OPENAI_API_KEY": endpoint.key, "OPENAI_BASE_URL": f"{endpoint.url}/v1"}
            arguments.append("--auth-type=openai")
        return Invocation([*arguments, "--resume" if launch.resumed else "--session-id", launch.session], variables)

    def read(self, event: dict[str, Any]) -> Iterator[object]:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session)}:
                yield Began(session)
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                for block in blocks:
                    if block["type"] == "tool_use":
                        yield ToolStarted(block["id"], block["name"], str(next(iter(block["input"].values()), "")))
            case {"type": "result", "usage": usage}:
                yield Billed(
                    Usage(usage["input_tokens"], usage["output_tokens"], usage.get("cache_read_input_tokens", 0))
                )
                if event["is_error"]:
                    yield ProviderError.from_text(event["error"]["message"])
                else:
                    yield Answered(event["result"])

    def read_stderr(self, line: str) -> ProviderError | None:
        """Read retries from the telemetry on stderr. Return an error once they are too many or too slow."""
        match re.findall(r'^    "(error_message|attempt_number|retry_delay_ms)": "?(.*?)"?,?$', line):
            case [("error_message", text)]:
                self._error = text
            case [("attempt_number", number)] if number.isdecimal():
                self._retries = int(number)
            case [("retry_delay_ms", number)] if re.fullmatch(r"\d+(\.\d+)?", number):
                error = ProviderError.from_text(self._error)
                wait_ms = float(number)
                error.retry_after = wait_ms / 1000 if wait_ms > _MAX_RETRY_WAIT_MS else None
                return error if error.retry_after or self._retries > _MAX_RETRIES else None
        return None
