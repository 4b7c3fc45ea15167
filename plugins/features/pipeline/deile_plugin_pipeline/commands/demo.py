"""`deile demo`."""

import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import click
from rich.text import Text

from deile.api import App, Git, UsageError, model_options, with_app
from deile.internal import core_settings, worker_sandbox_problem
from deile_plugin_pipeline import config
from deile_plugin_pipeline.commands.solve import solve_issue

_SAMPLE = files("deile_plugin_pipeline") / "demo"
_ISSUE = """\
Splitting a bill loses cents

split(1000, 3) gives [333, 333, 333], so a cent is never paid. The shares must add up to the total, and differ by at \
most one cent."""


@click.command()
@click.option("--live", is_flag=True, help="Use your model instead of scripted replies. This costs a few cents.")
@model_options
@with_app
async def demo(app: App, live: bool) -> int:
    """Create a small repository with a real bug in a temporary directory, and solve it."""
    if not live and app.settings.source(core_settings.MODEL.key) == "flag":
        raise UsageError("--model needs --live. Without that, the demo's replies are scripted.")
    directory = Path(tempfile.mkdtemp(prefix="deile-demo-"))
    try:
        await _create_repository(app.git(directory))
        app.out.progress(Text.assemble(("DEILE demo", "bold"), f" in {directory}"))
        if not live:
            notice = "The model's replies are scripted. Tools, git, tests and the merge are real."
            app.out.progress(Text(notice, "yellow"), data={"type": "notice", "text": notice})
        app.out.progress("")
        settings = _demo_settings(app.env, live=live)
        if not live and (problem := worker_sandbox_problem(app.active_project)):
            app.out.warn(f"{problem} The demo runs only its own scripted commands, so it continues without a sandbox.")
            settings[core_settings.SANDBOX.key] = "off"
        exit_code = await solve_issue(app.derive(folder=directory, settings=settings), _ISSUE)
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    if exit_code:
        app.out.progress(f"To continue with the demo's issue, first run: cd {shlex.quote(str(directory))}")
    elif not app.out.json:
        app.out.result(
            {},
            "",
            f"See what was merged:  git -C {shlex.quote(str(directory))} log --patch",
            "Now try it in a repository of your own, with your provider's key set:",
            Text('  deile solve "describe a bug or a small feature"', "bold"),
        )
    return exit_code


def _demo_settings(env: Mapping[str, str], *, live: bool) -> dict[str, object]:
    """These override the user's own settings, which could keep the demo from merging."""
    python = "python3" if shutil.which("python3", path=env.get("PATH")) else shlex.quote(sys.executable)
    settings: dict[str, object] = {
        core_settings.FORGE.key: "local",
        config.MERGE.key: "auto",
        config.CI.key: "auto",
        config.MAX_FOLLOW_UPS.key: 0,
        "pipeline.setup": [],
        "pipeline.verify": [f"{python} -m unittest"],
    }
    if not live:
        settings[core_settings.MODEL.key] = f"replay:{_SAMPLE / 'script.jsonl'}"
        settings[core_settings.FALLBACKS.key] = []
        settings[config.RETRIES.key] = 1
        settings |= {setting.key: "deile" for setting in config.STAGE_WORKER.values()}
    return settings


async def _create_repository(git: Git) -> None:
    await git("init", "--quiet", "--initial-branch=main")
    for name in ("bill.py", "test_bill.py"):
        (git.folder / name).write_bytes((_SAMPLE / f"{name}.txt").read_bytes())
    await git("add", "--force", "bill.py", "test_bill.py")
    git = replace(git, env={**git.env, **await git.identity()})
    await git("commit", "--quiet", "--no-verify", "--no-gpg-sign", "--message", "Split a bill")
