"""`deile solve` with no test commands set."""

import json
import re

import pytest
from team import BUGGY, FIXED, Model

from deile.testing import Say, answer, call

pytestmark = pytest.mark.slow

OLD_TEST = "from calc import double\n\ndef test_two():\n    assert double(2) == 4\n"
NEW_TEST = "from calc import double\n\ndef test_five():\n    assert double(5) == 10\n"
FIX = {"calc.py": FIXED, "test_new.py": NEW_TEST}


@pytest.fixture
def model(workspace, server):
    workspace.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    workspace.configure({"model.preferred": "openai:gpt-5.4"})
    model = Model(server)
    model.on("classify", verdict="clear", type="bug", reason="Clear.")
    model.on("implement", files=FIX, summary="Fixed it.")
    return model


def solve(workspace, what="double(5) gives 7", **options):
    return workspace.deile("solve", "--json", what, **options)


def evidence(ran):
    return "\n".join(line["text"] for line in ran.result["evidence"])


@pytest.mark.soak
def test_a_test_that_already_fails_is_in_the_brief_and_the_evidence_and_costs_nothing(workspace, model):
    workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST, "test_red.py": "def test_red():\n    assert 0\n"})
    ran = solve(workspace)

    assert ran.code == 0 and "fail on the base too: test_red.py::test_red" in evidence(ran)
    assert ran.result["tests"] == {"passed": 2, "failed": 1, "error": 0, "skipped": 0}
    [brief] = model.briefs("implement")
    for expected in ("-m pytest", "To run one test", "test_red.py::test_red", "You have 15 minutes", "A claim is"):
        assert expected in brief


@pytest.mark.soak
def test_a_flaky_test_is_named_and_not_blamed(workspace, model, tmp_path):
    counter = tmp_path / "counter"
    counter.mkdir()
    workspace.configure({"sandbox.writable": [str(counter)]})
    flaky = f"import os\ndef test_flaky():\n    runs = len(os.listdir({str(counter)!r}))\n"
    flaky += f"    open(f'{counter}/{{runs}}', 'w')\n    assert runs % 2 == 0\n"
    workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST, "test_flaky.py": flaky})
    ran = solve(workspace)

    assert ran.code == 0 and "flaky on the base: test_flaky.py::test_flaky" in evidence(ran), ran.result
    assert len(model.briefs("implement")) == 1


@pytest.mark.soak
def test_a_base_that_cannot_be_set_up_stops_before_any_model_is_called(workspace, model, server):
    workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST, "pyproject.toml": "[project\n"})
    ran = solve(workspace)
    assert ran.code == 1 and "pyproject.toml" in ran.result["text"] and "pipeline.setup" in ran.result["text"]
    assert not server.requests

    workspace.commit({"pyproject.toml": ""})
    workspace.deile("pipeline", "reset", "1")
    assert solve(workspace, "1").code == 0


@pytest.mark.soak
def test_the_implementers_clone_is_ready_and_nothing_of_the_set_up_is_committed(workspace, model):
    workspace.commit({"calc.py": f"import generated\n{BUGGY}", "test_old.py": OLD_TEST})
    workspace.configure({"pipeline.setup": ["echo 'VERSION = 1' > generated.py"]})
    writes = [call("bash_execute", command=f"echo '{text}' > {path}") for path, text in FIX.items()]
    done = answer("implement", summary="Done.").text
    model.on("implement", step=lambda asked: Say(done) if asked.results else Say("", [call("run_tests"), *writes]))
    ran = solve(workspace)

    first = next(event for event in ran.events if event["type"] == "tool_finished")
    assert ran.code == 0 and first["ok"] and "1 passed" in first["text"]
    assert workspace.git("ls-files").split() == ["calc.py", "test_new.py", "test_old.py"]


@pytest.mark.soak
def test_solve_from_a_subdirectory_of_a_monorepo(workspace, model):
    files = {"calc.py": BUGGY, "test_old.py": OLD_TEST, "pytest.ini": "[pytest]\n", "AGENTS.md": "Mind the API.\n"}
    workspace.commit({"AGENTS.md": "Mind the root.\n", "svc/web/AGENTS.md": "Mind the web.\n"})
    workspace.commit({f"svc/api/{path}": text for path, text in files.items()})
    model.on("implement", files={f"svc/api/{path}": text for path, text in FIX.items()}, summary="Fixed it.")
    ran = solve(workspace, cwd=workspace.project / "svc/api")

    assert ran.code == 0 and ran.result["tests"]["passed"] == 2
    [brief] = model.briefs("implement")
    assert "in the directory `svc/api`" in brief and re.findall(r"Mind the (\w+)", brief) == ["root", "API"]


