"""Finding, branching, exporting and pruning conversations."""

from deile.hookspecs import Action, CommandSpec, Pane, hookimpl

DEILE_API = 1

_NAVIGATION = f"{__name__}.navigation"
_PRUNE_ACTION = Action(
    key="R",
    label="retention",
    words=("sessions", "prune", "--older-than={}"),
    ask="Keep the messages of idle sessions for how many days?",
    confirm=(
        "Delete the messages and checkpoints of all sessions, in any project, that have been idle {} days?"
        " This is permanent."
    ),
)


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            "sessions",
            f"{__name__}.commands:sessions",
            "List, search and prune sessions.",
            words={"": ("list",)},
            # With no screen and no command, the pane only adds its key to every screen of the panel.
            panes=(Pane(screen="", title="Sessions", words=(), actions=(_PRUNE_ACTION,)),),
            section="agent",
            position=2,
        ),
        CommandSpec("resume", f"{_NAVIGATION}:resume", "Resume an earlier session.", section="agent", position=1),
        CommandSpec("rename", f"{_NAVIGATION}:rename", "Give this session a name.", conversation_only=True),
        CommandSpec("fork", f"{_NAVIGATION}:fork", "Continue in a copy of this session.", conversation_only=True),
        CommandSpec(
            "rewind",
            f"{_NAVIGATION}:rewind",
            "Go back to before one of your messages.",
            aliases=("rw",),
            conversation_only=True,
        ),
        CommandSpec(
            "clear",
            f"{_NAVIGATION}:clear",
            "Start a new session.",
            aliases=("cls",),
            flags={"--clear": ()},
            conversation_only=True,
        ),
        CommandSpec(
            "export",
            f"{__name__}.export:export",
            "Write the conversation to a file.",
            flags={"--export": ("--path",)},
        ),
    ]
