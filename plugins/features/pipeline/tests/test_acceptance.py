"""The acceptance stage: tests from the issue alone, withheld examples, and disputes."""

import pytest
from team import BLOCKED, BUGGY, DONE, FIXED, NOVA, Model, said
from team import NEW_TEST as SCRIPT_TEST

pytestmark = pytest.mark.slow

OLD_TEST = "from calc import double\n\n\ndef test_two():\n    assert double(2) == 4\n"
RIGHT = OLD_TEST + "\n\ndef test_five():\n    assert double(5) == 10\n"
WRONG = OLD_TEST + "\n\ndef test_five():\n    assert double(5) == 11\n"
MORE = "from calc import double\n\n\ndef test_hidden():\n    assert double(7) == 14\n"
SPECIAL_CASE = "def double(n):\n    return 10 if n == 5 else n + 2\n"
DISPUTE = {"test": "test_five", "reason": "Twice five is ten."}


@pytest.fixture
def model(workspace, server):
    workspace.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    workspace.configure({"model.preferred": "openai:gpt-5.4", "pipeline.max_follow_ups": 0})
    workspace.commit({"calc.py": BUGGY, "test_calc.py": OLD_TEST})
    model = Model(server)
    model.on("classify", verdict="clear", type="bug", reason="Clear.")
    model.on("acceptance", files={"test_calc.py": RIGHT}, summary="The secret examples use seven.")
    model.on("implement", files={"calc.py": FIXED}, summary="Fixed it.")
    return model


def solve(workspace, what="double(5) gives 7"):
    return workspace.deile("solve", "--json", what)


def on_main(workspace, path):
    return workspace.git("show", f"main:{path}") + "\n"


def evidence(ran):
    return "\n".join(line["text"] for line in ran.result["evidence"])


@pytest.mark.soak
def test_the_tests_are_the_first_commit_and_nothing_else_of_their_authors_work_is_kept(workspace, server, model):
    base = workspace.git("rev-parse", "main")
    written = {
        "test_calc.py": RIGHT,
        "test_more.py": MORE,
        "calc.py": SPECIAL_CASE,
        "notes.md": "x",
        ".ci/test_x.py": "",
    }
    model.on("acceptance", files=written, withheld="./test_more.py", summary="The secret examples use seven.")
    search = (
        'grep -rl test_hidden . .. "$HOME" 2>/dev/null; git cat-file --batch-all-objects --batch | grep -ac test_hidden'
    )
    model.on("implement", files={"calc.py": FIXED}, run=search, summary="Fixed it.")
    ran = solve(workspace)

    assert ran.code == 0, ran.result
    history = workspace.git("log", "--reverse", "--no-merges", "--format=%s", "--name-only", f"{base}..main").split(
        "\n"
    )
    assert [line for line in history if line] == [
        'Add tests for "double(5) gives 7"',
        "test_calc.py",
        "double(5) gives 7",
        "calc.py",
    ]
    assert "which the implementer was not given, pass: test_more.py::test_hidden" in evidence(ran)
    [brief] = model.briefs("implement")
    assert "test_calc.py" in brief and "seven" not in brief and "test_more" not in brief
    [seen] = [request.results[0] for request in server.requests if request.prompt == brief and request.results]
    assert seen.split() == ["Exit", "code", "1", "0"], seen


def test_a_withheld_example_is_given_only_after_it_fails_and_then_merges_too(workspace, model):
    model.on("acceptance", files={"test_calc.py": RIGHT, "test_more.py": MORE}, withheld=["test_more.py"])
    model.on("implement", files={"calc.py": SPECIAL_CASE})
    model.on("implement", "test_hidden", run=f"test -f test_more.py && printf '{FIXED}' > calc.py")

    assert solve(workspace).code == 0
    assert (on_main(workspace, "calc.py"), on_main(workspace, "test_more.py")) == (FIXED, MORE)
    assert len(model.briefs("implement")) == 2 and "as special cases" in model.briefs("pr_review")[0]


