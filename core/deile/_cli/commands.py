"""The core's own commands, and the other words by which any command is known."""

from collections.abc import Sequence

import click

from deile._app.catalog import Catalog
from deile._contracts.errors import UsageError
from deile.hookspecs import CommandSpec

_USE_JSON = "Use --json."
_SESSIONS = "Stored sessions are managed with `deile sessions` and `deile export`."

CORE = (
    CommandSpec("backup", "deile._cli.backup:backup", "Save the store and your settings, while all goes on running."),
    CommandSpec(
        "compact",
        "deile._cli.conversation:compact",
        "Summarise the conversation to make room.",
        words=dict.fromkeys(("summary", "compress", "purge", "analyze", "export", "import"), _SESSIONS),
    ),
    CommandSpec("config", "deile._cli.settings:config", "Show the settings that are set.", flags={"--config": ()}),
    CommandSpec(
        "context",
        "deile._cli.conversation:context",
        "Show what fills the model's window.",
        words={"--show-tokens": (), "--format": _USE_JSON, "--export": "Use `deile export`."},
    ),
    CommandSpec("debug", "deile._cli.settings:debug", "Turn tracebacks on or off."),
    CommandSpec("doctor", "deile._cli.doctor:doctor", "Show what is set up, and what is missing."),
    CommandSpec(
        "env", "deile._cli.env:env", "Keep keys and other variables.", flags={"--env": ()}, words={"": ("list",)}
    ),
    CommandSpec(
        "logs",
        "deile._cli.logs:logs",
        "Show the audit trail of tool calls.",
        flags={"--logs": ()},
        words={
            "export": ("--json", "--last", "0"),
            "plans": "Use `deile plan list`.",
            "clear": "The audit trail only grows. `deile sessions prune` deletes old messages.",
        },
    ),
    CommandSpec(
        "model",
        "deile._cli.model:model",
        "See and choose models, routing and budgets.",
        flags={f"--model-{name}": (name,) for name in ("list", "current", "strategy", "budget")},
        words={"": ("current",), "cost": "Use `deile cost --by model`."},
    ),
    CommandSpec("pause", "deile._cli.pause:pause", "Stop all spending at once, and lose no work."),
    CommandSpec(
        "permissions",
        "deile._cli.permissions:permissions",
        "See, try and change the rules for tool calls.",
        words={
            **dict.fromkeys(("", "show"), ("list",)),
            **dict.fromkeys(("enable", "disable"), "Use `deile permissions add` and `remove`."),
            "audit": "Use `deile logs permissions`.",
            "sandbox": "Use `deile sandbox`.",
        },
    ),
    CommandSpec("persona", "deile._cli.conversation:persona", "List the agent's roles, or take one."),
    CommandSpec(
        "plugins", "deile._cli.plugins:plugins", "List, install, turn off and write plugins.", words={"": ("list",)}
    ),
    CommandSpec(
        "reasoning", "deile._cli.conversation:reasoning", "Set how hard the model thinks.", aliases=("effort",)
    ),
    CommandSpec("restore", "deile._cli.backup:restore", "Go back to a backup."),
    CommandSpec(
        "sandbox",
        "deile._cli.sandbox:sandbox",
        "Prove what confines commands, by trying.",
        words={
            "": ("status",),
            **{mode: f"Use `deile settings set sandbox.mode {mode}`." for mode in ("on", "off")},
            "config": "Use `deile settings list sandbox`.",
        },
    ),
    CommandSpec(
        "settings",
        "deile._cli.settings:settings",
        "Read and change settings.",
        flags={"--settings": ()},
        words={"": ("list",), "ls": ("list",), "rm": ("unset",)},
    ),
    CommandSpec(
        "status",
        "deile._cli.about:status",
        "Show the project, session, model and sandbox.",
        flags={"--status": ()},
        words={
            **dict.fromkeys(("system", "connectivity"), "Use `deile doctor`."),
            "plans": "Use `deile plan list`.",
            "models": "Use `deile model list`.",
            "tools": "Use `deile tools`.",
            "memory": "Use `deile memory` and `deile context`.",
            "performance": "Use `deile logs summary` and `deile cost`.",
        },
    ),
    CommandSpec(
        "tools",
        "deile._cli.about:tools",
        "Show the tools that the model can call.",
        flags={"--tools": ()},
        words={"--format": _USE_JSON, "--examples": "`deile tools NAME` shows a tool's parameters."},
    ),
    CommandSpec("trust", "deile._cli.trust:trust", "Let this project's settings take full effect."),
    CommandSpec("unpause", "deile._cli.pause:unpause", "Let spending go on."),
    CommandSpec("version", "deile._cli.about:version", "Show the version and the platform.", aliases=("ver",)),
)


def by_name(catalog: Catalog) -> dict[str, CommandSpec]:
    return {alias: spec for spec in catalog.commands.values() for alias in spec.aliases} | dict(catalog.commands)


def load(catalog: Catalog, spec: CommandSpec) -> click.Command:
    """With whole first sentences in its list of sub-commands, where click would cut them at the screen's edge."""

    def whole(command: click.Command) -> click.Command:
        for inner in getattr(command, "commands", {}).values():
            whole(inner).short_help = inner.get_short_help_str(limit=1000)
        return command

    return whole(catalog.load(spec.target))


def translate(spec: CommandSpec, arguments: Sequence[str]) -> list[str]:
    """The arguments as the command itself knows them."""
    bare = all(word.startswith("-") and word not in ("-h", "--help") for word in arguments)
    translated: list[str] = []
    for index, word in enumerate(["", *arguments] if bare and "" in spec.words else arguments):
        name = word.partition("=")[0] if word.startswith("--") else word
        meaning = spec.words.get(name, (word,)) if index == 0 or word.startswith("--") else (word,)
        if isinstance(meaning, str):
            raise UsageError(f"`{spec.name} {name}` belongs to the earlier DEILE. {meaning}")
        translated += meaning
    return translated
