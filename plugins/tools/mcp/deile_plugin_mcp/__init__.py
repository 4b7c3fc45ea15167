"""The tools of MCP servers, as `mcp__SERVER__TOOL`."""

from deile.hookspecs import CommandSpec, ObserverSpec, Setting, Tables, ToolSpec, hookimpl

DEILE_API = 1

SERVERS: Setting[dict[str, dict[str, object]]] = Setting(
    "mcp.servers", dict[str, dict[str, object]], {}, "Servers by name, each as in `.mcp.json`", additive=True
)
ALLOWED: Setting[dict[str, tuple[str, ...]]] = Setting(
    "mcp.tools",
    dict[str, tuple[str, ...]],
    {},
    "By server, patterns for the only tools of it that are offered",
    additive=True,
)
START = Setting(
    "mcp.start_timeout_s", float, 30.0, "The time that a server gets to start and list its tools", minimum=0.1
)
CALL = Setting("mcp.call_timeout_s", float, 300.0, "The time that a call gets", minimum=0.1)

_TABLES = "CREATE TABLE mcp_tools (server TEXT PRIMARY KEY, names TEXT NOT NULL) WITHOUT ROWID;"


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [SERVERS, ALLOWED, START, CALL]


@hookimpl
def deile_tables() -> list[Tables]:
    return [Tables("mcp", (_TABLES,))]


@hookimpl
def deile_tools() -> list[ToolSpec]:
    # What a server says of its own tools, such as that they only read, is not believed.
    return [
        ToolSpec(
            "mcp__*",
            f"{__name__}.tool:McpTool",
            risk="execute",
            for_workers=False,
            summary="of MCP servers, if any are listed",
        )
    ]


@hookimpl
def deile_observers() -> list[ObserverSpec]:
    return [ObserverSpec("mcp", f"{__name__}.index:Index")]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [
        CommandSpec("mcp", f"{__name__}.command:mcp", "Start each MCP server, and list its tools.", words={"list": ()})
    ]
