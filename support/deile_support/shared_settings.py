"""Settings that one plugin declares and another reads or overrides."""

from collections.abc import Mapping

from deile.hookspecs import Setting

Strings = tuple[str, ...]

WORKER_PROFILES = Setting[Mapping[str, Strings]](
    "workers.profiles",
    dict[str, Strings],
    {},
    "For each worker, its login directories in order of use; `key` stands for the paid API key",
    hides=True,
)
WORKER_ENDPOINTS = Setting[Mapping[str, str]](
    "workers.endpoints", dict[str, str], {}, "For each worker that runs on another machine, the URL of its server"
)
WORKER_HEARTBEAT = Setting(
    "workers.heartbeat_s",
    float,
    60.0,
    "A server stops a task that has not been polled for this many seconds",
    minimum=1,
)
PROTECTED_PATHS = Setting[Strings](
    "pipeline.protected_paths",
    Strings,
    (),
    "Extra paths, as globs, that may change only with a person's approval",
    additive=True,
    harmless=True,
)
INSTRUCTIONS_ENABLED = Setting("deile_md.enabled", bool, True, "Send DEILE.md, AGENTS.md and CLAUDE.md to the model")
INSTRUCTIONS_FILENAME = Setting(
    "deile_md.cwd_filename", str, "DEILE.md", "The name of a project's own instruction file"
)
NOTIFY_USER = Setting[int | str](
    "pipeline.notify_user_id", int | str, "", "The id of the user who gets notifications through deilebot"
)
MCP_SERVERS = Setting[dict[str, dict[str, object]]](
    "mcp.servers", dict[str, dict[str, object]], {}, "MCP servers by name, in the format of `.mcp.json`", additive=True
)
