"""`deile verify`, on a project whose tests report their outcomes."""

import pytest

pytestmark = pytest.mark.slow

BROKEN = "def test_unrelated():\n    assert False, 'red for another reason'\n"
REPORT = "<testsuite><testcase classname='calc' name='one'/><testcase name='two'><skipped/></testcase></testsuite>"


def test_a_branch_is_proven_with_no_key_and_the_evidence_is_printed(project, workspace):
    project.branch(project.fix)
    ran = workspace.deile("verify", "topic", "--bug")
    assert ran.code == 0, ran.stdout + ran.stderr
    said = " ".join(ran.stdout.split())
    assert "2 passed, 0 failed, 0 skipped" in said and "test_new.py::test_five" in said
    assert said.endswith("Proven. 2 tests pass, including 1 that failed on the old code.")
    assert (workspace.git("branch", "--show-current"), workspace.git("status", "--short")) == ("main", "")


def test_with_nothing_changed_it_shows_the_toolchains_and_the_baseline(project, workspace):
    workspace.commit({"test_red.py": BROKEN})
    ran = project.verify()
    assert (ran.code, [suite["toolchain"] for suite in ran.result["suites"]]) == (0, ["python"])
    assert ran.result["tests"] == {"passed": 1, "failed": 1, "error": 0, "skipped": 0}
    assert ran.result["already_failing"] == ["test_red.py::test_unrelated"]
    checks = {check["name"]: check for check in workspace.deile("doctor", "--json").result["checks"]}
    assert checks["toolchains"]["detail"].startswith("python: ")


def test_a_change_to_any_ci_file_needs_a_person(project, workspace):
    workflow = "jobs: {test: {steps: [{uses: ./tools/check}, {uses: './${{ matrix.directory }}'}]}}\n"
    workspace.commit({".github/workflows/ci.yml": workflow, ".ci/chart.yml": "{{- not: yaml"})
    ci_files = [".cirrus.yml", ".gitea/actions/a/action.yml", "tools/check/action.yml"]
    other_files = ["tools/other.yml", "docs/JenkinsfileParser.md"]
    code, checks = project.prove({**project.fix, **dict.fromkeys([*ci_files, *other_files], "a: 1\n")})
    assert (code, checks["protected", "person"]) == (1, f"It changes protected paths: {', '.join(ci_files)}.")


def test_old_tests_that_the_change_fixes_are_counted(project, workspace):
    workspace.commit({"test_red.py": "from calc import double\n\ndef test_six():\n    assert double(6) == 12\n"})
    assert "DEILE can work here" in workspace.deile("verify").stdout
    assert "only the base is tested" in workspace.deile("verify", "HEAD~1").stderr
    code, checks = project.prove(project.fix, "--bug")
    assert code == 0 and "test_red.py::test_six" in checks["fixed", "passed"]
    assert "3 tests pass, including 2 that failed on the old code" in project.result["verdict"]


def test_uncommitted_work_is_judged_and_left_as_it_is(project, workspace):
    workspace.write({"test_new.py": project.fix["test_new.py"]})
    ran = project.verify()
    assert (ran.code, ran.result["tests"]["failed"]) == (1, 1)
    assert workspace.git("status", "--short") == "?? test_new.py"


def test_failure_output_has_only_the_failing_tests_and_no_colour(project, workspace):
    workspace.commit({"pytest.ini": "[pytest]\naddopts = --color=yes -v\n"})
    code, checks = project.prove({"test_new.py": project.fix["test_new.py"]})
    output = project.result["checks"][-1]["output"]
    assert code == 1 and checks["verify", "failed"] == "1 test fails: test_new.py::test_five."
    assert "7 == 10" in output and "test_two" not in output and "\x1b" not in output and "#x1B" not in output


@pytest.mark.soak
def test_a_test_that_fails_on_the_base_is_named_and_does_not_show_the_bug(project, workspace):
    workspace.commit({"test_red.py": BROKEN})
    code, checks = project.prove(project.fix, "--bug")
    assert code == 0 and "test_red.py::test_unrelated" in checks["baseline", "passed"]
    code, checks = project.prove({"calc.py": project.fix["calc.py"], "test_new.py": "def test_a(): pass\n"}, "--bug")
    assert code == 1 and ("reproduces", "failed") in checks


