"""A shell command line: how it is started, and what it needs."""

import os
from collections.abc import Mapping
from pathlib import Path

from deile.api import Need, ToolContext, ToolError

_LONGEST_BYTES = 100_000  # Linux takes no argument over 128 KB.


def in_bash(command: str) -> list[str]:
    return ["bash", "-c", "--", command]


def real_folder(context: ToolContext, name: str) -> Path:
    folder = Path(os.path.realpath(context.path(name)))
    if not os.path.isdir(folder):  # noqa: PTH112  Path.is_dir can raise.
        raise ToolError(f"Nothing ran: there is no folder {folder}.")
    return folder


def command_needs(command: str, folder: Path, environment: Mapping[str, str], context: ToolContext) -> list[Need]:
    if not command.strip():
        raise ToolError("Nothing ran: the command is empty.")
    texts = [command, *environment, *environment.values()]
    if any("\0" in text for text in texts):
        raise ToolError("Nothing ran: a command cannot hold a NUL character.")
    if sum(len(text.encode()) for text in texts) > _LONGEST_BYTES:
        raise ToolError("Nothing ran: the command is too long. Write it to a file with write_file, and run that.")
    from deile_plugin_shell.reading.needs import needs_of  # A session that runs no command never loads the grammar.

    return needs_of(command, folder, environment, context)
