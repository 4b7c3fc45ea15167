"""`deile demo`."""

import shlex
import shutil
import sys
import tempfile
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import click
from rich.text import Text

from deile.api import App, UsageError, model_options, with_app
from deile_plugin_pipeline import config
from deile_plugin_pipeline.commands.solve import solve_issue

_SAMPLE = files("deile_plugin_pipeline") / "demo"
_ISSUE = """\
Splitting a bill loses cents

split(1000, 3) gives [333, 333, 333], so a cent is never paid. The shares must add up to the total, and differ by at \
most one cent."""


@click.command()
@click.option("--live", is_flag=True, help="Use your model instead of the script. It costs a few cents.")
@model_options
@with_app
async def demo(app: App, live: bool) -> int:
    """Make a small repository with a real bug in a temporary folder, and solve it."""
    if not live and app.settings.source("model.preferred") == "flag":
        raise UsageError("The demo's replies are scripted. Add --live to use a model.")
    folder = Path(tempfile.mkdtemp(prefix="deile-demo-"))
    python = "python3" if shutil.which("python3", path=app.env.get("PATH")) else shlex.quote(sys.executable)
    settings: dict[str, object] = {"forge.kind": "local", config.MERGE.key: "auto", config.CI.key: "auto"}
    settings |= {config.FOLLOW_UPS.key: 0}
    settings |= {"pipeline.setup": [], "pipeline.verify": [f"{python} -m unittest"]}
    if not live:
        settings |= {"model.preferred": f"replay:{_SAMPLE / 'script.jsonl'}", "model.fallbacks": []}
        settings |= {config.RETRIES.key: 1, **{worker.key: "deile" for worker in config.WORKERS.values()}}
    try:
        await _make_repository(app, folder)
        app.out.progress(Text.assemble(("DEILE demo", "bold"), f" in {folder}"))
        if not live:
            notice = "The model's replies are scripted. Tools, git, tests and the merge are real."
            app.out.progress(Text(notice, "yellow"), data={"type": "notice", "text": notice})
        app.out.progress("")
        code = await solve_issue(app.derive(folder=folder, settings=settings), _ISSUE)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    if code:
        app.out.progress(f"To go on with it, first: cd {shlex.quote(str(folder))}")
    elif not app.out.json:
        app.out.result(
            {},
            "",
            f"See what was merged:  git -C {shlex.quote(str(folder))} log --patch",
            "Now try it in a repository of your own, with your provider's key set:",
            Text('  deile solve "describe a bug or a small feature"', "bold"),
        )
    return code


async def _make_repository(app: App, folder: Path) -> None:
    git = app.git(folder)
    await git("init", "--quiet", "--initial-branch=main")
    for name in ("bill.py", "test_bill.py"):
        (folder / name).write_bytes((_SAMPLE / f"{name}.txt").read_bytes())
    await git("add", "--force", "bill.py", "test_bill.py")
    git = replace(git, env={**git.env, **await git.identity()})
    await git("commit", "--quiet", "--no-verify", "--no-gpg-sign", "--message", "Split a bill")