@pytest.mark.soak
def test_a_bug_that_cannot_be_reproduced_costs_no_fix_until_a_person_insists(workspace, model):
    model.on("acceptance", files={"test_calc.py": OLD_TEST + "\n\ndef test_again():\n    assert double(2) == 4\n"})
    ran = solve(workspace)

    assert ran.code == 1 and "could not be reproduced" in ran.result["text"] and not model.briefs("implement")
    assert "could not be reproduced" in workspace.deile("issue", "show", "1").stdout

    model.on("acceptance", "The tests so far", files={"test_calc.py": RIGHT})
    assert workspace.deile("pipeline", "reset", "1").code == 0
    assert solve(workspace, "1").code == 0 and on_main(workspace, "test_calc.py") == RIGHT


@pytest.mark.soak
def test_with_no_acceptance_test_the_rest_of_the_proof_applies_and_the_evidence_says_so(workspace, model):
    model.on("acceptance", untestable="It needs a printer.")
    model.on("implement", "Why the last attempt failed", files={"test_calc.py": RIGHT})
    ran = solve(workspace)

    assert ran.code == 0 and "There are no acceptance tests. It needs a printer." in evidence(ran)
    assert len(model.briefs("implement")) == 2


def test_tests_alone_are_no_change(workspace, model):
    model.on("classify", verdict="clear", type="refactor")
    model.on("acceptance", files={"test_calc.py": OLD_TEST + "\n\ndef test_again():\n    assert double(2) == 4\n"})
    model.on("implement", summary="Done.")
    ran = solve(workspace)

    assert ran.code == 1 and "changed nothing" in ran.result["text"]


@pytest.mark.soak
def test_an_old_line_that_looks_like_a_secret_and_the_files_line_endings_survive(workspace, model):
    token = f'\ufeffTOKEN = "ghp_{"a1B2" * 9}"\n'
    old, new = ((token + text).replace("\n", "\r\n") for text in (OLD_TEST, RIGHT))
    workspace.commit({"test_calc.py": old.encode()})
    added = new.removeprefix(old).replace("\r", "\\r").replace("\n", "\\n")
    model.on("acceptance", run=f"printf '{added}' >> test_calc.py")

    assert solve(workspace).code == 0
    assert (workspace.project / "test_calc.py").read_bytes() == new.encode()


@pytest.mark.soak
def test_tests_that_the_base_gains_meanwhile_are_kept(workspace, model):
    theirs = "\n\ndef test_theirs():\n    assert double(2) > 0\n"
    model.on(
        "acceptance",
        files={"test_calc.py": RIGHT},
        before=lambda: workspace.commit({"test_calc.py": OLD_TEST + theirs}),
    )

    assert solve(workspace).code == 0
    assert on_main(workspace, "test_calc.py") == OLD_TEST + theirs + RIGHT.removeprefix(OLD_TEST)


@pytest.mark.soak
def test_the_author_corrects_a_wrong_test_without_seeing_the_change(workspace, server, model):
    model.on("acceptance", files={"test_calc.py": WRONG})
    model.on("acceptance", "Twice five is ten.", files={"test_calc.py": RIGHT}, run="cat calc.py")
    model.on("implement", files={"calc.py": FIXED}, dispute=DISPUTE)

    assert solve(workspace).code == 0 and on_main(workspace, "test_calc.py") == RIGHT
    [seen] = [asked.results[0] for asked in server.requests if "Twice five" in asked.prompt and asked.results]
    assert "n + 2" in seen and len(model.briefs("implement")) == 1


