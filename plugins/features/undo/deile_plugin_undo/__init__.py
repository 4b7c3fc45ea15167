"""Checkpoints of the project's files, and the commands that show and undo what a turn changed."""

from deile.hookspecs import CapabilitySpec, CommandSpec, ObserverSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_commands() -> list[CommandSpec]:
    patches = f"{__name__}.patches"
    return [
        CommandSpec("diff", f"{patches}:diff", "Show what the last turn changed.", section="agent", position=3),
        CommandSpec(
            "undo",
            f"{__name__}.command:undo",
            "Revert the files that the last turn changed.",
            section="agent",
            position=4,
        ),
        CommandSpec(
            "patch", f"{patches}:patch", "Save the last turn's changes as a patch.", aliases=("patch-generate",)
        ),
        CommandSpec(
            "apply", f"{patches}:apply", "Apply a patch, in a way that can be undone.", aliases=("patch-apply",)
        ),
    ]


@hookimpl
def deile_observers() -> list[ObserverSpec]:
    return [ObserverSpec("checkpoints", f"{__name__}.checkpoints:Checkpoints")]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("snapshots", f"{__name__}.capability:ProjectSnapshots", ("Snapshots",))]
