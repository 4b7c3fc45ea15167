"""Standing instructions: DEILE.md, AGENTS.md and CLAUDE.md."""

from deile.hookspecs import CommandSpec, ObserverSpec, Setting, hookimpl

DEILE_API = 1

ENABLED = Setting("deile_md.enabled", bool, True, "Send DEILE.md, AGENTS.md and CLAUDE.md to the model")
USER_PATH = Setting("deile_md.user_path", str, "", "Your own instructions, if not `DEILE_HOME/DEILE.md`")
FILENAME = Setting("deile_md.cwd_filename", str, "DEILE.md", "The name of a project's own instruction file")
LARGEST = Setting("deile_md.max_bytes", int, 65_536, "How much of each instruction file is sent", minimum=1)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [ENABLED, USER_PATH, FILENAME, LARGEST]


@hookimpl
def deile_observers() -> list[ObserverSpec]:
    return [ObserverSpec("instructions", f"{__name__}.layers:Instructions")]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [CommandSpec("instructions", f"{__name__}.layers:instructions", "List the instruction files in force.")]
