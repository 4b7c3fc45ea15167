"""Backing up and restoring the store and the user's settings."""

from deile.hookspecs import CommandSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [
        CommandSpec("backup", f"{__name__}.commands:backup", "Back up the store and your settings."),
        CommandSpec("restore", f"{__name__}.commands:restore", "Restore the store and your settings from a backup."),
    ]
