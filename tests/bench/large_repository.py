"""`deile solve` in a repository of 50,000 files, beside one `git clone` of it; then with more history, and an asset.

The model is scripted and instant, and the project's tests are two small scripts. Both are counted. The sandbox is on.
Give another number of files as the argument for a quicker run.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from deile.testing import ModelServer, Workspace

sys.path.insert(0, str(Path(__file__).parents[1]))
from team import BUGGY, FIXED, NEW_TEST, OLD_TEST, VERIFY, Model

FILES = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
COMMITS = FILES // 50
ASSET_BYTES = FILES * 20_000
TARGET_OVER_CLONE = 2


@dataclass(frozen=True)
class Cost:
    seconds: float
    disk_bytes: int


def source_file(number: int, version: int) -> bytes:
    functions = (f"def part_{number}_{line}(n):\n    return n * {line + version}\n\n\n" for line in range(20))
    return "".join(functions).encode()


def commit(message: str, files: dict[str, bytes]) -> Iterator[bytes]:
    """In the format of `git fast-import`."""
    yield f"commit refs/heads/main\ncommitter A <a@example.com> 1700000000 +0000\ndata {len(message)}\n".encode()
    yield message.encode()
    for path, content in files.items():
        yield f"\nM 100644 inline {path}\ndata {len(content)}\n".encode()
        yield content
    yield b"\n"


def generate(user: Workspace, files: int, commits: int, asset_bytes: int) -> None:
    def path(number: int) -> str:
        return f"src/package_{number // 1000}/module_{number // 25 % 40}/part_{number}.py"

    first = {"calc.py": BUGGY.encode(), "test_old.py": OLD_TEST.encode()}
    first |= {path(number): source_file(number, 0) for number in range(files)}
    if asset_bytes:
        first["assets/video.bin"] = os.urandom(asset_bytes)
    user.git("init", "--quiet", "--initial-branch=main")
    importing = ["git", "-c", "core.compression=1", "fast-import", "--quiet"]
    with subprocess.Popen(importing, cwd=user.project, env=user.env, stdin=subprocess.PIPE) as git:
        assert git.stdin
        git.stdin.writelines(commit("Start", first))
        for version in range(1, commits):
            numbers = [(version * 7919 + step * 1013) % files for step in range(5)]
            git.stdin.writelines(commit(f"Change {version}", {path(n): source_file(n, version) for n in numbers}))
    user.git("reset", "--quiet", "--hard")


def measure(user: Workspace, *argv: str) -> Cost:
    """The disk is the most that the file system held above what it held before, so other programs can disturb it."""

    def used() -> int:
        disk = os.statvfs(user.project)
        return (disk.f_blocks - disk.f_bfree) * disk.f_frsize

    def watch() -> None:
        while not finished.wait(0.05):
            samples.append(used())

    os.sync()
    samples, finished = [used()], threading.Event()
    threading.Thread(target=watch).start()
    began = time.perf_counter()
    try:
        subprocess.run(argv, cwd=user.project, env=user.env, check=True, capture_output=True)
    finally:
        finished.set()
    return Cost(time.perf_counter() - began, max(*samples, used()) - samples[0])


def script(server: ModelServer) -> None:
    model = Model(server)
    model.on("classify", verdict="clear", type="bug", reason="Clear.")
    model.on("acceptance", files={"test_new.py": NEW_TEST}, summary="Five doubled is ten.")
    model.on("implement", files={"calc.py": FIXED}, summary="Multiplied.")


def clone_and_solve(directory: Path, files: int, commits: int, asset_bytes: int = 0) -> tuple[Cost, Cost]:
    with ModelServer() as server:
        user = Workspace(directory, server)
        script(server)
        generate(user, files, commits, asset_bytes)
        user.configure({"pipeline.verify": [VERIFY], "model.preferred": "openai:gpt-5.4"})
        # Through git's transport, as from a forge. With a plain path, git would link the objects and not copy them.
        clone = measure(user, "git", "clone", "--quiet", user.project.as_uri(), str(directory / "clone"))
        user.git("status")  # Until an index is a second older than its files, git reads them all again.
        solve = measure(user, str(Path(sys.executable).with_name("deile")), "solve", "double(5) is not 10")
        return clone, solve


def main() -> int:
    with tempfile.TemporaryDirectory() as directory:
        clone, solve = clone_and_solve(Path(directory, "large"), FILES, COMMITS)
        ratio = solve.seconds / clone.seconds
        print(
            f"solve at {FILES:,} files: {solve.seconds:.1f} s, and {clone.seconds:.1f} s for one clone,"
            f" ratio {ratio:.2f} (target {TARGET_OVER_CLONE});"
            f" {solve.disk_bytes / 1e6:.0f} MB of disk, and {clone.disk_bytes / 1e6:.0f} MB"
        )
        missed = ratio > TARGET_OVER_CLONE
        # Fewer files, so that what is added is not lost in the noise of writing them.
        files = FILES // 10
        _, plain = clone_and_solve(Path(directory, "plain"), files, COMMITS)
        larger = {
            f"{10 * COMMITS:,} commits instead of {COMMITS:,}": (10 * COMMITS, 0),
            f"an asset of {ASSET_BYTES / 1e6:,.0f} MB": (COMMITS, ASSET_BYTES),
        }
        for number, (name, (commits, asset_bytes)) in enumerate(larger.items()):
            clone, solve = clone_and_solve(Path(directory, str(number)), files, commits, asset_bytes)
            time_ratio = (solve.seconds - plain.seconds) / clone.seconds
            disk_ratio = (solve.disk_bytes - plain.disk_bytes) / clone.disk_bytes
            print(
                f"solve with {name}: {solve.seconds:.1f} s instead of {plain.seconds:.1f} s. That adds the time of"
                f" {time_ratio:.2f} clones and the disk of {disk_ratio:.2f} (target {TARGET_OVER_CLONE} each)"
            )
            missed |= max(time_ratio, disk_ratio) > TARGET_OVER_CLONE
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
