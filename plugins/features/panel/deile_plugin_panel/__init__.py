"""A live dashboard in the terminal. Other plugins declare its panes, each with the command that fills it."""

from deile.hookspecs import CapabilitySpec, CommandSpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [
        CapabilitySpec("panel", f"{__name__}.routes:PanelRoutes", ("Companion",)),
        CapabilitySpec("dashboard", f"{__name__}.command:RemoteDashboard", ("Dashboard",)),
    ]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    summary = "Open a live dashboard of a local or remote pipeline."
    return [
        CommandSpec("panel", f"{__name__}.command:panel", summary, flags={"--panel": ()}, section="issues", position=8)
    ]