@pytest.mark.soak
def test_a_retry_has_the_earlier_summary_and_the_reviewer_gets_each_diff_once(workspace, model):
    workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST})
    model.on("implement", files={"test_old.py": OLD_TEST + NEW_TEST}, summary="I only added the test.")
    model.on("implement", "I only added the test.", "7 == 10", files={"calc.py": FIXED}, summary="Fixed it.")

    assert solve(workspace).code == 0
    [review] = model.briefs("pr_review")
    assert (review.count("+def test_five"), review.count("+    return n * 2")) == (1, 1)


@pytest.mark.soak
def test_an_answer_with_no_fence_is_read_at_once(workspace, model):
    workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST})
    model.on("classify", step=Say(f"It is clear.\n{json.dumps({'verdict': 'clear', 'type': 'bug'}, indent=2)}\n"))
    assert solve(workspace).code == 0 and len(model.briefs("classify")) == 1


def test_a_new_dependency_is_installed_only_after_a_person_approves_it(workspace, model, tmp_path):
    workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST, "requirements.txt": ""})
    workspace.configure({"pipeline.setup": ["cp requirements.txt installed.txt"]})
    needs_it = f"def test_installed():\n    assert 'tiny' in open('installed.txt').read()\n{NEW_TEST}"
    model.on("implement", files={**FIX, "test_new.py": needs_it, "requirements.txt": "tiny==1\n"}, summary="Fixed.")
    waiting = solve(workspace)

    assert waiting.code == 1 and "It adds dependencies: tiny==1" in waiting.result["text"]
    assert not model.briefs("pr_review")
    assert workspace.deile("pipeline", "approve", "1").code == 0
    ran = solve(workspace, "1")
    assert ran.code == 0 and "approved its new dependencies" in evidence(ran), ran.result


@pytest.mark.soak
def test_approving_a_dependency_approves_nothing_else(workspace, model):
    workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST, "requirements.txt": ""})
    workspace.configure({"pipeline.setup": []})
    model.on("implement", files={"calc.py": FIXED, "requirements.txt": "tiny==1\n"}, summary="Fixed, with no test.")
    solve(workspace)
    workspace.deile("pipeline", "approve", "1")
    ran = solve(workspace, "1")
    assert ran.code == 1 and "No new or changed test" in ran.result["text"]


@pytest.mark.soak
def test_proposed_commands_are_tried_and_a_person_confirms_them_once(workspace, model):
    workspace.commit({"double.sh": "echo $(($1 + 2))\n", "checks/two": 'test "$(sh double.sh 2)" = 4\n'})
    fix = {"double.sh": "echo $(($1 * 2))\n", "tests/five": 'test "$(sh double.sh 5)" = 10\n'}
    works = "for check in checks/* tests/*; do test ! -f $check || sh $check || exit 1; done"
    model.on("implement", files=fix, summary="Fixed it.", commands={"verify": ["sh missing"]})
    model.on("implement", "`sh missing` fails", summary="Other commands.", commands={"verify": [works]})
    waiting = solve(workspace)

    assert waiting.code == 1 and f"`{works}`. They pass on this commit" in waiting.result["text"]
    assert "No tests were detected" in model.briefs("implement")[0]
    workspace.deile("pipeline", "approve", "1")
    ran = solve(workspace, "1")
    assert ran.code == 0 and "the old code fails" in evidence(ran), ran.result

    model.on("classify", verdict="clear", type="feature", reason="Clear.")
    model.on("implement", files={"README": "It doubles.\n"}, summary="Added.")
    ran = solve(workspace, "Add a README")
    assert ran.code == 0 and works in evidence(ran)
    assert workspace.deile("verify", "--json").result["suites"] == [{"toolchain": "", "command": works}]


@pytest.mark.soak
def test_a_proposed_command_may_be_a_script_that_the_change_adds(workspace, model):
    workspace.commit({"double.sh": "echo $(($1 + 2))\n"})
    workspace.configure({"pipeline.verify": []})
    files = {"double.sh": "echo $(($1 * 2))\n", "check.sh": 'test "$(sh double.sh 5)" = 10\n'}
    model.on("implement", files=files, run="chmod +x check.sh", summary="Fixed.", commands={"verify": ["./check.sh"]})
    solve(workspace)
    workspace.deile("pipeline", "approve", "1")
    assert "passes only with its own check.sh" in solve(workspace, "1").result["text"]
    workspace.deile("pipeline", "approve", "1")
    assert solve(workspace, "1").code == 0
