"""Running a parsed command: the event loop, signals, and the last word on errors."""

import asyncio
import os
import signal
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from rich.text import Text

from deile._app.app import App
from deile._app.catalog import Catalog
from deile._cli.options import Invocation
from deile._contracts.errors import DeileError, failure
from deile._settings import declared

INTERRUPTED = 130


def execute(invocation: Invocation, catalog: Catalog, flags: Mapping[str, Any]) -> int:
    try:
        return asyncio.run(_run(invocation, catalog, flags))
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def fail(app: App, error: BaseException, **more: object) -> int:
    """Show why a command ended, and give its exit code."""
    if isinstance(error, asyncio.CancelledError):
        message, code = "Interrupted.", INTERRUPTED
    elif isinstance(error, DeileError):
        message, code = str(error), error.exit_code
    elif isinstance(error, OSError):
        message, code = f"{error.filename or 'The system refused'}: {error.strerror or error}.", 1
    else:
        message, code = f"{type(error).__name__}: {error}. This is a bug in DEILE or a plugin; --debug shows where.", 1
    if app.settings[declared.DEBUG]:
        app.out._show(app.out._stderr, "".join(traceback.format_exception(error)))
    app.out._show(app.out._stderr, Text.assemble(("error: ", "red") if code < 3 else "", message))
    app.out.result({**failure(message, code), **more})
    return code


async def _run(invocation: Invocation, catalog: Catalog, flags: Mapping[str, Any]) -> int:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    app = App(catalog, flags, json=bool(flags.get("json")), yes=bool(flags.get("yes")))
    if invocation.warn_about_settings:
        app.settings._report_to(app.out.warn)
    async with app._exits:
        for plugin in catalog._survey(app.settings):
            for problem in plugin.problems:
                app.out.warn(f"The plugin '{plugin.name}' {problem.rstrip('.')}.")
        try:
            return await invocation.run(app) or 0
        except BrokenPipeError:
            raise
        except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001
            return fail(app, error)
