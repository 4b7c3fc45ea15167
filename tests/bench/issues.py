"""Issues through the pipeline on the local forge, beside a script of the git and test commands that they need.

Both work one issue at a time and without a sandbox. The model is scripted and instant, and its time is counted.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from deile.testing import ModelServer, Workspace

sys.path.insert(0, str(Path(__file__).parents[1]))
from team import BUGGY, NOVA, OLD_TEST, VERIFY, Model

FEW, MANY, ROUNDS = 10, 100, 3
TARGET_OVER_BARE, TARGET_OVER_FEW = 3, 12
# Each stage's worker gets a clone of its own, and so does the verifier.
BARE = f"""
set -e; project=$PWD; cd "$(mktemp -d -p "$HOME")"
for n in $(seq $1); do
    git clone -q "$project" classify
    git clone -q "$project" acceptance
    git clone -q "$project" implement
    (cd implement; echo done > done-$n.txt; git add -A; git -c user.name=a -c user.email=a@b commit -qm "Issue $n")
    git -C "$project" fetch -q "$PWD/implement" HEAD:auto/issue-$n
    git clone -q -b auto/issue-$n "$project" verify
    (cd verify; {VERIFY})
    git clone -q -b auto/issue-$n "$project" review
    git -C review diff origin/HEAD HEAD > /dev/null
    git -C "$project" merge -q --ff-only auto/issue-$n
    git -C "$project" branch -q -d auto/issue-$n
    git clone -q "$project" follow_ups
    rm -rf classify acceptance implement verify review follow_ups
done
"""
FILING = """
import asyncio, sys
from deile._app.app import App
from deile._app.catalog import Catalog
from deile._app.runtime import Runtime
async def main():
    app = App(Runtime(Catalog((), ())), {})
    async with app.runtime.cleanup:
        for n in range(int(sys.argv[1])):
            await (await app.forge()).open_issue(f"Add file {n + 1}", "", [sys.argv[2]])
asyncio.run(main())
"""


@contextmanager
def project(issues: int) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory() as directory, ModelServer() as server:
        user = Workspace(Path(directory), server)
        Model(server)
        user.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST})
        yield user
        if (merged := len(list(user.project.glob("done-*.txt")))) != issues:
            sys.exit(f"Only {merged} of {issues} changes were merged.")


def timed(user: Workspace, *argv: str) -> float:
    began = time.perf_counter()
    subprocess.run(argv, cwd=user.project, env=user.env, check=True, capture_output=True)
    return time.perf_counter() - began


def bare(issues: int) -> float:
    with project(issues) as user:
        return timed(user, "bash", "-c", BARE, "bash", str(issues))


def pipeline(issues: int) -> float:
    with project(issues) as user:
        user.configure({"pipeline.verify": [VERIFY], "pipeline.max_parallel": 1, "pipeline.status_port": 0})
        user.configure({"model.preferred": "openai:gpt-5.4", "sandbox.mode": "off"})
        timed(user, sys.executable, "-c", FILING, str(issues), NOVA)
        return timed(user, str(Path(sys.executable).with_name("deile")), "pipeline", "run", "--until-idle")


def main() -> int:
    rounds = [(bare(MANY), pipeline(MANY), pipeline(FEW)) for _ in range(ROUNDS)]
    floor, many, few = map(median, zip(*rounds, strict=True))
    print(
        f"{MANY} issues on the local forge: {many:.1f} s, and {floor:.1f} s for the bare commands,"
        f" ratio {many / floor:.2f} (target {TARGET_OVER_BARE}); {FEW} issues: {few:.1f} s,"
        f" ratio {many / few:.2f} (target {TARGET_OVER_FEW})"
    )
    return int(many > TARGET_OVER_BARE * floor or many > TARGET_OVER_FEW * few)


if __name__ == "__main__":
    sys.exit(main())
