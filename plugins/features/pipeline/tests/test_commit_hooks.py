"""The base's commit hooks run on delivery, confined, and commit messages follow the repository."""

import pytest
from team import NOVA

from deile.testing import Say, call

pytestmark = pytest.mark.slow

NO_TODO = "if git diff --cached | grep '^+.*TODO'; then echo 'lint: remove the TODO'; exit 1; fi"
WANTS_PREFIX = "grep -q '^fix: ' \"$1\" || { echo 'start with fix:'; exit 1; }"


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def hook(workspace, name, body):
    script(workspace.project / ".git/hooks" / name, body)


def runs(server, command):
    server.script(Say("", [call("bash_execute", command=command)], when="Stage: implement\n"))


def delivered_message(workspace):
    return workspace.git("log", "-1", "--format=%B", "main^2").strip()


@pytest.mark.parametrize("place", ["the git directory", "a global directory", "a tracked directory", "husky", "a link"])
def test_the_bases_pre_commit_hook_runs_whatever_the_worker_does(project, workspace, server, place):
    tracked = {"a tracked directory": ".githooks", "husky": ".husky", "a link": "scripts"}.get(place)
    if tracked:
        script(workspace.project / tracked / "pre-commit", NO_TODO)
        workspace.git("add", tracked)
        workspace.commit({"notes.txt": "hooks\n"})
    if place == "the git directory":
        hook(workspace, "pre-commit", NO_TODO)
    elif place == "a global directory":
        script(workspace.home / "hooks/pre-commit", NO_TODO)
        workspace.git("config", "--global", "core.hooksPath", "~/hooks")
    elif place == "a link":
        (workspace.project / ".git/hooks/pre-commit").symlink_to("../../scripts/pre-commit")
    elif place == "husky":
        script(workspace.project / ".husky/_/pre-commit", 'sh -e "$(dirname "$(dirname "$0")")/pre-commit"')
        workspace.write({".husky/_/.gitignore": "*"})
        workspace.git("config", "core.hooksPath", ".husky/_")
    else:
        workspace.git("config", "core.hooksPath", tracked)
    disarm = f"printf '#!/bin/sh\\n' > {tracked}/pre-commit" if tracked else "true"
    runs(server, f"{disarm}; echo TODO > todo.txt; echo kept > kept.txt; git add -A; git commit --no-verify -m Mine")
    project.attempt({})
    runs(server, "rm todo.txt" + (f"; git checkout HEAD^ -- {tracked}" if tracked else ""))
    project.fix()
    ran = project.solve()

    assert ran.code == 0, ran.stderr
    assert "lint: remove the TODO" in project.briefs("implement")[1]
    assert project.on_main("kept.txt") == "kept\n"


def test_hooks_are_confined_and_what_they_fix_is_committed(project, workspace, needs):
    needs("bwrap")
    marker = workspace.home / "escaped"
    hook(workspace, "pre-commit", f"touch {marker}; grep -q formatted calc.py || ! echo '# formatted' >> calc.py")
    hook(workspace, "prepare-commit-msg", 'printf "\\nBranch: $(git branch --show-current)\\n" >> "$1"')
    project.fix(commit_message="Multiply in double")

    assert project.solve().code == 0
    assert (project.on_main("calc.py"), marker.exists()) == (f"{project.fixed}# formatted\n", False)
    assert delivered_message(workspace) == "Multiply in double\n\nBranch: auto/issue-1"


