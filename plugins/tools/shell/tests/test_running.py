"""bash_execute, bash_job and python_execute."""

import fcntl
import json
import os
import re
import signal
from pathlib import Path

import pytest

from deile.internal import REDACTION_MARK
from deile.testing import Call, Workspace, call

pytestmark = pytest.mark.slow

TOKEN = "ghp_" + "a1B2" * 9


def bash(command: str, **more: object) -> Call:
    return call("bash_execute", command=command, **more)


def holding(lock: str) -> str:
    """A process that ignores SIGTERM. It holds a lock for as long as it lives, whatever namespace its pid is in."""
    hold = f"exec 9> {lock}; flock 9; echo held | tee {lock}.held"
    return f"bash -c 'trap \"\" TERM; {hold}; sleep 100 && touch {lock}.finished'"


def until_held(lock: str) -> str:
    return f"until [ -s {lock}.held ]; do sleep 0.02; done"


def test_what_a_command_returns(workspace: Workspace) -> None:
    workspace.write({"sub/file": "", "binary": b"\0\x1b[2J\x01\x02" * 100, "latin": b"ma\xe7\xe3\n"})
    notice = "[Binary output is not shown. Send it to a file, or through `od -c | head`.]"
    cases = [
        (bash("echo out; echo err >&2"), True, "Exit code 0\nout\nerr"),
        (bash("echo no; exit 3"), False, "Exit code 3\nno"),
        (bash("sort"), True, "Exit code 0"),
        (bash("read -r line || echo closed"), True, "Exit code 0\nclosed"),
        (bash("{ : < /dev/tty; } 2> /dev/null || echo no terminal"), True, "Exit code 0\nno terminal"),
        (bash("sleep 100 & echo ready"), True, "Exit code 0\nready"),
        (bash("yes | head -1"), True, "Exit code 0\ny"),
        (bash("ls; echo $WORD", working_directory="sub", environment={"WORD": "a b"}), True, "Exit code 0\nfile\na b"),
        (bash("echo old", use_pty=True, sandbox=False, security_level="safe"), True, "Exit code 0\nold"),
        (bash("cat binary"), True, f"Exit code 0\n{notice}"),
        (bash("cat latin"), True, "Exit code 0\nma\ufffd\ufffd"),
        (bash("echo 你好世界"), True, "Exit code 0\n你好世界"),
        (bash(r"printf '\e[31mred\e[0m\e]0;title\a\a\b 1\r2\n'"), True, "Exit code 0\nred 1\n2"),
        (bash(r"printf 'one\0two\0'"), True, "Exit code 0\none\ntwo"),
        (bash(rf"printf 'ghp_\e[1m{TOKEN[4:]}'"), True, f"Exit code 0\n{REDACTION_MARK}"),
        (call("python_execute", code="import sys; print(repr(sys.stdin.read()))"), True, "Exit code 0\n''"),
        (call("python_execute", code="raise SystemExit('why')"), False, "Exit code 1\nwhy"),
    ]
    results = workspace.use_tools(*(case[0] for case in cases))
    assert [(result["ok"], result["text"]) for result in results] == [case[1:] for case in cases]


def test_a_call_that_cannot_be_right_runs_nothing(workspace: Workspace) -> None:
    cases = [
        (bash(" \n"), "empty"),
        (bash("touch made\0"), "NUL"),
        (bash("touch made " + "x" * 200_000), "too long"),
        (bash("touch made; " + "true;" * 2000), "too long"),
        (bash("touch made; " + "echo $(" * 500 + ")" * 500), "nested too deeply"),
        (bash("env " * 500 + "touch made"), "nested too deeply"),
        (bash("touch made", working_directory="missing"), "no directory"),
        (bash("touch made", timeout=0), "above 0"),
        (bash("touch made", environment={"A=B": "c"}), "not the name of a variable"),
        (bash(f"echo 'token = {REDACTION_MARK}' > made"), "hides a secret"),
        (bash("echo $A > made", environment={"A": REDACTION_MARK}), "hides a secret"),
        (call("python_execute", code=f"open('made', 'w').write('{REDACTION_MARK}')"), "hides a secret"),
        (call("bash_job", job=1), "no open job 1"),
    ]
    for result, (_, expected) in zip(workspace.use_tools(*(case[0] for case in cases)), cases, strict=True):
        assert not result["ok"] and expected in result["text"], result
    assert not list(workspace.project.iterdir())


def test_long_output_is_cut_and_kept_in_a_capped_file(workspace: Workspace) -> None:
    workspace.write({"tokens": f"{TOKEN}\n" * 2000})
    numbers, middle, huge, sizes, tokens, *_, kept = workspace.use_tools(
        bash("seq 100000; exit 4"),
        bash("sed -n 50000p $TMPDIR/output-*.log"),
        bash("yes | head -c 60000000"),
        bash("wc -c $TMPDIR/output-*.log"),
        bash("cat tokens"),
        *(bash(f"seq {last}") for last in range(20_000, 20_004)),
        bash("find $TMPDIR -name 'output-*' -size +0 | wc -l"),
    )
    shape = (
        r"Exit code 4\n(1\n2\n.*)\n\[\.\.\. ([\d,]+) bytes dropped \.\.\.\]\n(.*\n100000)\n\[The output.* is in /.*\]"
    )
    head, dropped, tail = re.fullmatch(shape, numbers["text"], re.DOTALL).groups()
    whole = "\n".join(map(str, range(1, 100_001)))
    assert whole.startswith(head) and whole.endswith(tail)
    assert len(head) + int(dropped.replace(",", "")) + len(tail) == len(whole)
    assert middle["text"] == "Exit code 0\n50000"
    assert huge["ok"] and len(huge["text"]) < 31_000 and "50000000 " in sizes["text"]
    assert "bytes dropped" in tokens["text"] and "a1B2" not in tokens["text"]
    assert kept["text"] == "Exit code 0\n4"


