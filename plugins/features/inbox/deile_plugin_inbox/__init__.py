"""One queue for all that only a person can decide."""

from deile.hookspecs import Action, CapabilitySpec, CommandSpec, Pane, Setting, hookimpl

DEILE_API = 1

INTERVAL = Setting("inbox.digest_interval_s", float, 3600.0, "The least time between two digests", minimum=0)

_ANSWER = ("inbox", "answer", "--", "{id}", "{}")
_PANE = Pane(
    "4",
    "Inbox",
    ("inbox", "list"),
    rows="asks",
    columns={"id": "Id", "kind": "Kind", "waited": "Waited", "title": "About"},
    detail=("inbox", "show", "--", "{id}"),
    actions=(Action("a", "answer", _ANSWER, ask="{title}\n{text}\nRecommended: {recommended}", choices="options"),),
)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return [INTERVAL]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("inbox", f"{__name__}.companion:Clerk", ("Companion",))]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    target, summary = f"{__name__}.commands:inbox", "See and answer what waits for you."
    return [CommandSpec("inbox", target, summary, words={"": ("list",)}, panes=(_PANE,))]