@pytest.mark.soak
def test_a_person_overrules_a_wrong_test_that_its_author_keeps(workspace, model):
    model.on("acceptance", files={"test_calc.py": WRONG}, summary="I am sure.")
    model.on("implement", files={"calc.py": FIXED}, dispute=DISPUTE)
    model.on("implement", "A person found these tests wrong", files={"test_calc.py": RIGHT})
    ran = solve(workspace)

    assert ran.code == 1 and not model.briefs("pr_review")
    assert all(text in ran.result["text"] for text in ("test_five", "Twice five is ten.", "I am sure.", "approve 1"))
    assert workspace.deile("pipeline", "approve", "1").code == 0
    ran = solve(workspace, "1")
    assert ran.code == 0 and "A person overruled test_calc.py::test_five" in evidence(ran)
    assert (on_main(workspace, "test_calc.py"), len(model.briefs("acceptance"))) == (RIGHT, 2)


@pytest.mark.soak
def test_a_right_test_cannot_be_argued_or_edited_away(workspace, model):
    base = workspace.git("rev-parse", "main")
    wrong_fix = {"calc.py": SPECIAL_CASE.replace("10", "11"), "test_calc.py": WRONG}
    model.on("implement", files=wrong_fix, dispute={"test": "test_five", "reason": "It should be eleven."})

    assert "disputed acceptance test" in solve(workspace).result["text"]
    assert workspace.deile("pipeline", "reject", "1").code == workspace.deile("pipeline", "reset", "1").code == 0
    assert "disputed acceptance test" in solve(workspace, "1").result["text"]
    assert (workspace.git("rev-parse", "main"), len(model.briefs("acceptance"))) == (base, 2)


@pytest.mark.soak
def test_an_edit_of_the_issue_brings_new_tests_and_a_new_attempt(team):
    number = team.site.open_issue("Fix double", "Five gives seven.", [NOVA, "bug"])
    text_test = "from calc import double\nassert double('a') == 'aa'\n"
    team.model.on("acceptance", files={"test_new.py": SCRIPT_TEST})
    team.model.on("acceptance", "Text too.", files={"test_text.py": text_test})
    team.model.on("implement", files={"calc.py": "def double(n):\n    return int(n) * 2\n"})
    team.model.on("implement", "Text too.", files={"calc.py": FIXED})
    team.model.on("pr_review", "Five gives", verdict="approve", before=lambda: team.site.edit(number, body="Text too."))
    team.run()

    assert team.issue(number).labels == {"bug", DONE}
    assert {
        "calc.py": FIXED,
        "test_new.py": SCRIPT_TEST,
        "test_text.py": text_test,
    }.items() <= team.site.files().items()


def test_a_runner_with_only_an_exit_code_reports_a_bug_that_is_not_reproduced(team):
    number = team.site.open_issue("Fix double", "Two gives five.", [NOVA, "bug"])
    team.model.on("acceptance", files={"test_new.py": "from calc import double\nassert double(2) == 4\n"})
    team.run()

    assert BLOCKED in team.issue(number).labels and "could not be reproduced" in said(team.issue(number))[-1]


@pytest.mark.parametrize(
    ("files", "withheld", "fault"),
    [
        (
            {"test_calc.py": RIGHT.replace(OLD_TEST, "from calc import double\n")},
            [],
            "gone or skipped: test_calc.py::test_two",
        ),
        (
            {"test_calc.py": RIGHT, "test_more.py": MORE.replace("test_", "check_")},
            ["test_more.py"],
            "no test in test_more.py",
        ),
        ({"test_calc.py": "import nothing\n" + RIGHT}, [], "cannot be loaded"),
        ({"test_calc.py": RIGHT, "test_more.py": MORE}, ["test_other.py"], "test_other.py"),
    ],
    ids=["drops an old test", "withholds no test", "cannot be loaded", "names the wrong file"],
)
@pytest.mark.soak
def test_a_careless_author_is_asked_once_more(workspace, model, files, withheld, fault):
    model.on("acceptance", files=files, withheld=withheld)
    model.on("acceptance", fault, files={"test_calc.py": RIGHT, "test_more.py": MORE}, withheld=["test_more.py"])
    ran = solve(workspace)

    assert ran.code == 0 and "test_more.py::test_hidden" in evidence(ran)
    assert (on_main(workspace, "test_calc.py"), workspace.git("ls-files", "test_more.py")) == (RIGHT, "")


