"""Checkpoints of the project's files, and the commands that show and undo what a turn changed."""

from deile.hookspecs import CapabilitySpec, CommandSpec, ObserverSpec, hookimpl

DEILE_API = 1

_COMMANDS = f"{__name__}.commands"


@hookimpl
def deile_commands() -> list[CommandSpec]:
    whole = dict.fromkeys(("--detailed", "--unified", "--content"), ())
    return [
        CommandSpec("diff", f"{_COMMANDS}:diff", "Show what the last turn changed.", words=whole),
        CommandSpec("undo", f"{_COMMANDS}:undo", "Put back the files that the last turn changed."),
        CommandSpec(
            "patch", f"{_COMMANDS}:patch", "Save the last turn's changes as a patch.", aliases=("patch-generate",)
        ),
        CommandSpec(
            "apply", f"{_COMMANDS}:apply", "Apply a patch, in a way that can be undone.", aliases=("patch-apply",)
        ),
    ]


@hookimpl
def deile_observers() -> list[ObserverSpec]:
    return [ObserverSpec("checkpoints", f"{__name__}.checkpoints:Checkpoints")]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("snapshots", f"{__name__}.marks:Marks", ("Snapshots",))]
