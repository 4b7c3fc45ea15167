"""Repositories as people really keep them."""

import shutil
import sysconfig
import venv

import pytest

from deile.testing import Say, call

pytestmark = pytest.mark.slow


def test_any_default_branch_name_works(project, workspace):
    workspace.git("branch", "--move", "produção/v2")
    project.fix()

    assert project.solve().result["merged"] == workspace.git("rev-parse", "produção/v2")


@pytest.mark.soak
def test_a_detached_head_stays_where_it_is(project, workspace):
    workspace.git("checkout", "--quiet", "--detach")
    config = (workspace.project / ".git/config").read_bytes()
    project.fix()

    assert project.solve().code == 0
    assert (workspace.git("rev-parse", "HEAD"), project.on_main("calc.py")) == (project.base, project.fixed)
    assert (workspace.project / ".git/config").read_bytes() == config
    assert not (workspace.home / ".gitconfig").exists()


def test_a_linked_worktree_gets_the_merge_on_its_own_branch(project, workspace):
    workspace.git("worktree", "add", "--quiet", "-b", "side", "../side")
    workspace.project = workspace.project.with_name("side")
    project.fix()

    assert project.solve().result["merged"] == workspace.git("rev-parse", "side")
    assert (workspace.project / "calc.py").read_text() == project.fixed
    assert project.unmoved


def test_uncommitted_work_beside_the_change_is_untouched(project, workspace):
    workspace.write({"notes.txt": "staged\n"})
    workspace.git("add", "notes.txt")
    workspace.write({"notes.txt": "edited\n", "draft.txt": "untracked\n"})
    project.fix()

    assert project.solve().code == 0
    assert workspace.git("status", "--porcelain") == "MM notes.txt\n?? draft.txt"
    assert (workspace.git("show", ":notes.txt"), workspace.git("stash", "list")) == ("staged", "")


@pytest.mark.parametrize("path", ["calc.py", "test_new.py"])
@pytest.mark.soak
def test_uncommitted_work_in_the_way_makes_the_merge_wait_at_no_cost(project, workspace, server, path):
    workspace.git("config", "merge.autoStash", "true")
    workspace.write({path: "# mine\n"})
    project.fix()
    ran = project.solve()
    assert (ran.code, project.unmoved, (workspace.project / path).read_text()) == (1, True, "# mine\n")
    assert path in ran.result["text"]

    calls = project.calls
    workspace.git("clean", "--force")
    workspace.git("restore", ".")
    assert project.solve("1").code == 0
    assert project.calls == calls


def test_a_base_that_moved_is_verified_together_with_the_change(project, workspace):
    workspace.configure({"pipeline.default_max_retries": 0})
    clash = {"test_seven.py": "from calc import double\nassert double(5) == 7\n"}
    project.fix(before=lambda: workspace.commit(clash))
    ran = project.solve()

    assert (ran.code, project.on_main("calc.py")) == (1, project.buggy)
    assert "It passes on the base" in ran.result["text"]


def test_a_conflict_goes_back_to_the_implementer(project, workspace, server):
    project.fix(before=lambda: workspace.commit({"calc.py": "def double(n):\n    return 2 + n\n"}))
    server.script(Say("", [call("bash_execute", command="cat calc.py")], when="Stage: implement\n"))
    project.attempt({"calc.py": project.fixed})

    assert project.solve().code == 0
    assert any("<<<<<<<" in result for request in server.requests for result in request.results)
    assert project.on_main("calc.py") == project.fixed


@pytest.mark.parametrize(
    ("state", "remedy"),
    [("no repository", "git init"), ("no commits", "first commit"), ("no git", "Install git"), ("no key", "API_KEY")],
)
def test_what_is_missing_is_named_and_nothing_is_created(workspace, server, tmp_path, state, remedy):
    if state == "no commits":
        workspace.git("init")
    elif state != "no repository":
        workspace.commit({"a.txt": "a"})
    path = workspace.env["PATH"]
    if state == "no git":
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/sh").symlink_to(shutil.which("sh"))
        workspace.env["PATH"] = str(tmp_path / "bin")
    if state == "no key":
        del workspace.env["OPENAI_API_KEY"], workspace.env["OPENAI_BASE_URL"]
    ran = workspace.deile("solve", "Mend it")
    workspace.env["PATH"] = path

    assert (ran.code, server.requests, len(ran.stderr.splitlines())) == (2, [], 1)
    assert remedy in ran.stderr
    workspace.commit({"b.txt": "b"})
    assert workspace.deile("issue", "list", "--json").result["issues"] == []


def test_global_git_settings_neither_stop_the_work_nor_run_its_hooks_unconfined(project, workspace, server):
    (workspace.home / ".gitconfig").write_text("[safe]\nbareRepository = explicit\n[core]\nhooksPath = hooks\n")
    marker = workspace.home / "ran"
    hook = f"mkdir hooks; printf '#!/bin/sh\\ntouch {marker}' > hooks/post-checkout; chmod +x hooks/post-checkout"
    server.script(Say("", [call("bash_execute", command=hook)], when="Stage: implement\n"))
    project.fix()

    assert project.solve().code == 0
    assert (str(marker) in project.on_main("hooks/post-checkout"), marker.exists()) == (True, False)


@pytest.mark.soak
def test_a_partial_clone_and_a_branch_named_auto_are_refused_before_any_work(project, workspace, server):
    workspace.commit({"notes.txt": "later\n"})
    workspace.git("config", "uploadpack.allowFilter", "true")
    workspace.git("clone", "--filter=blob:none", workspace.project.as_uri(), "../partial")
    workspace.project = workspace.project.with_name("partial")
    assert "git fetch --refetch --no-filter" in project.solve().result["text"]

    workspace.git("fetch", "--refetch", "--no-filter")
    workspace.git("branch", "auto")
    assert ("a branch named auto" in project.solve().result["text"], server.requests) == (True, [])

    workspace.git("branch", "--delete", "auto")
    project.fix()
    assert project.solve().result["issue"] == 1
    assert project.on_main("calc.py") == project.fixed


@pytest.mark.parametrize("trap", ["an editable install", "another kind of project"])
@pytest.mark.soak
def test_the_detected_commands_prove_this_checkouts_python(project, workspace, needs, trap):
    (workspace.deile_home / "settings.json").write_text('{"pipeline.default_max_retries": 0}')
    workspace.git("rm", "--quiet", "test_old.py")
    files = {"lib/pkg/__init__.py": "ONE = 1\n", "test_pkg.py": "import pkg\ndef test_one():\n    assert pkg.ONE\n"}
    if trap == "another kind of project":
        needs("npm")
        files["package.json"] = '{"scripts": {"test": "node --version"}}'
    project.base = workspace.commit(files)
    venv.create(workspace.project / ".venv", symlinks=True)
    [site] = workspace.project.glob(".venv/lib/*/site-packages")
    (site / "pkg.pth").write_text(f"{workspace.project}/lib\n{sysconfig.get_path('purelib')}\n")
    workspace.write({".venv/bin/pytest": ""})
    project.attempt({"lib/pkg/__init__.py": "ONE = 0\n"})
    ran = project.solve(kind="feature")

    assert (ran.code, project.unmoved) == (1, True)
    assert "test_pkg.py::test_one. On the base, 1 of them passed" in ran.result["text"]
