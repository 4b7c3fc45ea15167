"""What the private network, the proxy, the private /tmp and the guard of `.git` add to a command that only reads.

The baseline is the same bubblewrap sandbox without them: the machine's network, and only the credentials hidden. It
also searches for daemons after each command, which the default sandbox leaves to its process namespace. The two take
turns, so that other load on the machine falls on both.
"""

import asyncio
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from deile._agent.commands import Commands
from deile.api import App, Execute
from deile.internal import Catalog, Runtime, start, temporary_directory
from deile.testing import Workspace

ROUNDS, TARGET_MS = 400, 1.0
ARGV = ["bash", "-c", "cat page.txt"]


async def measure(app: App, scratch: Path) -> tuple[float, float, float]:
    full = app.sandbox(scratch, [app.project])
    hidden = tuple(path for path in full.hidden if str(path) not in ("/tmp", "/run"))
    plain = replace(full, network="all", hidden=hidden, readable=())
    commands = Commands(app, app.project, scratch, unattended=False, is_copy=False, prepared=None, parent=None)

    async def baseline() -> None:
        argv, env = plain.wrap(ARGV, app.env)
        assert (await (await start(argv, cwd=app.project, env=env, sweep=True)).finish(60)).ok

    async def default() -> None:
        commands.begin_call([Execute(ARGV[-1], harmless=True)], ask=None)
        done = await (await commands.start(ARGV, app.project, {}, None)).finish(60)
        assert done.ok, done.text
        assert not await commands.end_call(done.text, ok=True)

    times = {baseline: [], default: []}
    for _ in range(ROUNDS):
        for command, taken in times.items():
            began = time.perf_counter()
            await command()
            taken.append((time.perf_counter() - began) * 1000)
    await commands.close()
    return median(times[baseline]), median(times[default]), times[default][0]


def main() -> int:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory, temporary_directory() as scratch:
        user = Workspace(Path(directory))
        user.commit({"page.txt": "A page.\n"})
        user.configure({"sandbox.mode": "on"})
        os.environ.clear()
        os.environ.update(user.env)
        os.chdir(user.project)
        baseline, default, first = asyncio.run(measure(App(Runtime(Catalog((), ())), {}), scratch))
    added = default - baseline
    print("| A command | ms |\n|---|---|")
    print(f"| in a plain bubblewrap sandbox | {baseline:.1f} |\n| in the default sandbox | {default:.1f} |")
    print(f"| added (target {TARGET_MS:g}{', missed' * (added > TARGET_MS)}) | {added:.1f} |")
    print(f"| a session's first, which sets up the network | {first:.0f} |")
    return int(added > TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
