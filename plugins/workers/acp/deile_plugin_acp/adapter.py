"""One prompt over ACP. The agent uses its own files and terminal, and is given every permission that it asks for."""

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

# By API, the variables that agents commonly read for a key, an address and a model, and the address's path.
_VARIABLES = {
    "gemini": ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "GEMINI_MODEL", ""),
    "messages": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL", ""),
    "chat": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL", "/v1"),
}
_BY_KEY = ("gemini-api-key", "openai")
_AUTH_REQUIRED = -32000


class _Client:
    def __init__(self) -> None:
        self.signs: asyncio.Queue[object] = asyncio.Queue()
        self.text: list[str] = []
        self.report: dict[str, object] = {}
        self.prompted = False
        """A session that is loaded replays its past first."""

    async def request_permission(self, options: list[schema.PermissionOption], **_: Any) -> Any:
        chosen = min(options, key=lambda option: (option.kind != "allow_once", option.kind != "allow_always"))
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        )

    async def session_update(self, update: object, **_: Any) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)) if self.prompted:
                self.text.append(text)
            case schema.ToolCallStart() | schema.ToolCallProgress() if self.prompted:
                self.text.clear()
                if update.title:
                    self.signs.put_nowait(ToolStarted(update.tool_call_id, update.kind or "tool", update.title))

    def observe(self, event: StreamEvent) -> None:
        """Agents such as Gemini CLI put their usage in the prompt's response. The SDK's schema drops that field."""
        match event.message:
            case {"result": {"stopReason": _, "usage": dict(report)}}:
                self.report = report


class Acp(Adapter):
    @classmethod
    def program(cls, declared: Program, settings: Settings) -> Program:
        if not (command := settings[COMMAND]):
            raise UsageError(f"{COMMAND.key} is empty. Give the agent's command line, as a list.")
        if command[0] != declared.binaries[0]:
            declared = replace(declared, binaries=command[:1], version="", install=f"see {COMMAND.key}", hosts=())
        return replace(declared, apis=(settings[API],))

    def command(self) -> Invocation:
        launch, (key, url, model, path) = self.launch, _VARIABLES[self.launch.settings[API]]
        (launch.scratch / ".gemini").symlink_to(launch.home)
        home = launch.scratch if launch.settings[COMMAND][0] == COMMAND.default[0] else launch.home
        variables = {"HOME": str(home)} | ({model: launch.model} if launch.model else {})
        if endpoint := launch.endpoint:
            variables |= {key: endpoint.key, url: endpoint.url + path}
        else:  # Under ACP, Gemini CLI holds its stderr back until it exits. Its log is written at once.
            variables["GEMINI_DEBUG_LOG_FILE"] = "/dev/stderr"
        return Invocation(launch.settings[COMMAND][1:], variables)

    def overhear(self, line: str) -> ProviderError | None:
        """The protocol says nothing of retries, and Gemini CLI's take minutes."""
        said = re.search(r"\[WARN\] Attempt [2-9] failed[:.]? (.+)", line)
        return ProviderError.from_text(said[1]) if said else None

    async def converse(self, output: asyncio.StreamReader, input: asyncio.StreamWriter) -> AsyncGenerator[object, None]:
        client = _Client()
        agent = acp.connect_to_agent(cast(acp.Client, client), input, output, observers=[client.observe])
        prompt = asyncio.create_task(self._prompt(agent, client))
        prompt.add_done_callback(lambda _: client.signs.put_nowait(None))
        try:
            while sign := await client.signs.get():
                yield sign
            prompt.result()
        except acp.RequestError as error:
            said = f"{error} {error.data or ''}".strip()
            if error.code == _AUTH_REQUIRED:
                yield ProviderError("auth", said)
            elif self.launch.resumed and not client.prompted:  # It no longer has the session.
                yield ProviderError("no_result", said)
            else:
                yield _sorted(error.code, said)
        except ValidationError as error:
            problem = error.errors()[0]
            field = ".".join(map(str, problem["loc"]))
            yield ProviderError("no_result", f"Its reply breaks the protocol at `{field}`: {problem['msg']}")
        except ConnectionError:
            pass  # It has ended, and its stderr says why.
        finally:
            prompt.cancel()
            await agent.close()

    async def _prompt(self, agent: acp.Agent, client: _Client) -> None:
        launch, session = self.launch, self.launch.session
        offered = await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        if launch.endpoint and (method := next((m.id for m in offered.auth_methods or () if m.id in _BY_KEY), None)):
            await agent.authenticate(method_id=method)
        if not launch.resumed:
            session = (await agent.new_session(cwd=str(launch.folder), mcp_servers=[])).session_id
        elif offered.agent_capabilities and offered.agent_capabilities.load_session:
            await agent.load_session(cwd=str(launch.folder), session_id=session, mcp_servers=[])
        else:
            return
        client.signs.put_nowait(Began(session))
        client.prompted = True
        try:
            await agent.prompt(session_id=session, prompt=[schema.TextContentBlock(type="text", text=launch.brief)])
        finally:
            client.signs.put_nowait(Billed(_usage(client.report, offered.agent_info)))
        client.signs.put_nowait(Answered("".join(client.text)))


def _usage(report: dict[str, object], agent: schema.Implementation | None) -> Usage:
    counts = Counter({name: count for name, count in report.items() if isinstance(count, int) and count > 0})
    # By the protocol, thoughts are part of the output. Gemini CLI counts them apart.
    thoughts = counts["thoughtTokens"] if agent and agent.name == "gemini-cli" else 0
    return Usage(
        counts["inputTokens"],
        counts["outputTokens"] + thoughts,
        counts["cachedReadTokens"],
        counts["cachedWriteTokens"],
    )


def _sorted(code: int, said: str) -> ProviderError:
    """Some agents pass the provider's status on as their code."""
    return ProviderError.from_http(code, said) if code > 0 else ProviderError.from_text(said)
