"""`deile solve` and the proof on the corpus, against the project's own install and test commands.

Exits 1 if a target is missed. Name projects as arguments to measure those in place of the quick ones. Each has its
tests run about seven times, so the whole corpus takes hours.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))

from corpus.projects import PROJECTS

from deile.testing import ModelServer, Workspace

TARGET, ALLOWANCE_S = 1.5, 3
PROOF_TARGET, PROOF_ALLOWANCE_S = 3, 5
QUICK = ("six", "mock", "jinja2", "go-cmp", "x-sync", "uuid", "autocfg", "fnv", "quick-error", "jansson", "libyaml")
OFFLINE = ("bwrap", "--dev-bind", "/", "/", "--unshare-net", "--")


def solve(project, workspace, server, text):
    """The seconds that it took, and whether any set-up ran."""
    project.script(workspace, server)
    began = time.perf_counter()
    ran = project.solve(workspace, text)
    if ran.code != 0:
        sys.exit(f"{project.name} did not merge: {ran.result['text']}")
    return time.perf_counter() - began, "Setting up" in ran.stdout


def prove(project, workspace):
    """The seconds that `deile verify` takes on the fix that has just merged, with a warm environment and baseline."""
    began = time.perf_counter()
    with workspace.start("verify", "HEAD", "--base", "HEAD^", "--bug") as process:
        stdout, stderr = process.communicate()
    if process.returncode != 0:
        sys.exit(f"{project.name} is not proven: {stdout}{stderr}")
    return time.perf_counter() - began


def bare(workspace, commands, *, prefix=()):
    began = time.perf_counter()
    for command in commands:
        env = {**workspace.env, "CI": "true", "PATH": f"{workspace.project}/.venv/bin:{workspace.env['PATH']}"}
        subprocess.run([*prefix, "bash", "-c", command], cwd=workspace.project, env=env, capture_output=True)
    return time.perf_counter() - began


def measure(project, root):
    """Both sides start with an empty home, so with no package cache."""
    with ModelServer() as server:
        ours, theirs = Workspace(root / "ours", server), Workspace(root / "theirs")
        project.unpack(ours)
        first, _ = solve(project, ours, server, "The first")
        plan = ours.deile("verify", "--json").result
        ours.git("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "revert", "--no-edit", "-m1", "HEAD")
        second, set_up_again = solve(project, ours, server, "The second")
        proof = prove(project, ours)
    project.unpack(theirs)
    install = bare(theirs, plan["setup"])
    tests = [suite["command"] for suite in plan["suites"]]
    runs = bare(theirs, tests * 2, prefix=OFFLINE)
    return first, second, set_up_again, proof, install, runs


def main():
    first_ratios, second_ratios, proof_ratios, missed = [], [], [], []
    print("project: first solve, install and two runs, ratio; second solve, two runs, its limit; proof, its limit")
    for project in (PROJECTS[name] for name in sys.argv[1:] or QUICK):
        root = Path(tempfile.mkdtemp())
        try:
            first, second, set_up_again, proof, install, runs = measure(project, root)
        finally:
            shutil.rmtree(root, ignore_errors=True)
        limit = TARGET * runs + ALLOWANCE_S
        first_ratios.append(first / (install + runs))
        second_ratios.append(second / limit)
        proof_limit = PROOF_TARGET * runs / 2 + PROOF_ALLOWANCE_S
        proof_ratios.append(proof / proof_limit)
        missed.append(first_ratios[-1] > TARGET or second > limit or proof > proof_limit or set_up_again)
        times = f"{first:.1f} s, {install + runs:.1f} s, {first_ratios[-1]:.2f}; "
        times += f"{second:.1f} s, {runs:.1f} s, {limit:.1f} s; {proof:.1f} s, {proof_limit:.1f} s"
        print(f"{project.name}: {times}{'; it set up again' if set_up_again else ''}", flush=True)
    for name, ratios, target in (
        ("first", first_ratios, TARGET),
        ("second, over its limit", second_ratios, 1),
        ("proof, over its limit", proof_ratios, 1),
    ):
        met = sum(ratio <= target for ratio in ratios)
        print(f"{name}: median {median(ratios):.2f}, worst {max(ratios):.2f}; {met} of {len(ratios)} within {target}")
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
