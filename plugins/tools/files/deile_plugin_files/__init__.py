"""DEILE's tools to read, search and edit files."""

from deile.hookspecs import Setting, ToolSpec, hookimpl

DEILE_API = 1

TIMEOUT = Setting("files.search_timeout_s", float, 30.0, "Seconds after which a file search is stopped", minimum=0.1)


@hookimpl
def deile_tools() -> list[ToolSpec]:
    return [
        ToolSpec("read_file", "deile_plugin_files.read:ReadFile", risk="read"),
        ToolSpec("write_file", "deile_plugin_files.change:WriteFile", risk="write"),
        ToolSpec("edit_file", "deile_plugin_files.change:EditFile", risk="write"),
        ToolSpec("delete_file", "deile_plugin_files.change:DeleteFile", risk="write"),
        ToolSpec("list_files", "deile_plugin_files.listing:ListFiles", risk="read"),
        ToolSpec("find_in_files", "deile_plugin_files.search:FindInFiles", risk="read"),
    ]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [TIMEOUT]
