"""Running a parsed command: the event loop, signals, and reporting errors."""

import asyncio
import copy
import gc
import json
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, cast

import click

from deile._app.app import App
from deile._app.catalog import Catalog
from deile._app.output import Output
from deile._app.runtime import Runtime
from deile._cli import commands
from deile._cli.options import Invocation
from deile._cli.plugin_installer import record_unrecorded
from deile._contracts.errors import UsageError, failure, nearest

_START_UP_S = 3


def execute(invocation: Invocation, catalog: Catalog, flags: Mapping[str, Any]) -> int:
    try:
        return asyncio.run(_run(invocation, catalog, flags))
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


async def run_command(app: App, name: str, *arguments: str, prefix: str = "/") -> int:
    """Run another command in this process, as `/NAME` does, and give its exit code. Its errors are raised.

    `prefix` is what messages show before a command's name.
    """
    known = commands.by_name(app.catalog)
    shell = SimpleNamespace(flags={})
    if (spec := known.get(name.lower())) is None:
        guess = nearest(name, known)
        hint = f"Did you mean {prefix}{guess}?" if guess else f"See {prefix}help."
        raise UsageError(f"There is no command {prefix}{name}. {hint}")
    words = commands.translate(spec, arguments)
    command = commands.load(app.catalog, spec)
    try:
        parsed = command.main(
            words, f"{prefix}{spec.name}", obj=shell, standalone_mode=False, help_option_names=["-h", "--help"]
        )
    except click.exceptions.NoArgsIsHelpError as error:
        app.out.result({}, error.format_message())
        return 0
    except click.ClickException as error:
        raise UsageError(f"{error.format_message()} See {prefix}{spec.name} --help.") from None
    if not isinstance(parsed, Invocation):
        return 0
    as_json = shell.flags.pop("json", False)
    yes = shell.flags.pop("yes", False)
    if shell.flags:  # Copy the app only if needed, since what a command changes in a copy is lost.
        app = app.derive(settings=shell.flags)
    json_before = app.out.json
    yes_before = app.yes
    app.out.json = json_before or as_json
    app.yes = yes_before or yes
    try:
        return await parsed.run(app) or 0
    finally:
        app.out.json = json_before
        app.yes = yes_before


async def command_result(app: App, name: str, *arguments: str) -> dict[str, Any]:
    """Run another command without showing anything, and give the last line that `--json` would print.

    Any warnings are added to that as `warnings`.
    """
    quiet = silenced(app)
    await run_command(quiet, name, *arguments)
    return cast(_CapturedOutput, quiet.out).last_line_with_warnings()


def silenced(app: App) -> App:
    """A copy of `app` that prints nothing."""
    quiet = copy.copy(app)
    quiet.out = _CapturedOutput(json=True, redact=app.redact)
    return quiet


class _CapturedOutput(Output):
    _last_line: Mapping[str, Any] = {}

    def last_line_with_warnings(self) -> dict[str, Any]:
        warnings = {"warnings": sorted(self._warned)} if self._warned else {}
        return {**self._last_line, **warnings}

    def warn(self, text: str) -> None:
        self._warned.add(self._redact(text))

    def _line(self, data: Mapping[str, object]) -> None:
        self._last_line = json.loads(json.dumps(self._redact.within(dict(data)), default=str))


def fail(app: App, error: BaseException, **more: object) -> int:
    """Report the error that ended a command, and return its exit code. `more` adds fields to the JSON result."""
    message, code = app.report(error)
    app.out.result({**failure(message, code), **more})
    return code


def _resume_garbage_collection() -> None:
    """Return to frequent garbage collection, but never scan the objects that were made at start-up."""
    gc.freeze()
    gc.set_threshold(50_000)


async def _run(invocation: Invocation, catalog: Catalog, flags: Mapping[str, Any]) -> int:
    task = cast(asyncio.Task[int], asyncio.current_task())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # Keep ignoring a signal that nohup has turned off.
            asyncio.get_running_loop().add_signal_handler(number, task.cancel, number.name)
    asyncio.get_running_loop().call_later(_START_UP_S, _resume_garbage_collection)
    app = App(
        Runtime(catalog),
        flags,
        json=bool(flags.get("json")),
        yes=bool(flags.get("yes")),
        defaults_only=not invocation.needs_settings,
    )
    if invocation.warn_about_settings:
        app.settings._report_to(app.out.warn)
    async with app.runtime.cleanup:
        for plugin in catalog.inspect_plugins(app.settings):
            for problem in plugin.problems:
                app.out.warn(f"The plugin '{plugin.name}' {problem.rstrip('.')}.")
        # Losing a gate would let changes through, so its plugin is recorded however it was installed.
        with suppress(OSError, UsageError):
            record_unrecorded(app.home, catalog.plugins_with_gates())
        try:
            return await invocation.run(app) or 0
        except BrokenPipeError:
            raise
        except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001
            return fail(app, error)
