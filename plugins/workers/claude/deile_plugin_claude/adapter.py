"""Builds Claude Code's command line, and reads its stream of JSON events."""

import time
from collections.abc import Iterator
from typing import Any

from deile.api import Adapter, Answered, Began, Billed, Invocation, ProviderError, ToolStarted, Usage
from deile.internal import to_micros

_NO_BACKGROUND_TRAFFIC = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY")
_TOKEN_FIELDS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_MAX_RETRY_WAIT_MS = 10_000


class Claude(Adapter):
    efforts = ("low", "medium", "high", "xhigh", "max")
    cumulative = True

    def command(self) -> Invocation:
        launch = self.launch
        # Claude Code refuses --dangerously-skip-permissions when it runs as root.
        arguments = ["-p", "--output-format=stream-json", "--verbose", "--permission-mode=acceptEdits"]
        arguments += ["--allowedTools=Bash", "--strict-mcp-config"]
        # A review ignores the project's settings, or a change could supply the hooks and instructions of its reviewer.
        sources = "user" if launch.stage == "pr_review" else "user,project"
        arguments.append(f"--setting-sources={sources}")
        options = {"resume" if launch.resumed else "session-id": launch.session}
        options |= {"model": launch.model or "", "effort": launch.effort or ""}
        variables = dict.fromkeys(_NO_BACKGROUND_TRAFFIC, "1") | {
            "CLAUDE_CONFIG_DIR": str(launch.home),
            "CLAUDE_CODE_MAX_RETRIES": "2",
        }
        variables["CLAUDE_CODE_TMPDIR"] = str(launch.scratch)
        if endpoint := launch.endpoint:
            variables |= {"ANTHROPIC_BASE_URL": endpoint.url, "ANTHROPIC_API_KEY": endpoint.key}
        elif launch.budget_usd:
            options["max-budget-usd"] = f"{launch.budget_usd:.6f}"
        return Invocation([*arguments, *(f"--{name}={value}" for name, value in options.items() if value)], variables)

    def read(self, event: dict[str, Any]) -> Iterator[object]:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(session)}:
                yield Began(session)
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                for block in blocks:
                    if block["type"] == "tool_use":
                        yield ToolStarted(block["id"], block["name"], str(next(iter(block["input"].values()), "")))
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": int(reset)}}:
                yield ProviderError(
                    "rate_limit", "the subscription's limit is reached", retry_after=reset - time.time()
                )
            case {"subtype": "api_retry", "error_status": int(status), "retry_delay_ms": wait} if (
                wait > _MAX_RETRY_WAIT_MS
            ):
                # End the run instead of waiting, so that DEILE can use another account or worker.
                yield ProviderError.from_http(status, str(event.get("error")), headers={"retry-after-ms": str(wait)})
            case {"type": "result"}:
                models = (event.get("modelUsage") or {}).values()
                uncached, output, read, written = (
                    sum(model.get(name, 0) for model in models) for name in _TOKEN_FIELDS
                )
                yield Billed(
                    Usage(uncached + read + written, output, read, written), to_micros(event["total_cost_usd"])
                )
                if event.get("api_error_status"):
                    yield ProviderError.from_http(event["api_error_status"], event.get("result") or "")
                elif event.get("is_error") and event.get("result"):
                    message = event["result"]
                    yield ProviderError("auth", message) if "/login" in message else ProviderError.from_text(message)
                else:
                    yield Answered(event.get("result") or "")
