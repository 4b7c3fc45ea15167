"""Have the release that wrote format 1 fill a DEILE_HOME, and save the result beside this file.

The saved files stand for what users have on their disks, so there is normally no reason to run this again. To do so:

    git worktree add ../release 3b36deb70a50c245398c524d2f8138877299042a
    make -C ../release .venv/ready
    PYTHONPATH=../release/tests ../release/.venv/bin/python tests/format_1/make_fixture.py

`deile` and `team` below are therefore the release's modules, not those of this checkout.
"""

import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import saved_home
from team import BUGGY, FIXED, NEW_TEST, NOVA, OLD_TEST, VERIFY, Model, opens

from deile.testing import ModelServer, Say, Workspace, call

# Runs `deile solve NUMBER`, and kills it just before the step that is named by the first argument.
SOLVE_UNTIL = """
import os, signal, sys
from deile.__main__ import main
from deile_plugin_pipeline.reconciler import Reconciler

last_step, take = sys.argv.pop(1), Reconciler._take

async def take_or_die(reconciler, job, step):
    if getattr(step, "value", None) == last_step:
        os.kill(os.getpid(), signal.SIGKILL)
    return await take(reconciler, job, step)

Reconciler._take = take_or_die
main()
"""


def run(workspace, *arguments, code=0):
    ran = workspace.deile(*arguments)
    assert ran.code == code, ran.stdout + ran.stderr


def solve(workspace, title, *, code):
    number = workspace.open_issue(title, "", NOVA)
    run(workspace, "solve", str(number), code=code)
    return number


def solve_until(workspace, title, step):
    number = workspace.open_issue(title, "", NOVA)
    command = [sys.executable, "-P", "-c", SOLVE_UNTIL, step, "solve", str(number)]
    done = subprocess.run(command, cwd=workspace.project, env=workspace.env, capture_output=True, check=False)
    assert done.returncode == -signal.SIGKILL, done.stderr


def kill_during_implementation(workspace, model):
    """The implementer has written one file, and is waiting for the model's second reply."""
    waiting = threading.Event()

    def implement(request):
        if opens(request):
            return Say("", [call("bash_execute", command="echo first half > half.txt")])
        return Say("Thinking", fault="hang", before=waiting.set)

    model.on("implement", ": Half implemented\n", step=implement)
    number = workspace.open_issue("Half implemented", "", NOVA)
    with workspace.start("solve", str(number)) as process:
        assert waiting.wait(120)
        process.kill()


def add_issues(workspace, model):
    solve(workspace, "Merged", code=0)
    solve_until(workspace, "Merged but still open", "finish")

    fix = {"calc.py": FIXED, "test_new.py": NEW_TEST, "guarded-fix.txt": "fixed\n"}
    model.on("classify", ": Awaiting approval\n", verdict="clear", type="bug", reason="Clear.")
    model.on("implement", ": Awaiting approval\n", files=fix, summary="It multiplies now.")
    awaiting_approval = solve(workspace, "Awaiting approval", code=1)

    model.on("implement", ": Approved\n", files={"guarded-note.txt": "A note.\n"}, summary="Added it.")
    run(workspace, "pipeline", "approve", str(solve(workspace, "Approved", code=1)))

    model.on("pr_review", ": Blocked\n", step=Say("No verdict."))
    model.on("pr_review", "could not be read", step=Say("Still no verdict."))
    solve(workspace, "Blocked", code=1)

    solve_until(workspace, "Implemented", "deliver")
    solve_until(workspace, "Delivered", "verify")
    solve_until(workspace, "Proven", "pr_review")
    solve_until(workspace, "Reviewed", "merge")
    kill_during_implementation(workspace, model)

    question = {"text": "Round up or down?", "options": ["Up", "Down"], "recommended": "Down"}
    model.on("classify", ": Awaiting an answer\n", verdict="vague", type="feature", reason="Odd numbers?")
    model.on("refine", ": Awaiting an answer\n", question=question)
    solve(workspace, "Awaiting an answer", code=1)

    dependent = workspace.open_issue("Awaiting another issue", f"Depends on #{awaiting_approval}", NOVA)
    run(workspace, "solve", str(dependent), code=1)
    workspace.open_issue("New", "", NOVA)


def add_conversation(workspace, server):
    """A session that edits a file, which leaves a cost and a checkpoint; then a memory and a scheduled task."""
    edit = call("bash_execute", command="echo marzipan >> notes.txt")
    server.script(Say("", [edit], when="Note down marzipan"), Say("It is noted.", when="Note down marzipan"))
    run(workspace, "--yes", "Note down marzipan")
    run(workspace, "memory", "add", "The cake needs almonds")
    run(workspace, "cron", "add", "0 9 * * *", "Water the plants")


def main():
    with tempfile.TemporaryDirectory() as root, ModelServer() as server:
        workspace = Workspace(Path(root), server)
        workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST, "notes.txt": "notes\n"})
        workspace.git("config", "--global", "user.name", "Ana")
        workspace.git("config", "--global", "user.email", "ana@example.invalid")
        workspace.configure(
            {
                "model.preferred": "openai:gpt-5.4",
                "pipeline.verify": [VERIFY],
                "pipeline.protected_paths": ["guarded-*"],
                "pipeline.max_follow_ups": 0,
                "pipeline.max_parallel": 1,
            }
        )
        add_issues(workspace, Model(server))
        add_conversation(workspace, server)
        saved_home.save(workspace)


if __name__ == "__main__":
    main()
