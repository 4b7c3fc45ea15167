"""One call of a server's tool."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, ClassVar

from pydantic import ConfigDict

from deile.api import Tool, ToolContext, ToolError, ToolSchema, first_line
from deile_plugin_mcp.links import Link, Links
from deile_plugin_mcp.servers import servers

if TYPE_CHECKING:
    from mcp import types


class McpTool(Tool):
    """The server checks the arguments."""

    model_config = ConfigDict(extra="allow")

    link: ClassVar[Link]
    described: ClassVar[ToolSchema]

    @classmethod
    async def member(cls, name: str, context: ToolContext) -> type[Tool]:
        known, (_, wanted, *_) = servers(context.app), name.split("__")
        if not (server := known.get(wanted.lower())):
            raise ToolError(f"There is no MCP server '{wanted}'. The servers are: {', '.join(known) or 'none'}.")
        found = await context.state(Links).to(context.app, server)
        tools = await found.tools()
        listing = (
            "\n".join(f"{full}: {first_line(tool.description or '')}" for full, tool in tools.items()) or "No tools."
        )
        if name not in tools and name.rstrip("_*").lower() != f"mcp__{server.name}":
            raise ToolError(f"{server.name} offers no tool {name}. It offers:\n{listing}")

        class Member(McpTool):
            link = found
            described = (
                ToolSchema(name, tools[name].description or "", tools[name].input_schema)
                if name in tools
                else ToolSchema(name, listing, {})
            )

        return Member

    @classmethod
    def schema_for(cls, name: str) -> ToolSchema:
        return (
            cls.described if cls is not McpTool else ToolSchema(name, "The tools of MCP servers: see `deile mcp`.", {})
        )

    def caption(self) -> str:
        return json.dumps(self.model_extra, ensure_ascii=False) if self.model_extra else ""

    def preview(self, context: ToolContext) -> str:
        return json.dumps(self.model_extra, ensure_ascii=False, indent=2)

    async def run(self, context: ToolContext) -> str:
        if self.described.name not in await self.link.tools():
            return self.described.description
        result = await self.link.call(self.described.name, self.model_extra or {})
        text = "\n".join(map(_text, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(text)
        return text


def _text(block: types.ContentBlock) -> str:
    match block.model_dump():
        case {"text": str(text)} | {"resource": {"text": str(text)}}:
            return text
        case {"uri": uri} | {"resource": {"uri": uri}}:
            return f"[resource {uri}]"
    return f"[{block.type}, which cannot be shown]"
