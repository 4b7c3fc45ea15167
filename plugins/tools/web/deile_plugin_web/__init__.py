"""A DEILE tool that fetches pages from allowed hosts."""

from deile.hookspecs import Setting, ToolSpec, hookimpl

DEILE_API = 1

TIMEOUT = Setting("web.timeout_s", float, 30.0, "Seconds that web_fetch may take, including redirects", minimum=0.1)


@hookimpl
def deile_tools() -> list[ToolSpec]:
    return [ToolSpec("web_fetch", "deile_plugin_web.fetch:WebFetch", risk="network")]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [TIMEOUT]