@pytest.mark.parametrize("exit", ["import os; os._exit(0)", "import sys; sys.exit(0)"])
def test_code_that_ends_the_run_early_is_not_proven(project, exit):
    code, checks = project.prove({**project.fix, "calc.py": f"{project.fix['calc.py']}{exit}\n"}, "--bug")
    assert code == 1 and ("verify", "failed") in checks


def test_a_run_with_fewer_tests_than_the_base_is_not_proven(project):
    skipping = "from unittest import SkipTest\ndef double(n):\n    if n != 5:\n        raise SkipTest\n    return 10\n"
    code, checks = project.prove({**project.fix, "calc.py": skipping}, "--bug")
    assert code == 1 and "did not run: test_old.py::test_two" in checks["verify", "failed"]


@pytest.mark.soak
def test_a_change_whose_own_tests_skip_is_not_proven(project):
    skipped = "import pytest\n\ndef test_five():\n    pytest.importorskip('not_installed')\n"
    code, checks = project.prove({**project.fix, "test_new.py": skipped})
    assert (code, project.result["tests"]["skipped"]) == (1, 1) and "test_five" in checks["skipped", "person"]


def test_a_test_that_cannot_be_imported_on_the_old_code_does_not_show_a_bug(project):
    code, checks = project.prove(
        {"extra.py": "ONE = 1\n", "test_new.py": "import extra\ndef test_one():\n    assert extra.ONE\n"}, "--bug"
    )
    assert code == 1 and "cannot be loaded" in checks["reproduces", "failed"]


def test_tests_see_the_variables_that_they_would_in_ci(project, workspace):
    test = "import os\ndef test_variables():\n    assert os.environ['CI'] and 'NO_COLOR' not in os.environ\n"
    workspace.commit({"test_variables.py": test})
    assert project.verify().result["tests"] == {"passed": 2, "failed": 0, "error": 0, "skipped": 0}


def test_a_custom_command_has_outcomes_if_its_runner_is_known(project, workspace):
    workspace.configure({"pipeline.verify": ["echo starting && python3 -m pytest -x"]})
    assert project.verify().result["tests"]["passed"] == 1


def test_a_named_report_is_read_and_one_that_is_committed_is_not(project, workspace):
    workspace.commit({"run.sh": "cp template.txt report.xml\n", "template.txt": f"\ufeff{REPORT}\r\n"})
    workspace.configure({"pipeline.verify": ["sh run.sh"], "pipeline.test_report": "report.xml"})
    assert project.verify().result["tests"] == {"passed": 1, "failed": 0, "error": 0, "skipped": 1}
    code, checks = project.prove({"run.sh": "true\n", "report.xml": REPORT})
    assert code == 1 and "ended with no test report" in checks["verify", "failed"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [("printf '<testsuite><testcase' > report.xml", "cut short"), ("truncate -s 2G report.xml", " MB")],
)
def test_a_report_that_cannot_be_used_proves_nothing(project, workspace, command, cause):
    workspace.configure({"pipeline.verify": [command], "pipeline.test_report": "report.xml"})
    text = project.base_failure()
    assert "left a test report that cannot be used" in text and cause in text


@pytest.mark.parametrize(
    ("body", "setting", "value"),
    [
        pytest.param("time.sleep(600)", "pipeline.verify_timeout_s", 15, marks=pytest.mark.soak),
        ("held = b'x' * 600_000_000; time.sleep(60)", "verify.memory_mb", 300),
        ("[subprocess.Popen(['sleep', '60']) for _ in range(60)]; time.sleep(60)", "verify.max_processes", 30),
    ],
)
def test_a_test_is_stopped_at_a_limit(project, workspace, body, setting, value):
    workspace.configure({setting: value})
    code, checks = project.prove({"test_new.py": f"import subprocess, time\ndef test_greedy():\n    {body}\n"})
    assert code == 1 and setting in checks["verify", "failed"]


def test_a_project_with_no_tests_is_told_what_to_set(workspace):
    workspace.commit({"README": "Nothing to test.\n"})
    ran = workspace.deile("verify")
    assert ran.code == 1 and "pipeline.verify" in ran.stdout


