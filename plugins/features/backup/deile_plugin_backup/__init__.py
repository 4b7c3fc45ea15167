"""Backing up and restoring the store and the user's settings."""

from deile.hookspecs import CapabilitySpec, CommandSpec, ObserverSpec, Setting, hookimpl

DEILE_API = 1

INTERVAL_HOURS = Setting(
    "backup.interval_hours", float, 24.0, "The hours between timed backups. 0 turns them off", minimum=0
)
KEEP = Setting("backup.keep", int, 7, "How many timed backups to keep", minimum=1)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [INTERVAL_HOURS, KEEP]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("backups", f"{__name__}.timed:DaemonBackups", ("Companion",))]


@hookimpl
def deile_observers() -> list[ObserverSpec]:
    return [ObserverSpec("backups", f"{__name__}.timed:SessionBackups")]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [
        CommandSpec("backup", f"{__name__}.commands:backup", "Back up the store and your settings."),
        CommandSpec("restore", f"{__name__}.commands:restore", "Restore the store and your settings from a backup."),
    ]
