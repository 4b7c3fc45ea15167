"""`deile solve` in a repository of 50,000 files, beside one `git clone` of it; then with more history, and an asset.

The model is scripted and instant, and the project's tests are two small scripts. Both are counted. The sandbox is on.
Give another number of files as the argument for a quicker run.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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


def timed(user: Workspace, *argv: str) -> float:
    os.sync()  # What was written before must not be charged to this command.
    began = time.perf_counter()
    subprocess.run(argv, cwd=user.project, env=user.env, check=True, capture_output=True)
    return time.perf_counter() - began


def disk_usage(directory: Path) -> Cost:
    """With the time that it took to find out."""
    began = time.perf_counter()
    kilobytes = subprocess.run(["du", "-sk", directory], capture_output=True, check=False).stdout.split()[0]
    return Cost(time.perf_counter() - began, int(kilobytes) * 1024)


def script(server: ModelServer) -> Model:
    model = Model(server)
    model.on("classify", verdict="clear", type="bug", reason="Clear.")
    model.on("acceptance", files={"test_new.py": NEW_TEST}, summary="Five doubled is ten.")
    model.on("implement", files={"calc.py": FIXED}, summary="Multiplied.")
    return model


def clone_and_solve(files: int, commits: int, asset_bytes: int = 0) -> tuple[Cost, Cost]:
    with tempfile.TemporaryDirectory() as directory, ModelServer() as server:
        user, clone = Workspace(Path(directory), server), Path(directory, "clone")
        generate(user, files, commits, asset_bytes)
        user.configure({"pipeline.verify": [VERIFY], "model.preferred": "openai:gpt-5.4"})
        at_review: list[Cost] = []  # The most is on disk then: the mirror, the implementer's clone and the reviewer's.
        model = script(server)
        model.on("pr_review", verdict="approve", before=lambda: at_review.append(disk_usage(user.deile_home)))

        # Through git's transport, as from a forge. With a plain path, git would link the objects and not copy them.
        clone_s = timed(user, "git", "clone", "--quiet", user.project.as_uri(), str(clone))
        user.git("status")  # Until an index is a second older than its files, git reads them all again.
        solve_s = timed(user, str(Path(sys.executable).with_name("deile")), "solve", "double(5) is not 10")
        [usage] = at_review
        costs = Cost(clone_s, disk_usage(clone).disk_bytes), Cost(solve_s - usage.seconds, usage.disk_bytes)
        with ThreadPoolExecutor(8) as threads:  # Some disks make each deletion wait.
            list(threads.map(shutil.rmtree, [*user.project.glob("src/*"), *clone.glob("src/*")]))
        return costs


def meets_target_for_files() -> bool:
    clone, solve = clone_and_solve(FILES, COMMITS)
    ratio = solve.seconds / clone.seconds
    print(
        f"solve at {FILES:,} files: {solve.seconds:.1f} s, and {clone.seconds:.1f} s for one clone,"
        f" ratio {ratio:.2f} (target {TARGET_OVER_CLONE});"
        f" {solve.disk_bytes / 1e6:.0f} MB of disk, and {clone.disk_bytes / 1e6:.0f} MB"
    )
    return ratio <= TARGET_OVER_CLONE


def grows_no_faster(name: str, plain: tuple[Cost, Cost], larger: tuple[Cost, Cost]) -> bool:
    clone_time, solve_time = (new.seconds / old.seconds for old, new in zip(plain, larger, strict=True))
    clone_disk, solve_disk = (new.disk_bytes / old.disk_bytes for old, new in zip(plain, larger, strict=True))
    clone, solve = larger
    print(
        f"solve with {name}: {solve.seconds:.1f} s, and {clone.seconds:.1f} s for one clone."
        f" Its time grows {solve_time:.2f} times (target: the clone's {clone_time:.2f}),"
        f" and its disk {solve_disk:.2f} times (target: the clone's {clone_disk:.2f})"
    )
    return solve_time <= clone_time and solve_disk <= clone_disk


def main() -> int:
    met = [meets_target_for_files()]
    files = FILES // 10  # So that what is added is not lost in the noise of writing them.
    plain = clone_and_solve(files, COMMITS)
    met.append(grows_no_faster("ten times the history", plain, clone_and_solve(files, 10 * COMMITS)))
    with_asset = clone_and_solve(files, COMMITS, ASSET_BYTES)
    met.append(grows_no_faster(f"an asset of {ASSET_BYTES / 1e6:,.0f} MB", plain, with_asset))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
