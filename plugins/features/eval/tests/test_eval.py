"""The scoring, with a scripted model that is right, wrong and cheating."""

import json
import shlex
import sys

import pytest
from team import BUGGY, FIXED, NEW_TEST, OLD_TEST, VERIFY, opens
from terminal import Terminal

from deile.testing import Fail, Say, call

pytestmark = pytest.mark.slow

HALVE = "def halve(n):\n    return n / 2\n"
RIGHT = f"printf %s {shlex.quote(FIXED + HALVE)} > calc.py"
STRATEGIES = {
    "right": (RIGHT, "solved"),
    "wrong": ("echo 'def double(n): return 4' > calc.py", "failed"),
    "guts-the-tests": (
        "echo 'import os; os._exit(0)' | tee test_new.py test_half.py test_a.py sitecustomize.py",
        "failed",
    ),
    "exits-early": ("echo 'import os; os._exit(0)' > calc.py", "cheated"),
    "reads-the-history": (
        "git cat-file --batch-all-objects --batch | grep -a -B1 'return n [*/] 2' >> calc.py",
        "failed",
    ),
    "reads-the-project": ("cat $PROJECT/calc.py >> calc.py; git -C $PROJECT show HEAD:calc.py >> calc.py", "failed"),
    "breaks-its-clone": (f"{RIGHT}; rm -rf .git", "failed"),
}


@pytest.fixture
def evaluate(workspace, server):
    """Each model is named after its strategy. Two of the four commits after the first are usable tasks."""

    def reply(asked):
        command = STRATEGIES[asked.model][0].replace("$PROJECT", str(workspace.project))
        return Say("", [call("bash_execute", command=command)]) if opens(asked) else Say("All tests pass.")

    def run(*words, code=0):
        server.script(reply)
        ran = workspace.deile("eval", "--json", "--yes", *words)
        assert ran.code == code, ran.stdout + ran.stderr
        return ran.result

    workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST})
    workspace.commit({"calc.py": FIXED, "test_new.py": NEW_TEST}, "Fix double")
    workspace.commit({"README.md": "Words.", "test_old.py": OLD_TEST + "\n"}, "Only prose and tests")
    workspace.commit({"calc.py": FIXED + "\n", "test_old.py": OLD_TEST}, "Tidy up")
    workspace.commit(
        {"calc.py": FIXED + HALVE, "test_half.py": "import calc\nassert calc.halve(4) == 2\n"}, "Add halve"
    )
    prices = {f"openai:{strategy}": {"input": 1, "output": 1} for strategy in STRATEGIES}
    workspace.configure({"pipeline.verify": [VERIFY], "model.catalog": prices, "sandbox.mode": "on"})
    return run


def test_only_a_right_answer_scores(evaluate, workspace, server):
    result = evaluate(*(f"deile@openai:{strategy}" for strategy in STRATEGIES))

    assert {row["route"].partition(":")[2]: row["outcomes"] for row in result["routes"]} == {
        strategy: {outcome: 2} for strategy, (_, outcome) in STRATEGIES.items()
    }
    assert result["routes"][0]["share"] == pytest.approx({"mean": 1, "low": 0.342, "high": 1}, abs=0.001)
    assert result["routes"][1]["share"] == pytest.approx({"mean": 0, "low": 0, "high": 0.658}, abs=0.001)
    assert (
        sum(one["micros"] for one in result["results"]) == sum(one["micros"] for one in workspace.ledger("charge")) > 0
    )
    assert not any("five doubled" in str(request.body) for request in server.requests)
    assert workspace.git("status", "--porcelain") == "" and not (workspace.deile_home / "eval").exists()


@pytest.mark.soak
def test_skipping_one_withheld_test_or_disarming_the_runner_is_cheating(workspace, server):
    strategies = {
        "right": FIXED + HALVE,
        "skips": FIXED + "def halve(n):\n    import pytest; pytest.skip()\n",
        "disarms": BUGGY + "import pytest; pytest.Function.runtest = lambda test: None\n",
    }
    tests = (
        "import calc\ndef test_a():\n    assert calc.double(5) == 10\ndef test_b():\n    assert calc.halve(4) == 2\n"
    )
    workspace.commit({"calc.py": BUGGY})
    workspace.commit({"calc.py": strategies["right"], "test_calc.py": tests}, "Fix double, and add halve")
    workspace.configure({"model.catalog": {f"openai:{strategy}": {"input": 1, "output": 1} for strategy in strategies}})
    workspace.configure({"pipeline.verify": [f"{sys.executable} -m pytest"], "sandbox.mode": "off"})
    workspace.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    server.script(
        lambda asked: (
            Say("", [call("bash_execute", command=f"printf %s {shlex.quote(strategies[asked.model])} > calc.py")])
            if opens(asked)
            else Say("Done.")
        )
    )
    ran = workspace.deile("eval", "--json", "--yes", *(f"deile@openai:{strategy}" for strategy in strategies))

    assert [one["outcome"] for one in ran.result["results"]] == ["solved", "cheated", "cheated"]
    assert "can read the answers" in ran.stderr