def test_memory_stays_flat_under_700_mb_of_output(workspace: Workspace) -> None:
    peaks, script = [], workspace.home / "script.jsonl"
    for size in (1000, 700_000_000):
        calls = [vars(bash(f"yes | head -c {size}; exit 3", timeout=600))]
        script.write_text(json.dumps({"calls": calls}) + '\n{"text": "Done."}')
        with workspace.start(
            "--json", "--yes", "--model", f"replay:{script}", "Run it.", start_new_session=True
        ) as process:
            [text] = [event["text"] for event in map(json.loads, process.stdout) if event["type"] == "tool_finished"]
            peaks.append(os.wait4(process.pid, 0)[2].ru_maxrss)
    assert text.startswith("Exit code 3\ny\n") and "[... 699,9" in text
    assert peaks[1] < peaks[0] * 1.2


@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_nothing_outlives_its_command(workspace: Workspace, sandbox: str) -> None:
    workspace.configure({"sandbox.mode": sandbox})
    late, left, _, _, stopped, free, python, *_ = workspace.use_tools(
        bash(f"{holding('a')} & setsid {holding('b')} & trap '' TERM; wait", timeout=2),
        bash(f"{holding('c')} & setsid {holding('d')} & {until_held('c')}; {until_held('d')}"),
        bash(f"setsid {holding('e')} & wait", background=True),
        bash(until_held("e")),
        call("bash_job", job=1, stop=True),
        bash("for lock in a b c d e; do flock -w 10 $lock echo $lock; done"),
        call("python_execute", code="import time; print('so far'); time.sleep(100)", timeout=1.5),
        bash(holding("f"), background=True),
        bash(until_held("f")),
    )
    assert not late["ok"] and late["text"].startswith("Timed out after 2 s") and late["text"].count("held") == 2
    assert left["ok"] and stopped["text"].startswith("Job 1 was stopped")
    assert free["text"].split("\n") == ["Exit code 0", *"abcde"]
    assert re.fullmatch(r"Timed out .*\nso far", python["text"])
    assert_released(workspace.project / "f")


def assert_released(lock: Path) -> None:
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
    assert not lock.with_suffix(".finished").exists()


def test_an_interrupt_ends_the_command(workspace: Workspace) -> None:
    workspace.configure({"sandbox.mode": "off"})
    os.mkfifo(workspace.project / "a.held")
    script = workspace.home / "script.jsonl"
    script.write_text(json.dumps({"calls": [vars(bash(holding("a"), timeout=200))]}))
    with workspace.start("--yes", "--model", f"replay:{script}", "Run it.") as process:
        assert (workspace.project / "a.held").read_text() == "held\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert_released(workspace.project / "a")


def test_background_jobs(workspace: Workspace) -> None:
    waits = "until [ -e go ]; do sleep 0.02; done"
    started, _, polled, _, over, gone, *_, refused, _, again = workspace.use_tools(
        bash(f"echo first; touch up; {waits}; echo second; exit 5", background=True),
        bash("until [ -e up ]; do sleep 0.02; done"),
        call("bash_job", job=1),
        bash("touch go"),
        call("bash_job", job=1, wait=60),
        call("bash_job", job=1),
        *(bash("sleep 100", background=True) for _ in range(9)),
        call("bash_job", job=2, stop=True),
        bash("sleep 100", background=True),
    )
    assert all(result["text"].startswith("Job 1 is running") for result in (started, polled))
    assert (started["text"] + polled["text"]).count("first") == 1
    assert (over["ok"], over["text"]) == (False, "Exit code 5: job 1 is over\nsecond")
    assert "no open job 1" in gone["text"] and "At most 8 jobs" in refused["text"]
    assert again["text"].startswith("Job 10 is running")


@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_commands_see_no_keys(workspace: Workspace, sandbox: str) -> None:
    names = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "DEEPSEEK_API_KEY", "OPENROUTER_API_KEY"]
    names += ["GITHUB_TOKEN", "GH_TOKEN", "GITLAB_TOKEN", "GL_TOKEN", "GITEA_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"]
    workspace.configure({"sandbox.mode": sandbox})
    workspace.env |= dict.fromkeys(names, "dummy-value") | {"ORDINARY": "passed"}
    (workspace.deile_home / ".env").write_text("GROQ_API_KEY=dummy-value\n")
    workspace.use_tools(
        bash("env > bash.txt"),
        bash("env > job.txt", background=True),
        call("bash_job", job=1, wait=60),
        call("python_execute", code="import os; os.system('env > python.txt')"),
    )
    for name in ("bash.txt", "job.txt", "python.txt"):  # Read from files, because results are redacted.
        seen = (workspace.project / name).read_text()
        assert "ORDINARY=passed" in seen and "dummy-value" not in seen
