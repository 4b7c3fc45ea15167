"""Between ACP's values and DEILE's."""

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
    Subtask,
    TextDelta,
    ToolFinished,
    ToolResult,
    ToolStarted,
    UserMessage,
    one_line,
)

_KINDS: dict[str, Any] = {"read": "read", "write": "edit", "execute": "execute", "network": "fetch"}
_SHOWN_CHARACTERS = 10_000


def message_of(blocks: Iterable[object]) -> UserMessage:
    texts, images = [], []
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
                raise RequestError(-32602, "DEILE takes text, images and files.")
    if not (text := "\n".join(texts).strip()):
        raise RequestError(-32602, "The prompt has no text.")
    return UserMessage(text, tuple(images))


def servers_of(servers: Iterable[object]) -> dict[str, dict[str, object]]:
    found: dict[str, dict[str, object]] = {}
    for server in servers:
        match server:
            case schema.McpServerStdio(name=name, command=command, args=args, env=env):
                found[name] = {"command": command, "args": args, "env": {one.name: one.value for one in env}}
            case schema.HttpMcpServer() | schema.SseMcpServer():
                headers = {one.name: one.value for one in server.headers}
                found[server.name] = {"type": server.type, "url": server.url, "headers": headers}
    return found


def update_for(event: Event, risk: str = "") -> Any:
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
            title, kind = one_line(f"{name} {caption}", 200), _KINDS.get(risk, "other")
            return schema.ToolCallStart(tool_call_id=call, title=title, kind=kind, status="in_progress")
        case ToolFinished(call_id=call, ok=ok, text=text):
            status: Any = "completed" if ok else "failed"
            return schema.ToolCallProgress(tool_call_id=call, status=status, content=verbatim(text[:_SHOWN_CHARACTERS]))
    return None


def replay(messages: Sequence[Message]) -> Iterator[Any]:
    for message in messages:
        match message:
            case UserMessage(text=text):
                yield schema.UserMessageChunk(content=_text(text))
            case AssistantMessage(text=text) if text:
                yield update_for(TextDelta(text))
            case ToolResult(call_id=call, name=name, ok=ok, text=text):
                yield from map(update_for, (ToolStarted(call, name, ""), ToolFinished(call, name, ok, text)))


def verbatim(text: str) -> list[Any]:
    """Editors draw content as Markdown."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return [schema.ContentToolCallContent(content=_text(f"{fence}{'diff' * text.startswith('--- ')}\n{text}\n{fence}"))]


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=text.encode(errors="replace").decode())


def _path(uri: str) -> str:
    return unquote(urlsplit(uri).path) if uri.startswith("file:") else uri