@pytest.mark.soak
def test_what_a_careless_author_does_not_correct_is_neither_merged_nor_claimed(workspace, model):
    only_new = RIGHT.replace(OLD_TEST, "from calc import double\n")
    files = {"test_calc.py": only_new, "test_new.py": only_new, "test_more.py": MORE.replace("test_", "check_")}
    model.on("acceptance", files=files, withheld=["test_more.py"])
    ran = solve(workspace)

    assert (ran.code, on_main(workspace, "test_calc.py")) == (0, OLD_TEST)
    assert "The withheld files have no test" in evidence(ran) and "were not given" not in evidence(ran)


@pytest.mark.soak
def test_a_dispute_cannot_remove_the_tests_that_it_is_not_about(workspace, model):
    model.on("acceptance", files={"test_calc.py": RIGHT, "test_more.py": MORE}, withheld=["test_more.py"])
    model.on("acceptance", "Too strict.", files={"test_calc.py": OLD_TEST}, run="rm test_more.py")
    files = {"calc.py": SPECIAL_CASE, "test_own.py": RIGHT}
    model.on("implement", files=files, dispute={"test": "test_five", "reason": "Too strict."})
    workspace.configure({"pipeline.retries.implement": 0})
    ran = solve(workspace)

    assert (
        ran.code == 1 and "test_hidden" in ran.result["text"] and "An implementer disputed test_five" in evidence(ran)
    )


@pytest.mark.soak
def test_the_tests_as_written_follow_a_rename_on_the_base(workspace, model):
    half_test = "from calc import half\nassert half(4) == 2\n\n\n"
    half = "def half(n):\n    return n // 2\n\n\n"
    workspace.commit({"calc.py": half + BUGGY, "test_calc.py": half_test + OLD_TEST})
    renamed = {"calc.py": half + BUGGY, "test_calc.py": half_test + OLD_TEST}
    renamed = {path: text.replace("half", "halve") for path, text in renamed.items()}
    model.on("acceptance", files={"test_calc.py": half_test + RIGHT})
    model.on("implement", files={"calc.py": half + FIXED}, before=lambda: workspace.commit(renamed))

    assert solve(workspace).code == 0 and len(model.briefs("implement")) == 1


@pytest.mark.soak
def test_tests_that_two_changes_add_at_the_same_place_cost_no_attempt(workspace, model):
    theirs = "\n\ndef test_theirs():\n    assert double(2) > 0\n"
    model.on("pr_review", verdict="approve", before=lambda: workspace.commit({"test_calc.py": OLD_TEST + theirs}))

    assert solve(workspace).code == 0
    assert on_main(workspace, "test_calc.py") == OLD_TEST + theirs + RIGHT.removeprefix(OLD_TEST)
    assert [len(model.briefs(stage)) for stage in ("implement", "pr_review")] == [1, 1]


@pytest.mark.parametrize("condition", ["withheld", "done"])
@pytest.mark.soak
def test_withheld_examples_and_the_condition_of_done_hold_on_the_base_that_is_merged_into(workspace, model, condition):
    workspace.commit({"limit.txt": "100\n"})
    workspace.configure({"pipeline.retries.implement": 0})
    issue = "double(5) gives 7"
    if condition == "done":
        issue += "\n\nDone when `grep -q 100 limit.txt` passes."
    else:
        reads_limit = MORE + "    assert int(open('limit.txt').read()) > 14\n"
        model.on("acceptance", files={"test_calc.py": RIGHT, "test_more.py": reads_limit}, withheld=["test_more.py"])
    model.on("pr_review", verdict="approve", before=lambda: workspace.commit({"limit.txt": "10\n"}))

    assert (solve(workspace, issue).code, on_main(workspace, "calc.py")) == (1, BUGGY)
    assert workspace.ledger("pipeline.batch_tested")[0]["failure"]["name"] == condition
