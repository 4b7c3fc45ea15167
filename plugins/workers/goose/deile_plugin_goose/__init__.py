"""goose as a worker."""

from collections.abc import Iterator
from typing import Any

from deile.api import Adapter, Answered, Began, Billed, Invocation, ProviderError, ToolStarted, Usage
from deile.hookspecs import Program, WorkerSpec, hookimpl
from deile.internal import to_micros

DEILE_API = 1

_VERSION = "1.52.0"
_FIXED_VARIABLES = {
    "GOOSE_DISABLE_KEYRING": "1",
    "GOOSE_TELEMETRY_ENABLED": "false",
    "GOOSE_DISABLE_SESSION_NAMING": "true",
}


@hookimpl
def deile_workers() -> list[WorkerSpec]:
    program = Program(
        ("goose", "goose-binary-linux-x64"),
        _VERSION,
        f"npm install -g @aaif/goose-binary-linux-x64@{_VERSION}",
        apis=("messages", "chat"),
        login="~/.goose",
        log_in='GOOSE_PATH_ROOT="$PROFILE" goose configure',
        config=(".goose", ".goosehints", ".agents", "AGENTS.md"),
    )
    return [
        WorkerSpec("goose", f"{__name__}:Goose", aliases=("goose-worker",), program=program, port=8775, timeout_s=1800)
    ]


class Goose(Adapter):
    efforts = ("low", "medium", "high", "max")
    cumulative = True
    _text = ""

    def command(self) -> Invocation:
        launch = self.launch
        arguments = ["run", f"--name={launch.session}", "--with-builtin=developer", "--quiet", "--instructions=-"]
        arguments.append("--output-format=stream-json")
        variables = _FIXED_VARIABLES | {"GOOSE_MODE": "auto", "GOOSE_PATH_ROOT": str(launch.home)}
        if launch.resumed:
            arguments.append("--resume")
        if launch.model:
            arguments.append(f"--model={launch.model}")
        if launch.effort:
            variables["GOOSE_THINKING_EFFORT"] = launch.effort
        if turns := launch.settings.variables("DEILE_GOOSE_").get("MAX_TURNS"):
            variables["GOOSE_MAX_TURNS"] = turns
        if endpoint := launch.endpoint:
            vendor = "ANTHROPIC" if endpoint.api == "messages" else "OPENAI"
            variables |= {
                "GOOSE_PROVIDER": vendor.lower(),
                f"{vendor}_API_KEY": endpoint.key,
                f"{vendor}_HOST": endpoint.url,
            }
        return Invocation(arguments, variables)

    def read(self, event: dict[str, Any]) -> Iterator[object]:
        yield Began(self.launch.session)
        match event:
            case {"type": "message", "message": {"content": list(blocks)}}:
                for block in blocks:
                    yield from self._read_block(block)
            case {"type": "error", "error": str(message)}:
                yield ProviderError.from_text(message)
            case {"type": "complete"}:
                counts = (event.get(f"{name}_tokens") or 0 for name in ("input", "output", "cache_read_input"))
                yield Billed(Usage(*counts), to_micros(event.get("cost_usd") or 0) or None)
                # goose prints a provider's error as if it were the model's answer, and exits 0.
                _, error_marker, reason = self._text.rpartition("Ran into this error: ")
                if error_marker and "```" not in reason:  # With a code block after it, the model is only quoting.
                    yield ProviderError.from_text(reason)
                else:
                    yield Answered(self._text)

    def _read_block(self, block: dict[str, Any]) -> Iterator[object]:
        match block:
            case {"type": "text", "text": str(text)}:
                self._text += text
            case {"type": "toolRequest", "id": call_id, "toolCall": {"value": {"name": tool} as call}}:
                self._text = ""  # Only the text after the last tool call is the answer.
                first_argument = next(iter((call.get("arguments") or {}).values()), "")
                yield ToolStarted(call_id, tool, str(first_argument))
            case {"type": "systemNotification", "notificationType": "creditsExhausted"}:
                yield ProviderError("credit", str(block.get("msg") or "its credit is used up"))
