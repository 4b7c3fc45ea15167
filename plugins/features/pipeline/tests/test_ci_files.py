"""A change to CI files is shown first, and pushed only after a person's approval."""

import re

import crashing
import pytest
from team import FIXED, NEW_TEST, NOVA, on_both, said

pytestmark = pytest.mark.slow

WORKFLOW = ".github/workflows/ci.yml"
ON_PUSH = "on: push\nname: first\n"


@pytest.fixture(autouse=True)
def _no_ci_runs(team):
    team.configure(ci="none")


def pushed(team):
    """All history that the forge has."""
    return team.site.git(team.site.env["DEILE_FORGE_REPO"], "log", "--all", "--patch")


def held_commit(item):
    return re.findall(r"approve (\w{12})", "\n".join(said(item)))[-1]


def held_paths(team):
    return [record["paths"] for record in team.workspace.ledger("pipeline.push_held")]


@on_both
def test_it_is_shown_everywhere_and_pushed_after_a_writers_approval_which_is_not_one_to_merge(team):
    deile = team.workspace.deile
    team.model.on("implement", files={WORKFLOW: ON_PUSH})
    solved = deile("solve", "--yes", "Add CI")

    assert (solved.code, "name: first" in pushed(team), team.site.pulls()) == (1, False, {})
    [ask] = deile("inbox", "--json").result["asks"]
    shown = [solved.stderr, deile("inbox", "show", ask["id"]).stdout, deile("pipeline", "explain", "1").stdout]
    assert ["+name: first" in text for text in (*shown, said(team.issue(1))[-1])] == [True] * 4

    approval = f"@deile-one approve {held_commit(team.issue(1))}"
    team.site.comment(1, approval, by="stranger")
    assert "before it is pushed" in team.run()["waiting"]["1"]
    team.site.comment(1, approval)
    assert "protected paths" in team.run()["waiting"]["1"]
    assert (team.site.files("auto/issue-1")[WORKFLOW], team.unmoved) == (ON_PUSH, True)
    assert len(team.model.briefs("implement")) == 1
    assert deile("inbox", "answer", ask["id"], "approve").code == 2


@pytest.mark.soak
def test_a_later_attempt_needs_an_approval_only_for_other_content(team):
    team.site.open_issue("Add CI", "", [NOVA])
    team.model.on("implement", files={WORKFLOW: ON_PUSH, "test_new.py": "assert False, 'one'\n"})
    team.model.on("implement", "AssertionError: one", files={"test_new.py": "assert False, 'two'\n"})
    team.model.on("implement", "AssertionError: two", files={WORKFLOW: "name: second\n"}, run="rm -f test_new.py")
    team.run()
    [ask] = team.workspace.deile("inbox", "--json").result["asks"]
    assert team.workspace.deile("inbox", "answer", ask["id"], "approve").code == 0

    assert "before it is pushed" in team.run()["waiting"]["1"]
    assert held_paths(team) == [[WORKFLOW], [WORKFLOW]]
    assert ("'two'" in pushed(team), "name: second" in pushed(team)) == (True, False)


@pytest.mark.soak
def test_a_rejected_change_never_reaches_the_forge_even_as_history(team):
    team.site.open_issue("Add it", "", [NOVA])
    team.model.on("implement", files={WORKFLOW: ON_PUSH, "a.txt": "a\n"})
    team.model.on("implement", "Leave CI alone", run="rm -r .github")
    team.run()
    assert team.workspace.deile("pipeline", "reject", "1", "--reason", "Leave CI alone.").code == 0
    team.workspace.deile("pipeline", "reset", "1")

    assert team.run()["finished"] == [1]
    assert ("a.txt" in team.site.files(), "name: first" in pushed(team)) == (True, False)


def test_what_ci_files_include_use_or_link_to_counts_and_nothing_else(team):
    included = ["ci/jobs.yml", "ci/deep/more.yml", "child.yml", "tools/act/run.js", "action.yml", "steps/build.yml"]
    others = ["compose.yml", "tools/other.js", "ci/notes.txt"]
    team.site.push(
        {
            **dict.fromkeys(included + others, "{}\n"),
            ".gitlab-ci.yml": "\ufeffinclude:\r\n- local: /ci/jobs.yml\r\na: {b: !reference [c], d: compose.yml}\r\n",
            "ci/jobs.yml": "include: ci/deep/*.yml\nchild: {trigger: {include: child.yml}}\n",
            ".gitea/workflows/a.yml": "jobs: {a: {steps: [{uses: ./tools/act}, {uses: ./}]}}\n",
            "azure-pipelines.yml": "steps: [{template: steps/build.yml}]\n",
        }
    )
    new = [".forgejo/workflows/a.yml", ".circleci/config.yml", "Jenkinsfile", "linked.yml"]
    edits = f"for f in {' '.join(included + others)}; do echo '# more' >> $f; done; ln -s linked.yml .travis.yml"
    team.model.on("implement", files=dict.fromkeys(new, "{}\n"), run=edits)
    team.site.open_issue("Edit all", "", [NOVA])
    team.run()

    assert held_paths(team) == [sorted([*included, *new, ".travis.yml"])]


@pytest.mark.soak
def test_the_bases_own_changes_need_no_approval_but_an_old_version_of_them_does(team):
    old = team.site.push({WORKFLOW: "name: old\n"})
    team.site.push({WORKFLOW: ON_PUSH})
    number = team.site.open_issue("Add it", "", [NOVA])
    team.model.on("implement", files={"a.txt": "a\n"}, before=lambda: team.site.push({WORKFLOW: "name: newer\n"}))
    assert (team.run()["finished"], held_paths(team)) == ([number], [])

    team.site.open_issue("Go back", "", [NOVA])
    team.model.on("implement", run=f"git reset -q --hard {old}; echo b > b.txt")
    team.run()
    assert held_paths(team) == [[WORKFLOW]]


