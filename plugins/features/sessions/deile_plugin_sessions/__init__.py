"""Finding, branching, exporting and pruning conversations."""

from deile.hookspecs import Action, CommandSpec, Pane, hookimpl

DEILE_API = 1

_MOVES = f"{__name__}.moves"
_PRUNE = ("sessions", "prune", "--older-than={}")
_RETENTION = Action(
    "R",
    "retention",
    _PRUNE,
    ask="Keep the messages of idle sessions for how many days?",
    confirm="Delete those of every session, in any project, that has lain idle for {} days? It cannot be undone.",
)


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            "sessions",
            f"{__name__}.shelf:sessions",
            "List, search and prune sessions.",
            words={"": ("list",)},
            panes=(Pane("", "Sessions", (), actions=(_RETENTION,)),),
        ),
        CommandSpec("resume", f"{_MOVES}:resume", "Go back to an earlier session."),
        CommandSpec("rename", f"{_MOVES}:rename", "Give this session a name."),
        CommandSpec("fork", f"{_MOVES}:fork", "Go on in a copy of this session."),
        CommandSpec("rewind", f"{_MOVES}:rewind", "Go back to before one of your messages.", aliases=("rw",)),
        CommandSpec("clear", f"{_MOVES}:clear", "Start a new session.", aliases=("cls",), flags={"--clear": ()}),
        CommandSpec(
            "export",
            f"{__name__}.export:export",
            "Write the conversation to a file.",
            flags={"--export": ("--path",)},
            words={"--no-plans": "An export holds no plans.", "--no-session": "An export is always of a session."},
        ),
    ]