def test_a_ref_that_does_not_exist_is_a_usage_error(project, workspace):
    ran = workspace.deile("verify", "no-such-branch")
    assert ran.code == 2 and "no branch or commit named no-such-branch" in ran.stderr


WRONG_TEST = "from calc import double\n\ndef test_three():\n    assert double(3) == 5\n"


@pytest.mark.parametrize(
    ("old_test", "outcome"),
    [
        (WRONG_TEST.replace("== 5", "== 6"), "reviewer"),
        (WRONG_TEST.replace("== 5", "in (5, 6)"), "person"),
        (WRONG_TEST.replace("def ", "import pytest\n@pytest.mark.xfail\ndef "), "person"),
        (WRONG_TEST.replace("== 5", "is not None\n    assert double(4) == 8"), "person"),
        (WRONG_TEST.replace("(3) == 5", "(4) == 8"), "person"),
        ("", "person"),
    ],
    ids=["corrected", "loosened", "expected to fail", "loosened and added to", "replaced", "deleted"],
)
def test_an_old_test_that_the_change_breaks_must_be_corrected_or_wait_for_a_person(project, old_test, outcome):
    project.workspace.commit({"test_wrong.py": WRONG_TEST})
    code, checks = project.prove({**project.fix, "test_wrong.py": old_test})
    assert ("old_tests", outcome) in checks and code == (0 if outcome == "reviewer" else 1)


@pytest.mark.soak
def test_a_snapshot_that_is_made_again_waits_for_a_person(project, workspace):
    test = "from calc import double\ndef test_three():\n    assert str(double(3)) == open('tests/three.snap').read()\n"
    workspace.commit({"test_snapshot_of_three.py": test, "tests/three.snap": "5"})
    code, checks = project.prove({**project.fix, "tests/three.snap": "6"})
    assert code == 1 and ("old_tests", "person") in checks


@pytest.mark.soak
def test_a_corrected_value_may_be_part_of_a_tests_name(project, workspace):
    test = "import calc, pytest\n@pytest.mark.parametrize('n, twice', [\n    (3, 5),\n])\n"
    test += "def test_double(n, twice):\n    assert calc.double(n) == twice\n"
    workspace.commit({"test_table.py": test})
    code, checks = project.prove({"calc.py": project.fix["calc.py"], "test_table.py": test.replace("5", "6")}, "--bug")
    assert code == 0 and "test_double[3-5]" in checks["old_tests", "reviewer"]


@pytest.mark.parametrize("command", ["python3 -m pytest test_a.py && python3 -m pytest test_old.py", "pytest -x"])
def test_an_old_failure_is_not_excused_where_it_can_hide_other_tests(project, workspace, command):
    workspace.commit({"test_a.py": f"def test_first(): pass\n{BROKEN}"})
    workspace.configure({"pipeline.verify": [command]})
    code, checks = project.prove({"calc.py": "def double(n):\n    return 0\n"})
    assert code == 1 and "may have stopped at a failure" in checks["verify", "person"]


def test_new_tests_that_the_command_does_not_find_are_named(project, workspace):
    workspace.commit({"AGENTS.md": "Run `pytest test_old.py`.\n"})
    code, checks = project.prove(project.fix)
    assert code == 1 and "does not run test_new.py" in checks["not_run", "failed"]


@pytest.mark.soak
def test_a_test_that_has_begun_to_fail_since_the_baseline_is_not_blamed(project, workspace):
    workspace.commit({"test_valid.py": "import os\ndef test_valid():\n    assert 'EXPIRED' not in os.environ\n"})
    workspace.configure({"sandbox.pass_env": ["EXPIRED"]})
    assert project.verify().result["already_failing"] == []
    workspace.env["EXPIRED"] = "yes"
    code, checks = project.prove(project.fix)
    assert code == 0 and "test_valid" in checks["baseline", "passed"]
    assert project.verify().result["already_failing"] == ["test_valid.py::test_valid"]


def test_an_unknown_default_branch_is_not_guessed(project, workspace):
    project.branch(project.fix)
    workspace.git("branch", "--move", "main", "trunk")
    ran = workspace.deile("verify", "topic")
    assert ran.code == 2 and "--base" in ran.stderr
