"""What has been spent, read from the ledger."""

from deile.hookspecs import CommandSpec, hookimpl

DEILE_API = 1

_WORDS: dict[str, tuple[str, ...] | str] = {
    "summary": (),
    "forecast": (),
    "session": ("--by", "session"),
    "categories": ("--by", "stage"),
    "top": ("--by", "model"),
    "export": ("--csv",),
    "estimate": "`deile model list` shows the prices, and `deile context` the size of the next request.",
    "alerts": "A warning comes at 80% of each cap. `deile model budget` shows them.",
    "budget": "Use `deile model budget`.",
}


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [
        CommandSpec("cost", f"{__name__}.command:cost", "Show what has been spent.", flags={"--cost": ()}, words=_WORDS)
    ]
