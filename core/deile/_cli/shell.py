"""Parses the `deile` command line. `--help` and `--version` need only this module, so it imports nothing slow."""

from __future__ import annotations

import gc
import io
import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NoReturn

import click

from deile._app.catalog import Catalog
from deile._cli import commands, options
from deile._contracts.errors import DeileError, UsageError, failure, nearest
from deile._contracts.text import printable
from deile._settings import declared, sources
from deile._system.call_stack import call_in_large_block

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


_NAME_WIDTH = 11


@dataclass
class Shell:
    flags: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(_disabled_plugins(), commands.CORE, sources.deile_home(os.environ))


def _disabled_plugins() -> list[str]:
    """Read `plugins.disabled` on its own, because the other settings can be read only after plugins load.

    An invalid value is ignored here, and is reported when all settings are read.
    """
    setting, value = declared.DISABLED, None
    with suppress(UsageError):
        if text := os.environ.get(sources.variables_of(setting)[0]):
            value = sources.parse_variable(setting, text)
        else:
            value = sources.read_settings(sources.user_file(os.environ), ()).get(setting.key)
    return [str(name).strip().lower() for name in (value if isinstance(value, list) else [value]) if name]


class _Root(click.Group):
    """The `deile` command. Its sub-commands come from the plugins, and any other text is a prompt."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(ctx.obj.catalog.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        spec = ctx.obj.catalog.commands.get(cmd_name)
        return commands.load(ctx.obj.catalog, spec) if spec else None

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        specs = [spec for name, spec in sorted(ctx.obj.catalog.commands.items()) if name.startswith(incomplete)]
        names = [CompletionItem(spec.name, help=spec.summary) for spec in specs if not spec.conversation_only]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, specs in commands.sections(ctx.obj.catalog, everything=False).items():
            with formatter.section(heading):
                formatter.write_dl([(spec.name.ljust(_NAME_WIDTH), spec.summary) for spec in specs])

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Commands first, then options."""
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, self._expand_flag_form(ctx, args))

    def _expand_flag_form(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Replace a command's flag form, such as `--model-list`, with the command that it stands for."""
        own_options = {name for option in self.get_params(ctx) for name in option.opts}
        for index, word in enumerate(args):
            follows_option = index > 0 and args[index - 1] in own_options
            if word == "--" or not (word.startswith("--") or follows_option):
                break
            if word.startswith("--") and word not in own_options:
                for spec in ctx.obj.catalog.commands.values():
                    if word in spec.flags:
                        return [*args[:index], spec.name, *spec.flags[word], *args[index + 1 :]]
        return args

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        known = commands.by_name(ctx.obj.catalog)
        if spec := known.get(args[0]):
            arguments = args[1:] if ctx.resilient_parsing else commands.translate(spec, args[1:])
            return super().resolve_command(ctx, [spec.name, *arguments])
        if len(args[0].split()) == 1 and (guess := nearest(args[0], known, cutoff=0.75)):
            mistyped = f"There is no command '{args[0]}'. Did you mean `deile {guess}`?"
            if len(args) == 1 or args[1].startswith("-"):
                raise UsageError(mistyped)
            subcommands = getattr(self.get_command(ctx, guess), "commands", ())
            looks_like_command = args[1] in subcommands or " " in args[1] or args[1].isdecimal()
            if looks_like_command:
                raise UsageError(f"{mistyped} To send a prompt, put all of it in quotes.")
        # With a plugin missing, `deile issue list` may be a command that is gone. Do not pay a model to read it.
        unloaded = [plugin.name for plugin in ctx.obj.catalog.plugins.values() if not plugin.loaded]
        if unloaded and len(args[0].split()) == 1 and args[0].islower():
            raise UsageError(
                f"There is no command '{args[0]}', perhaps because these plugins are off, missing or broken:"
                f" {', '.join(unloaded)}. See `deile plugins list`. To send a prompt, put it in quotes."
            )
        return "", ctx.obj.catalog.load("deile._cli.prompt:prompt"), args


def _show_version(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted:
        number = version("deile")
        as_json = json.dumps({"type": "result", "status": "done", "version": number})
        click.echo(as_json if "--json" in sys.argv else f"deile {number}")
        context.exit()


@click.group(
    cls=_Root,
    invoke_without_command=True,
    subcommand_metavar='"PROMPT" | COMMAND [ARGS]...',
    epilog="`deile help COMMAND` explains a command. `deile help --all` lists the rest.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@options.model_options
@options.session_options
@options.json_option
@options.debug_option
@click.option(
    "--version", is_flag=True, is_eager=True, expose_value=False, callback=_show_version, help="Show the version."
)
@click.pass_context
def deile(context: click.Context) -> object:
    """A coding agent, and a pipeline that takes issues to proven, merged changes.

    \b
      deile solve "fix the parser"  take a task to a tested, reviewed merge
      deile                         talk with the agent; type /COMMAND there
      deile "explain src/app.py"    ask the agent once; piped input is added
    """
    if context.invoked_subcommand is not None:
        return None
    if sys.stdin is None or sys.stdin.isatty():
        catalog = context.obj.catalog
        default = next((spec for spec in catalog.commands.values() if spec.default), None)
        if default and sys.stdin and sys.stdout.isatty():
            return context.invoke(catalog.load(default.target))
        click.echo(context.get_help())
        return None
    return context.invoke(context.obj.catalog.load("deile._cli.prompt:prompt"), words=())


def main() -> NoReturn:
    gc.set_threshold(1_000_000)  # Imports make many objects and no garbage. The runner lowers it after the start.
    code = call_in_large_block(_run_command_line)
    gc.freeze()  # Otherwise the exit is slowed by collecting every object of every SDK.
    sys.exit(code)


def _run_command_line() -> int:
    shell = Shell()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        outcome = deile.main(prog_name="deile", obj=shell, standalone_mode=False)
        if isinstance(outcome, options.Invocation):
            from deile._cli.runner import execute

            outcome = execute(outcome, shell.catalog, shell.flags)
    except click.ClickException as error:
        error.show()
        outcome = _report(shell, error.format_message(), error.exit_code)
    except DeileError as error:
        click.echo(f"error: {printable(str(error))}", err=True)
        outcome = _report(shell, str(error), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        outcome = _report(shell, "Interrupted.", 130)
    return outcome if isinstance(outcome, int) else 0


def _report(shell: Shell, message: str, code: int) -> int:
    if shell.flags.get("json") or "--json" in sys.argv:
        click.echo(json.dumps({"type": "result", **failure(message, code)}))
    return code
