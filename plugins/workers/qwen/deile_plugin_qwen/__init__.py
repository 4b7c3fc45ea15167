"""Qwen Code as a worker."""

import json
import re
from collections.abc import Iterator
from typing import Any

from deile.api import Adapter, Answered, Began, Billed, Invocation, ProviderError, ToolStarted, Usage
from deile.hookspecs import Program, WorkerSpec, hookimpl

DEILE_API = 1

_VERSION = "0.24.4"
_PATIENCE_MS, _RETRIES = 10_000, 2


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
    _error, _retries = "", 0

    def command(self) -> Invocation:
        launch, file = self.launch, self.launch.scratch / "settings.json"
        settings: dict[str, object] = {
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
        # Each of these makes calls of its own after the answer.
        settings["memory"] = dict.fromkeys(
            ("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), False
        )
        if not launch.endpoint:  # Nothing else tells of a call that it means to retry.
            settings["telemetry"] = {"enabled": True, "target": "local", "outfile": "/dev/stderr", "logPrompts": False}
        effort = {"reasoningEffort": launch.effort} if launch.effort else {}
        file.write_text(json.dumps(settings | {"model": {"generationConfig": {"maxRetries": 0}, **effort}}))
        variables = {"QWEN_HOME": str(launch.home), "QWEN_CODE_SYSTEM_SETTINGS_PATH": str(file)}
        arguments = ["--yolo", "--output-format=stream-json", *([f"--model={launch.model}"] if launch.model else [])]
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
                yield (
                    ProviderError.from_text(event["error"]["message"])
                    if event["is_error"]
                    else Answered(event["result"])
                )

    def overhear(self, line: str) -> ProviderError | None:
        match re.findall(r'^    "(error_message|attempt_number|retry_delay_ms)": "?(.*?)"?,?$', line):
            case [("error_message", text)]:
                self._error = text
            case [("attempt_number", number)] if number.isdecimal():
                self._retries = int(number)
            case [("retry_delay_ms", number)] if re.fullmatch(r"\d+(\.\d+)?", number):
                error = ProviderError.from_text(self._error)
                error.retry_after = float(number) / 1000 if float(number) > _PATIENCE_MS else None
                return error if error.retry_after or self._retries > _RETRIES else None
        return None
