"""Checkpoints of the project's files, and the commands that show and undo what a turn changed."""

from deile.hookspecs import CommandSpec, ObserverSpec, hookimpl

DEILE_API = 1

_COMMANDS = {
    "diff": "Show what the last turn changed.",
    "undo": "Put back the files that the last turn changed.",
    "patch": "Save what the last turn changed as a patch.",
    "apply": "Apply a patch, in a way that can be undone.",
}


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [CommandSpec(name, f"{__name__}.commands:{name}", summary) for name, summary in _COMMANDS.items()]


@hookimpl
def deile_observers() -> list[ObserverSpec]:
    return [ObserverSpec("checkpoints", f"{__name__}.checkpoints:Checkpoints")]
