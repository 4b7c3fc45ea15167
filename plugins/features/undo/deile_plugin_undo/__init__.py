"""Checkpoints of the project's files, and the commands that show and undo what a turn changed."""

from deile.hookspecs import CapabilitySpec, CommandSpec, ObserverSpec, Setting, hookimpl

DEILE_API = 1

MAX_AGE_DAYS = Setting("undo.max_age_days", float, 30.0, "How many days a checkpoint is kept", minimum=0)
MAX_SIZE_MB = Setting(
    "undo.max_size_mb",
    float,
    1000.0,
    "The most megabytes of older versions to keep for a project, and of files to copy for one checkpoint",
    minimum=0.1,
)
MAX_FILE_MB = Setting("undo.max_file_mb", float, 50.0, "The largest file that undo copies, in megabytes", minimum=0)
MAX_FILES = Setting("undo.max_files", int, 200_000, "The most files to copy for one checkpoint", minimum=1)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [MAX_AGE_DAYS, MAX_SIZE_MB, MAX_FILE_MB, MAX_FILES]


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