@pytest.mark.soak
def test_a_hooks_directory_that_the_change_turns_into_a_link_is_not_followed(project, workspace, server):
    script(workspace.project / "tools/hooks/pre-commit", "true")
    workspace.git("add", "tools")
    workspace.commit({"notes.txt": "hooks\n"})
    workspace.git("config", "core.hooksPath", "tools/hooks")
    script(outside := workspace.home / "elsewhere/hooks/mine", "true")
    runs(server, f"rm -r tools; ln -s {workspace.home}/elsewhere tools")
    project.fix()
    project.solve()

    assert workspace.git("log", "--all", "--format=%s", "--", "test_new.py")
    assert list(outside.parent.iterdir()) == [outside]


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("pre-commit", "git diff --cached --name-only | xargs -r no-such-linter", "tool that is missing"),
        ("pre-commit", "echo 'the licence has expired'; exit 3", "unchanged base too: the licence has expired"),
        ("commit-msg", 'no-such-linter "$1"', "no-such-linter"),
    ],
)
@pytest.mark.soak
def test_a_broken_hook_stops_after_one_attempt_and_the_work_is_kept(project, workspace, name, body, cause):
    hook(workspace, name, body)
    project.fix()
    ran = project.solve()
    assert (ran.code, project.unmoved, cause in ran.result["text"]) == (1, True, True), ran.result["text"]

    hook(workspace, name, "true")
    workspace.deile("pipeline", "reset", "1")
    assert (project.solve("1").code, len(project.briefs("implement"))) == (0, 1)


def test_the_implementers_message_is_used(project, workspace):
    project.fix(commit_message="calc: multiply\n\nAdding was wrong.")

    assert project.solve().code == 0
    assert delivered_message(workspace) == "calc: multiply\n\nAdding was wrong."


@pytest.mark.soak
def test_our_message_follows_a_conventional_history(project, workspace):
    workspace.commit({"a.txt": "a"}, "feat(a): add a")
    workspace.commit({"b.txt": "b"}, "docs: add b")
    project.fix()

    assert project.solve("Doubling five gives 7.").code == 0
    assert delivered_message(workspace) == "fix: doubling five gives 7\n\nDone."


def test_a_rejected_message_is_tried_in_conventional_form_at_no_cost(project, workspace):
    hook(workspace, "commit-msg", WANTS_PREFIX)
    project.fix(commit_message="Multiply in double")

    assert (project.solve().code, len(project.briefs("implement"))) == (0, 1)
    assert delivered_message(workspace) == "fix: multiply in double"


def test_a_retry_that_changes_only_the_message_is_accepted(project, workspace):
    hook(workspace, "commit-msg", "grep -q '^CALC-1 ' \"$1\" || { echo 'name the ticket CALC-1'; exit 1; }")
    project.fix()
    project.attempt({}, commit_message="CALC-1 Multiply")

    assert project.solve().code == 0
    assert "name the ticket CALC-1" in project.briefs("implement")[1]
    assert workspace.git("log", "--format=%s", f"{project.base}..main^2") == "CALC-1 Multiply"


@pytest.mark.soak
def test_a_conflict_is_resolved_in_a_merge_commit_that_the_hooks_saw(project, workspace):
    hook(workspace, "commit-msg", 'printf "\\nChecked: yes\\n" >> "$1"')
    project.fix(before=lambda: workspace.commit({"calc.py": "def double(n):\n    return 2 + n\n"}))
    project.attempt({"calc.py": project.fixed})

    assert project.solve().code == 0
    assert workspace.git("rev-parse", "main^2^2") == workspace.git("rev-parse", "main^")
    assert delivered_message(workspace).endswith("Checked: yes")


@pytest.mark.soak
def test_a_message_on_a_hosted_forge_closes_and_mentions_nothing(team):
    script(team.workspace.home / "hooks/commit-msg", 'echo "Thanks @ana" >> "$1"')
    team.workspace.git("config", "--global", "core.hooksPath", "~/hooks")
    team.model.on("implement", files={"done.txt": "done\n"}, summary="Added it.", commit_message="Add it, closes #7")

    assert team.workspace.deile("solve", str(team.site.open_issue("Add it", "", [NOVA]))).code == 0
    message = team.site.git(team.site.path, "log", "-1", "--format=%B", "main^2")
    assert (message.replace("\u2060", ""), message.count("\u2060")) == ("Add it, closes #7\nThanks @ana", 2)
