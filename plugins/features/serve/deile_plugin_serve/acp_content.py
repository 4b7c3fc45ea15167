"""Converting between ACP's messages and DEILE's."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import RequestError, schema

from deile.api import (
    AssistantMessage,
    Event,
    Image,
    Message,
    Notice,
    ReasoningDelta,
    TextDelta,
    ToolFinished,
    ToolResult,
    ToolStarted,
    UserMessage,
)
from deile.internal import Subtask, one_line

# JSON-RPC's error codes.
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

_TOOL_KIND_BY_RISK: dict[str, Any] = {"read": "read", "write": "edit", "execute": "execute", "network": "fetch"}
_MAX_RESULT_CHARACTERS = 10_000


def to_user_message(blocks: Iterable[object]) -> UserMessage:
    texts = []
    images = []
    for block in blocks:
        match block:
            case schema.TextContentBlock(text=text):
                texts.append(text)
            case schema.ImageContentBlock(mime_type=kind, data=data):
                images.append(Image(kind, data))
            case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(uri=uri, text=text)):
                texts.append(f'<file path="{_path(uri)}">\n{text}\n</file>')
            case (
                schema.ResourceContentBlock(uri=uri)
                | schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents(uri=uri))
            ):
                texts.append(_path(uri))
            case _:
                raise RequestError(INVALID_PARAMS, "DEILE takes text, images and files.")
    text = "\n".join(texts).strip()
    if not text:
        raise RequestError(INVALID_PARAMS, "The prompt has no text.")
    return UserMessage(text, tuple(images))


def to_mcp_settings(servers: Iterable[object]) -> dict[str, dict[str, object]]:
    """The editor's MCP servers, as a value for the setting `mcp.servers`."""
    settings: dict[str, dict[str, object]] = {}
    for server in servers:
        match server:
            case schema.McpServerStdio(name=name, command=command, args=args, env=env):
                settings[name] = {"command": command, "args": args, "env": {pair.name: pair.value for pair in env}}
            case schema.HttpMcpServer() | schema.SseMcpServer():
                headers = {header.name: header.value for header in server.headers}
                settings[server.name] = {"type": server.type, "url": server.url, "headers": headers}
    return settings


def to_update(event: Event, risk: str = "") -> Any:
    """The ACP session update for an event, or None. `risk` is that of the tool, if the event starts a tool call."""
    match event:
        case TextDelta(text=text):
            return schema.AgentMessageChunk(content=_text(text))
        case ReasoningDelta(text=text):
            return schema.AgentThoughtChunk(content=_text(text))
        case Notice(text=text):
            return schema.AgentThoughtChunk(content=_text(f"\n{text}\n"))
        case Subtask(number=number, title=title, state="done" | "failed" as state):
            return schema.AgentThoughtChunk(content=_text(f"\nSub-agent {number}, {title}: {state}\n"))
        case ToolStarted(call_id=call, name=name, caption=caption):
            title = one_line(f"{name} {caption}", 200)
            kind = _TOOL_KIND_BY_RISK.get(risk, "other")
            return schema.ToolCallStart(tool_call_id=call, title=title, kind=kind, status="in_progress")
        case ToolFinished(call_id=call, ok=ok, text=text):
            status: Any = "completed" if ok else "failed"
            return schema.ToolCallProgress(
                tool_call_id=call, status=status, content=as_code_block(text[:_MAX_RESULT_CHARACTERS])
            )
    return None


def replay_updates(messages: Sequence[Message]) -> Iterator[Any]:
    """The updates that show a stored conversation in the editor."""
    for message in messages:
        match message:
            case UserMessage(text=text):
                yield schema.UserMessageChunk(content=_text(text))
            case AssistantMessage(text=text) if text:
                yield to_update(TextDelta(text))
            case ToolResult(call_id=call, name=name, ok=ok, text=text):
                yield from map(to_update, (ToolStarted(call, name, ""), ToolFinished(call, name, ok, text)))


def as_code_block(text: str) -> list[Any]:
    """Tool content in a code fence, because editors render content as Markdown."""
    longest_backticks = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_backticks + 1)
    language = "diff" if text.startswith("--- ") else ""
    return [schema.ContentToolCallContent(content=_text(f"{fence}{language}\n{text}\n{fence}"))]


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=text.encode(errors="replace").decode())


def _path(uri: str) -> str:
    return unquote(urlsplit(uri).path) if uri.startswith("file:") else uri
