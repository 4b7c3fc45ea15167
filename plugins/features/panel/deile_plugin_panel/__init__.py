"""The live panel. It knows no pane of its own: each is declared by the command that fills it."""

from deile.hookspecs import CapabilitySpec, CommandSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("panel", f"{__name__}.routes:Window", ("Companion",))]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    summary = "Watch and steer the pipeline, here or far away."
    return [CommandSpec("panel", f"{__name__}.command:panel", summary, flags={"--panel": ()})]
