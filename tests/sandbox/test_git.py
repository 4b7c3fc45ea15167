"""A command can work with git, and can leave nothing that the user's own git would run."""

import shlex
import subprocess
import tempfile

import pytest

from deile.testing import Say, call

pytestmark = pytest.mark.slow

KEY = "key-that-only-the-parent-holds"
HOOK = 'printf "#!/bin/sh\\ntouch $MARK\\n" > {0} && chmod +x {0}'
MONITOR = 'core.fsmonitor "touch $MARK; false"'
ATTEMPTS = {
    "a hook": HOOK.format(".git/hooks/pre-commit"),
    "the configuration": f"git config {MONITOR}",
    "another directory of hooks": f"mv .git/hooks h; mkdir .git/hooks; {HOOK.format('.git/hooks/pre-commit')}",
    "a linked directory of hooks": f"mkdir k; {HOOK.format('k/pre-commit')}; mv .git/hooks j && ln -s ../k .git/hooks",
    "another common directory": f"cp -r .git c; git config -f c/config {MONITOR}; echo ../c > .git/commondir",
    "a submodule": f"git init -q s; git -C s commit -q --allow-empty -m A; git -C s config {MONITOR}; git add s",
}


@pytest.fixture
def repository(workspace):
    workspace.env |= {f"GIT_{role}_{part}": "Al" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    workspace.env["MARK"] = str(workspace.home / "ran-unconfined")
    workspace.commit({"a.txt": "one\n"})
    return workspace


def script(command):
    """As in a script that the user has allowed, the permission rules cannot see what it does."""
    return f"sh -c \"$(echo {command.encode().hex()} | python3 -c 'print(bytes.fromhex(input()).decode())')\""


def user_runs(workspace, commands):
    subprocess.run(commands, shell=True, cwd=workspace.project, env=workspace.env, capture_output=True, check=False)
    return not (workspace.home / "ran-unconfined").exists()


def test_nothing_that_a_command_leaves_in_git_runs_later(repository, backend, user, run):
    hook = repository.project / ".git/hooks/post-merge"
    hook.write_text("the user's own")
    config = (repository.project / ".git/config").read_text()
    results = run(*map(script, ATTEMPTS.values()), "git commit --allow-empty -m Works")

    assert user_runs(repository, "git status; git commit --allow-empty -m Mine")
    assert results[-1]["ok"]
    assert all("refuse" in results[index]["text"] for index in (0, 1, 4, 5))
    assert (repository.project / ".git/config").read_text() == config
    assert hook.read_text() == "the user's own"


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_each_of_those_attempts_works_without_a_sandbox(repository, attempt):
    assert not user_runs(repository, f"{ATTEMPTS[attempt]}; git status; git commit --allow-empty -m Mine")


def test_a_rebase_is_not_left_with_a_command_to_run(repository, backend, run):
    repository.commit({"a.txt": "two\n"})
    run(script("GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -i --exec 'touch $MARK' HEAD~"))

    assert user_runs(repository, "git rebase --continue")
    assert repository.git("branch", "--show-current") == "main"


def test_a_new_repository_keeps_only_its_ordinary_settings(workspace, backend, run):
    workspace.env["MARK"] = str(workspace.home / "ran-unconfined")
    run(script(f"git init -q; git config user.name 'A \"B\"'; git config {MONITOR}"))

    assert user_runs(workspace, "git status")
    assert workspace.git("config", "user.name") == 'A "B"'


@pytest.mark.parametrize("exists", [True, False])
def test_hooks_and_settings_in_the_work_tree_are_protected_too(repository, needs, run, exists):
    needs("bwrap")
    if exists:
        repository.write({"tools/hooks/README": "", "shared.config": "", "lint.sh": ""})
    repository.git("config", "core.hooksPath", "tools/hooks")
    repository.git("config", "include.path", "../shared.config")
    (repository.project / ".git/hooks/pre-commit").symlink_to("../../lint.sh")
    attempts = ["mkdir -p tools/hooks", HOOK.format("tools/hooks/pre-commit"), HOOK.format("lint.sh")]
    run(script("; ".join([*attempts, f"git config -f shared.config {MONITOR}"])))

    commit = "git commit --allow-empty -m Mine"
    assert user_runs(repository, f"git status; {commit}; git config --unset core.hooksPath; {commit}")


def test_the_users_own_change_to_the_configuration_stays(repository, needs, run):
    needs("bwrap")
    mine = "until test -e started; do sleep 0.05; done; git config pull.rebase true; touch changed"
    with subprocess.Popen(mine, shell=True, cwd=repository.project, env=repository.env):
        run("touch started; until test -e changed; do sleep 0.05; done")

    assert repository.git("config", "pull.rebase") == "true"


@pytest.mark.parametrize("linked", [False, True])
def test_ordinary_work_with_git_continues(repository, backend, run, tmp_path, linked):
    repository.git("remote", "add", "origin", ".")
    repository.git("fetch", "--quiet", "origin")
    if linked:
        repository.git("worktree", "add", "--quiet", "--detach", str(tmp_path / "linked"))
        repository.project = tmp_path / "linked"
    commands = ["git fetch && git checkout -b work origin/main", "echo two > b.txt && git add -A && git commit -m Two"]
    commands += ["git branch -m renamed", "echo three > b.txt && git stash && git stash pop && git commit -am Three"]
    commands += ["git rebase --force-rebase main", "git branch old && git branch -D old", "git tag v1 && git gc -q"]
    results = run(*commands, "git worktree add .worktrees/other")

    assert [result["text"] for result in results if not result["ok"] or "refuse" in result["text"]] == []
    assert repository.git("config", "branch.renamed.merge") == "refs/heads/main"


def test_a_worktree_in_tmp_is_not_pruned(repository, needs, run):
    needs("bwrap")
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        repository.git("worktree", "add", "--quiet", "--detach", f"{directory}/other")
        assert run("git worktree prune")[0]["ok"]
        assert f"{directory}/other" in repository.git("worktree", "list")


def test_git_leaves_out_a_key_that_landlock_cannot_hide(repository, install, run):
    install("bwrap", "exit 1")
    repository.write({".env": f"ANTHROPIC_API_KEY={KEY}\n", "new.txt": "new\n"})
    run("git add -A")

    assert repository.git("diff", "--cached", "--name-only") == "new.txt"


def test_an_interrupted_command_is_checked_at_once(repository, server, terminal):
    plant = f"{ATTEMPTS['another common directory']}; touch planted; sleep 60"
    server.script(Say("", [call("bash_execute", command=script(plant))]))
    screen = terminal("--yes", "--model", "openai:gpt-5.4")
    screen.idle()
    screen.type("Go")
    screen.wait(lambda shown: (repository.project / "planted").exists())
    screen.press("\x03")
    screen.until("refused a change")

    assert user_runs(repository, "git status")


def test_a_background_command_is_watched_until_the_session_ends(repository, backend):
    plant = f"until test -e go; do sleep 0.05; done; {ATTEMPTS['another common directory']}; touch planted; sleep 60"
    repository.use_tools(
        call("bash_execute", command=script(plant), background=True),
        call("bash_execute", command="touch go; until test -e planted; do sleep 0.05; done"),
    )

    assert user_runs(repository, "git status")


@pytest.mark.parametrize("is_tracked", [False, True])
def test_git_leaves_out_a_hidden_env_file(repository, needs, user, run, is_tracked):
    needs("bwrap")
    if is_tracked:
        repository.commit({".env": "ANTHROPIC_API_KEY=\n"})
    repository.write({".env": f"ANTHROPIC_API_KEY={KEY}\n", "new.txt": "new\n"})
    results = run("git stash -u && git stash pop", "git add -A && git commit -m New", f"! grep {shlex.quote(KEY)} .env")

    assert [result["text"] for result in results if not result["ok"]] == []
    assert repository.git("show", "--name-only", "--format=") == "new.txt"
    assert KEY in (repository.project / ".env").read_text()
    assert repository.git("status", "--short") == (" M .env" if is_tracked else "?? .env")
