"""The REPL's start, its drawing of a long answer, and resuming a long session. Exits 1 if one misses its target."""

import json
import os
import pty
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from deile.testing import ModelServer, Say, Workspace, call

DEILE = Path(sys.executable).with_name("deile")
BARE = "import prompt_toolkit, rich.console; rich.console.Console().print('Hi'); prompt_toolkit.prompt('> ')"
SECTION = (
    "## Part\n\nSome **bold** prose\nwith `code` in it.\n\n- one\n- two\n\n```python\n"
    + "x = f(1)  # call\n" * 9
    + "```\n\n"
)


def seconds(workspace: Workspace, argv: list[object], *exchanges: tuple[str, str]) -> list[float]:
    """How long each awaited text takes to appear after the keys before it are pressed."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (40, 80))
    env, times, started = workspace.env | {"TERM": "xterm"}, [], time.perf_counter()
    with subprocess.Popen(argv, cwd=workspace.project, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        for keys, awaited in exchanges:
            os.write(ours, keys.encode())
            shown = b""
            while awaited.encode() not in shown:
                shown = shown[-50:] + os.read(ours, 1 << 16)
            times.append(time.perf_counter() - started)
            started = time.perf_counter()
        process.kill()
    os.close(ours)
    return times


def medians(rounds: int, *measures: Callable[[], float]) -> list[float]:
    return [median(times) for times in zip(*([measure() for measure in measures] for _ in range(rounds)), strict=True)]


def to_first_key(workspace: Workspace, *argv: object) -> float:
    return sum(seconds(workspace, list(argv), ("", "\x1b[?2004h"), ("Z", "Z")))


def to_draw(workspace: Workspace, server: ModelServer, lines: int) -> float:
    server.script(Say("WARM"), Say(SECTION * (lines // SECTION.count("\n")) + "THE_END"))
    return seconds(workspace, [DEILE], ("", "\x1b[?2004h"), ("Warm up\r", "WARM"), ("Speak\r", "THE_END"))[-1]


def to_answer(workspace: Workspace, *flags: str) -> float:
    """The whole of a turn with an instant model and no SDK, so that what is left is the session's own cost."""
    started = time.perf_counter()
    if workspace.deile(*flags, "--model", "replay:~/short.jsonl", "Go on").code:
        sys.exit("The turn failed.")
    return time.perf_counter() - started


def long_session(workspace: Workspace) -> str:
    workspace.write({"a.txt": "a line of text\n" * 60})
    workspace.configure({"agent.max_tool_iterations": 5000, "loop_guard.disabled": True})
    step = json.dumps({"text": "Reading it.", "calls": [vars(call("read_file", file_path="a.txt"))]})
    (workspace.home / "long.jsonl").write_text(f"{step}\n" * 2499 + '{"text": "Done."}')
    (workspace.home / "short.jsonl").write_text('{"text": "Done."}')
    return str(workspace.deile("--json", "--model", "replay:~/long.jsonl", "Read on").result["session_id"])


def sdk_import() -> float:
    script = "import time; started = time.perf_counter(); import openai; print(time.perf_counter() - started)"
    return float(subprocess.check_output([sys.executable, "-c", script]))


def report(what: str, ours: float, against: str, theirs: float, target: float) -> bool:
    print(
        f"{what}: {ours * 1000:.0f} ms, {against} {theirs * 1000:.0f} ms, ratio {ours / theirs:.2f} (target {target})"
    )
    return ours <= target * theirs


def start(workspace: Workspace, what: str) -> bool:
    ours, bare = medians(
        21, lambda: to_first_key(workspace, DEILE), lambda: to_first_key(workspace, sys.executable, "-c", BARE)
    )
    return report(what, ours, "bare prompt_toolkit and rich", bare, 2)


def main() -> int:
    with tempfile.TemporaryDirectory() as directory, ModelServer() as server:
        workspace = Workspace(Path(directory), server)
        workspace.configure({"model.max_output_tokens": 100_000})
        met = [start(workspace, "REPL start, with a setting in a variable")]
        del workspace.env["DEILE_MODEL_RETRY_DELAY_S"]
        met.append(start(workspace, "REPL start"))
        long, short = medians(5, lambda: to_draw(workspace, server, 5000), lambda: to_draw(workspace, server, 500))
        met.append(report("drawing 5,000 lines", long, "500 lines", short, 12))
        session = long_session(workspace)
        resumed, fresh, sdk = medians(
            7, lambda: to_answer(workspace, "--resume", session), lambda: to_answer(workspace), sdk_import
        )
        met.append(report("resuming 5,000 messages adds", resumed - fresh, "import openai", sdk, 0.5))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