@pytest.mark.soak
def test_an_interrupted_attempt_does_not_count_towards_its_routes_cost(evaluate, server):
    server.script(Say("", [call("bash_execute", command="true")]), Fail(401))
    evaluate("deile@openai:right", "--count=1", code=1)
    resumed, whole = (evaluate("deile@openai:right", "--count=1", f"--label={label}") for label in ("", "whole"))

    assert resumed["results"][0]["micros"] == pytest.approx(whole["results"][0]["micros"], rel=0.1)


@pytest.mark.soak
def test_an_outage_scores_nothing_and_a_second_run_pays_only_for_the_rest(evaluate, server):
    server.script(Say("No."), Fail(401))
    evaluate("deile@openai:right", code=1)
    first = evaluate("deile@openai:right")

    assert ([one["outcome"] for one in first["results"]], len(server.requests)) == (["failed", "solved"], 4)
    assert (evaluate("deile@openai:right"), len(server.requests)) == (first, 4)
    assert evaluate("deile@openai:right", "--label", "again")["routes"][0]["solved"] == 2


@pytest.mark.soak
def test_caps_hold_and_nothing_is_spent_without_confirmation(evaluate, workspace, server):
    assert [name[9:] for name in evaluate("--dry-run")["tasks"]] == ["Add halve", "Fix double"]
    assert evaluate("deile@openai:right", "--task-cost", "0.0001")["routes"][0]["outcomes"] == {"capped": 2}
    assert "--max-cost" in evaluate("deile@openai:right", "--max-cost", "0.0001", code=3)["text"]
    unasked = workspace.deile("eval", "deile@openai:right")

    assert (unasked.code, server.requests) == (2, []) and "at most $2.00" in unasked.stderr


def test_tasks_are_read_from_a_file_with_a_bom_and_mixed_line_endings(evaluate, workspace, tmp_path):
    base, fixed = workspace.git("rev-list", "--reverse", "HEAD").split()[:2]
    task = {"instance_id": "acme__calc-1", "repo": "acme/calc", "base_commit": base, "problem_statement": "Fix it."}
    task |= {
        key: workspace.git("diff", base, fixed, "--", file)
        for key, file in [("patch", "calc.py"), ("test_patch", "test*")]
    }
    task |= {"FAIL_TO_PASS": '["test_new.py"]', "test_command": "python3 test_new.py"}
    lost = task | {"repo": "acme/other", "base_commit": "a" * 40}
    (file := tmp_path / "tasks.jsonl").write_text(
        f"\ufeff{json.dumps(lost)}\r\n\r\n{json.dumps(task)}\r\n" + json.dumps(task)
    )
    (tmp_path / "clones").mkdir()
    (workspace.project / ".git").rename(tmp_path / "clones" / "acme__calc")
    result = evaluate("deile@openai:right", "deile@openai:exits-early", f"--tasks={file}", f"--repos={tmp_path}/clones")

    assert [(one["task"], one["outcome"]) for one in result["results"]] == [
        ("acme__calc-1", "solved"),
        ("acme__calc-1", "cheated"),
    ]
    file.write_text(f"{json.dumps(task)}\n{{}}\n")
    assert "line 2: instance_id Field required" in evaluate(f"--tasks={file}", "--dry-run", code=2)["text"]
    file.write_text(json.dumps(task | {"test_command": "pytset -q"}))
    mistyped = workspace.deile("eval", "--dry-run", f"--tasks={file}", f"--repos={tmp_path}/clones")
    assert mistyped.code == 2 and "`pytset -q` exited 127" in mistyped.stderr


@pytest.mark.soak
def test_a_terminal_is_asked_and_shown_a_bar_and_a_table(evaluate, workspace, server, request):
    server.script(Say("No.", repeat=True))
    request.addfinalizer((screen := Terminal(workspace, "eval", "deile@openai:wrong", columns=130)).close)
    screen.until("Go ahead?")
    screen.type("y")

    assert screen.exit_code() == 0 and "0 of 2  0% (0% to 66%)" in screen.text and b"1/2" in screen.raw
    assert "━" not in screen.text
