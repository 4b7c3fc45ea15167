"""Sends one prompt over ACP. The agent uses its own file and terminal tools, and every permission is granted."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any, cast

import acp
from acp import schema
from acp.connection import StreamEvent
from pydantic import ValidationError

from deile.api import (
    Adapter,
    Answered,
    Began,
    Billed,
    Invocation,
    ProviderError,
    Settings,
    ToolStarted,
    Usage,
    UsageError,
)
from deile.hookspecs import Program
from deile_plugin_acp import API, COMMAND

# For each API: the variables that agents usually read for the key, the base URL and the model, then the URL's path.
_VARIABLES = {
    "gemini": ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "GEMINI_MODEL", ""),
    "messages": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL", ""),
    "chat": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL", "/v1"),
}
_API_KEY_AUTH_METHODS = ("gemini-api-key", "openai")
_AUTH_REQUIRED = -32000


class _Client:
    """Receives the agent's requests and updates. The SDK calls its methods."""

    def __init__(self) -> None:
        self.events: asyncio.Queue[object] = asyncio.Queue()
        self.text: list[str] = []
        self.usage_report: dict[str, object] = {}
        self.prompted = False
        """Whether the prompt has been sent. Before that, updates are only the replayed history of a loaded session."""

    async def request_permission(self, options: list[schema.PermissionOption], **_: Any) -> Any:
        # Prefer "allow once", then "allow always", and otherwise take the first option.
        chosen = min(options, key=lambda option: (option.kind != "allow_once", option.kind != "allow_always"))
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        )

    async def session_update(self, update: object, **_: Any) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)) if self.prompted:
                self.text.append(text)
            case schema.ToolCallStart() | schema.ToolCallProgress() if self.prompted:
                self.text.clear()  # Only the text after the last tool call is the answer.
                if update.title:
                    self.events.put_nowait(ToolStarted(update.tool_call_id, update.kind or "tool", update.title))

    def observe(self, event: StreamEvent) -> None:
        """Save the usage that agents such as Gemini CLI put in the prompt's response. The SDK's schema drops it."""
        match event.message:
            case {"result": {"stopReason": _, "usage": dict(usage_report)}}:
                self.usage_report = usage_report


class Acp(Adapter):
    @classmethod
    def program(cls, declared: Program, settings: Settings) -> Program:
        if not (command := settings[COMMAND]):
            raise UsageError(f"{COMMAND.key} is empty. Set it to the agent's command line, as a list.")
        if command[0] != declared.binaries[0]:
            declared = replace(declared, binaries=command[:1], version="", install=f"see {COMMAND.key}", hosts=())
        return replace(declared, apis=(settings[API],))

    def command(self) -> Invocation:
        launch = self.launch
        key_variable, url_variable, model_variable, url_path = _VARIABLES[launch.settings[API]]
        (launch.scratch / ".gemini").symlink_to(launch.home)
        is_gemini_cli = launch.settings[COMMAND][0] == COMMAND.default[0]
        variables = {"HOME": str(launch.scratch if is_gemini_cli else launch.home)}
        if launch.model:
            variables[model_variable] = launch.model
        if endpoint := launch.endpoint:
            variables |= {key_variable: endpoint.key, url_variable: endpoint.url + url_path}
        else:  # Under ACP, Gemini CLI buffers stderr until it exits, but writes its debug log immediately.
            variables["GEMINI_DEBUG_LOG_FILE"] = "/dev/stderr"
        return Invocation(launch.settings[COMMAND][1:], variables)

    def read_stderr(self, line: str) -> ProviderError | None:
        """Detect Gemini CLI's retries in its log. They take minutes, and the protocol does not report them."""
        message = re.search(r"\[WARN\] Attempt [2-9] failed[:.]? (.+)", line)
        return ProviderError.from_text(message[1]) if message else None

    async def converse(self, output: asyncio.StreamReader, input: asyncio.StreamWriter) -> AsyncGenerator[object, None]:
        client = _Client()
        agent = acp.connect_to_agent(cast(acp.Client, client), input, output, observers=[client.observe])
        prompt = asyncio.create_task(self._prompt(agent, client))
        prompt.add_done_callback(lambda _: client.events.put_nowait(None))
        try:
            while event := await client.events.get():
                yield event
            prompt.result()
        except acp.RequestError as error:
            message = f"{error} {error.data or ''}".strip()
            if error.code == _AUTH_REQUIRED:
                yield ProviderError("auth", message)
            elif self.launch.resumed and not client.prompted:  # The agent no longer has the session.
                yield ProviderError("no_result", message)
            else:
                yield _classify_error(error.code, message)
        except ValidationError as error:
            problem = error.errors()[0]
            field = ".".join(map(str, problem["loc"]))
            yield ProviderError("no_result", f"The agent's reply breaks the protocol at `{field}`: {problem['msg']}")
        except ConnectionError:
            pass  # The agent has exited. The runner reports its stderr.
        finally:
            prompt.cancel()
            await agent.close()

    async def _prompt(self, agent: acp.Agent, client: _Client) -> None:
        launch = self.launch
        session = launch.session
        initialized = await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        key_methods = [method.id for method in initialized.auth_methods or () if method.id in _API_KEY_AUTH_METHODS]
        if launch.endpoint and key_methods:
            await agent.authenticate(method_id=key_methods[0])
        if not launch.resumed:
            session = (await agent.new_session(cwd=str(launch.folder), mcp_servers=[])).session_id
        elif initialized.agent_capabilities and initialized.agent_capabilities.load_session:
            await agent.load_session(cwd=str(launch.folder), session_id=session, mcp_servers=[])
        else:
            return  # The agent cannot resume a session. The run then fails, because there is no answer.
        client.events.put_nowait(Began(session))
        client.prompted = True
        try:
            await agent.prompt(session_id=session, prompt=[schema.TextContentBlock(type="text", text=launch.brief)])
        finally:
            client.events.put_nowait(Billed(_usage(client.usage_report, initialized.agent_info)))
        client.events.put_nowait(Answered("".join(client.text)))


def _usage(usage_report: dict[str, object], agent: schema.Implementation | None) -> Usage:
    counts = Counter({name: count for name, count in usage_report.items() if isinstance(count, int) and count > 0})
    # The protocol counts thought tokens as output, but Gemini CLI reports them separately.
    thoughts = counts["thoughtTokens"] if agent and agent.name == "gemini-cli" else 0
    return Usage(
        counts["inputTokens"],
        counts["outputTokens"] + thoughts,
        counts["cachedReadTokens"],
        counts["cachedWriteTokens"],
    )


def _classify_error(code: int, message: str) -> ProviderError:
    """Classify a JSON-RPC error. Some agents use the provider's HTTP status as the error's code."""
    return ProviderError.from_http(code, message) if code > 0 else ProviderError.from_text(message)
