"""A shell command line: how it is started, and what it needs."""

import os
from collections.abc import Mapping
from pathlib import Path

from deile.api import REDACTION_MARK, Need, ToolContext, ToolError

_LONGEST_BYTES = 100_000  # Linux takes no argument over 128 KB.


def in_bash(command: str) -> list[str]:
    return ["bash", "-c", "--", command]


def real_folder(context: ToolContext, name: str) -> Path:
    folder = Path(os.path.realpath(context.path(name)))
    if not os.path.isdir(folder):  # noqa: PTH112  Path.is_dir can raise.
        raise ToolError(f"Nothing ran: there is no folder {folder}.")
    return folder


def check_runnable(text: str) -> None:
    if not text.strip():
        raise ToolError("Nothing ran: the command is empty.")
    if "\0" in text:
        raise ToolError("Nothing ran: a command cannot hold a NUL character.")
    if len(text.encode()) > _LONGEST_BYTES:
        raise ToolError("Nothing ran: the command is too long. Write it to a file with write_file, and run that.")
    if REDACTION_MARK in text:
        raise ToolError(
            f"Nothing ran: {REDACTION_MARK} stands for a secret that you are not shown, and could be written in its"
            " place. Use edit_file on the text around it."
        )


def command_needs(command: str, folder: Path, environment: Mapping[str, str], context: ToolContext) -> list[Need]:
    check_runnable(" ".join([command, *environment, *environment.values()]))
    from deile_plugin_shell.reading.needs import needs_of  # A session that runs no command never loads the grammar.

    return needs_of(command, folder, environment, context)