@pytest.mark.soak
def test_a_conflict_is_resolved_unasked_unless_it_is_in_a_ci_file(team):
    lines = "".join(f"key{number}: 1\n" for number in range(10))
    team.site.push({WORKFLOW: lines})
    team.configure(merge="ask")
    team.site.open_issue("Add it", "", [NOVA])
    team.model.on("implement", files={WORKFLOW: lines.replace("key0: 1", "key0: 2"), "a.txt": "ours\n"})
    team.model.on("implement", "conflicts with its base", files={"a.txt": "both\n"})
    team.run()
    team.workspace.deile("pipeline", "approve", "1")
    team.run()

    team.site.push({WORKFLOW: lines.replace("key9: 1", "key9: 2"), "a.txt": "theirs\n"})
    team.run("--until-idle", "--rescan")
    assert (team.site.files("auto/issue-1")["a.txt"], len(held_paths(team))) == ("both\n", 1)

    team.site.push({WORKFLOW: lines.replace("key0: 1", "key0: 3")})
    team.model.on("implement", "conflicts with its base", files={WORKFLOW: "name: resolved\n"})
    assert "before it is pushed" in team.run("--until-idle", "--rescan")["waiting"]["1"]
    assert "name: resolved" not in pushed(team)


@pytest.mark.soak
def test_a_ci_file_among_the_acceptance_tests_or_included_after_its_push_is_shown(team):
    team.site.push({".gitlab-ci.yml": "include: tests/*.yml\n"})
    team.site.open_issue("double(5) gives 7", "", ["bug"])
    team.model.on("acceptance", files={"test_new.py": NEW_TEST, "tests/job.yml": ON_PUSH})
    team.model.on("implement", files={"calc.py": "def double(n):\n    return 1 / 0\n", "early.yml": "name: early\n"})
    team.model.on(
        "implement", "ZeroDivision", files={"calc.py": FIXED}, run="echo 'include: early.yml' > .gitlab-ci.yml"
    )
    team.run()
    assert (held_paths(team), "name: first" in pushed(team)) == ([["tests/job.yml"]], False)

    team.workspace.deile("pipeline", "approve", "1")
    team.run()
    assert held_paths(team)[1] == [".gitlab-ci.yml", "early.yml"]
    assert "+name: early" in said(team.issue(1))[-1]


@pytest.mark.soak
def test_a_request_on_a_persons_pull_request_waits_there(team):
    team.site.push({".circleci/config.yml": "theirs: 1\n"}, "topic")
    number = team.site.open_pull("topic", "A change")
    team.site.comment(number, "@deile-one add a workflow", pull=True)
    team.model.on("implement", files={WORKFLOW: ON_PUSH})
    team.run()
    assert (held_paths(team), "name: first" in pushed(team)) == ([[WORKFLOW]], False)

    team.site.comment(number, f"@deile-one approve {held_commit(team.site.pulls()[number])}", pull=True)
    team.run()
    assert (team.site.files("topic")[WORKFLOW], len(team.model.briefs("implement"))) == (ON_PUSH, 1)


@pytest.mark.soak
@pytest.mark.parametrize("verb", ["approve", "reject"])
def test_a_revert_waits_too(team, verb):
    seven = [{"test_seven.py": "from calc import double\nassert double(5) == 7\n"}]

    def break_the_merge(request):
        if request.method == "PUT" and request.path.endswith("/merge") and seven:
            team.site.push(seven.pop())

    team.site.before = break_the_merge
    team.site.push({WORKFLOW: "name: old\n"})
    team.configure(default_max_retries=0)
    team.site.open_issue("double(5) gives 7", "", ["bug"])
    team.model.on("implement", files={"calc.py": FIXED, "test_new.py": NEW_TEST, WORKFLOW: ON_PUSH})
    for _ in ("the push", "the merge"):
        team.run()
        team.workspace.deile("pipeline", "approve", "1")
    assert "The revert" in team.run()["waiting"]["1"]
    assert ("refs/heads/auto/issue-1-revert" in team.site.refs(), "+name: old" in said(team.issue(1))[-1]) == (
        False,
        True,
    )

    team.site.comment(1, f"@deile-one {verb} {held_commit(team.issue(1))}")
    team.run(code=int(verb == "reject"))  # A base that stays broken is an error.
    assert team.site.files()[WORKFLOW] == {"approve": "name: old\n", "reject": ON_PUSH}[verb]
    assert ("~workflow:done" in team.issue(1).labels) == (verb == "reject")


@pytest.mark.soak
def test_a_crash_at_any_point_neither_pushes_early_nor_loses_the_approval(team):
    team.site.open_issue("Add CI", "", [NOVA])
    team.model.on("implement", files={WORKFLOW: ON_PUSH})
    steps = ["deliver", "post_held_push", "obey"]
    crashing.run(team.workspace, steps=steps)
    assert ("name: first" in pushed(team), sum("+name: first" in text for text in said(team.issue(1)))) == (False, 1)

    team.site.comment(1, f"@deile-one approve {held_commit(team.issue(1))}")
    hit, _ = crashing.run(team.workspace, steps=steps)
    assert (team.site.files("auto/issue-1")[WORKFLOW], len(held_paths(team))) == (ON_PUSH, 1)
    assert {point.step for point in hit} >= set(steps)
