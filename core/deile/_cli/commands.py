"""The core's own commands, and the aliases of any command."""

from collections.abc import Sequence

import click

from deile._app.catalog import Catalog
from deile._contracts.errors import UsageError
from deile.hookspecs import CommandSpec, Section

_HEADINGS: dict[Section, str] = {
    "issues": "From issue to merge",
    "agent": "Working with the agent",
    "operations": "Costs and operations",
    "setup": "Setting up",
}
_CONVERSATION = "In this conversation"
_THIRD_PARTY = "From installed plugins"
_OTHER = "Other commands"

CORE = (
    CommandSpec(
        "config",
        "deile._cli.settings:config",
        "Show the settings that differ from their defaults.",
        flags={"--config": ()},
    ),
    CommandSpec("debug", "deile._cli.settings:debug", "Turn tracebacks on or off."),
    CommandSpec(
        "env",
        "deile._cli.env:env",
        "Store API keys and other variables.",
        flags={"--env": ()},
        words={"": ("list",)},
        section="setup",
    ),
    CommandSpec(
        "help",
        "deile._cli.help:help_command",
        "Explain a command. With --all, list every command.",
        section="setup",
        position=200,
    ),
    CommandSpec(
        "pause",
        "deile._cli.pause:pause",
        "Stop all spending at once, and lose no work.",
        section="operations",
        position=110,
    ),
    CommandSpec(
        "plugins",
        "deile._cli.plugins:plugins",
        "List, install, disable and write plugins.",
        words={"": ("list",)},
        section="setup",
    ),
    CommandSpec(
        "settings",
        "deile._cli.settings:settings",
        "Read and change settings.",
        flags={"--settings": ()},
        words={"": ("list",), "ls": ("list",), "rm": ("unset",)},
        section="setup",
    ),
    CommandSpec("trust", "deile._cli.trust:trust", "Let this project's settings take full effect.", section="setup"),
    CommandSpec(
        "unpause", "deile._cli.pause:unpause", "Resume spending after a pause.", section="operations", position=111
    ),
    CommandSpec("version", "deile._cli.version:version", "Show the version and the platform.", aliases=("ver",)),
)


def by_name(catalog: Catalog) -> dict[str, CommandSpec]:
    return {alias: spec for spec in catalog.commands.values() for alias in spec.aliases} | dict(catalog.commands)


def load(catalog: Catalog, spec: CommandSpec) -> click.Command:
    command: click.Command = catalog.load(spec.target)
    _keep_whole_summaries(command)
    return command


def _keep_whole_summaries(command: click.Command) -> None:
    """Click would cut each sub-command's summary at the edge of the screen."""
    for subcommand in getattr(command, "commands", {}).values():
        subcommand.short_help = subcommand.get_short_help_str(limit=1000)
        _keep_whole_summaries(subcommand)


def translate(spec: CommandSpec, arguments: Sequence[str]) -> list[str]:
    """The arguments, with the aliases in `spec.words` expanded.

    The alias "" gives the default sub-command. An alias whose value is a string is an error, which that string
    explains.
    """
    only_options = all(word.startswith("-") and word not in ("-h", "--help") for word in arguments)
    if only_options and "" in spec.words:
        arguments = ["", *arguments]
    translated: list[str] = []
    for index, word in enumerate(arguments):
        is_option = word.startswith("--")
        name = word.partition("=")[0] if is_option else word
        meaning = spec.words.get(name, (word,)) if index == 0 or is_option else (word,)
        if isinstance(meaning, str):
            raise UsageError(f"`{spec.name} {name}` is not available. {meaning}")
        translated += meaning
    return translated


def sections(catalog: Catalog, *, everything: bool, in_conversation: bool = False) -> dict[str, list[CommandSpec]]:
    """The commands to list, under their headings."""
    specs = sorted(catalog.commands.values(), key=lambda spec: (spec.position, spec.name))
    installed = [plugin for plugin in catalog.plugins.values() if not plugin.bundled]
    third_party = {name for plugin in installed for name in plugin.provides.get("commands", ())}
    headings = [_CONVERSATION, *_HEADINGS.values(), _THIRD_PARTY, _OTHER]
    listed: dict[str, list[CommandSpec]] = {heading: [] for heading in headings}
    for spec in specs:
        if spec.conversation_only:
            if in_conversation:
                listed[_CONVERSATION].append(spec)
        elif spec.section:
            listed[_HEADINGS[spec.section]].append(spec)
        elif spec.name in third_party:
            listed[_THIRD_PARTY].append(spec)
        elif everything and not (spec.default and in_conversation):
            listed[_OTHER].append(spec)
    return {heading: members for heading, members in listed.items() if members}
