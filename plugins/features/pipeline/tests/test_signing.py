"""With commit.gpgsign, every commit that lands is signed, and no worker can read the key."""

import subprocess
import time

import pytest
from sites.loopback import Reply
from team import NOVA

from deile.testing import Say, call

pytestmark = pytest.mark.slow


def ssh_key(workspace, place=".ssh/signing", passphrase=""):
    """Makes a key and returns the git configuration that signs and verifies with it."""
    key = workspace.home / place
    key.parent.mkdir(exist_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", key], check=True)
    signers = workspace.home / "signers"
    signers.write_text(f"* {key.with_suffix('.pub').read_text()}")
    return {"gpg.format": "ssh", "user.signingkey": f"{key}.pub", "gpg.ssh.allowedSignersFile": str(signers)}


def sign_with(workspace, config, scope="--local"):
    for key, value in {**config, "commit.gpgsign": "true"}.items():
        workspace.git("config", scope, key, value)


@pytest.fixture
def gpg_key(workspace, needs):
    needs("gpg")
    make = ["gpg", "--batch", "--passphrase", "", "--quick-generate-key", "Ana <ana@example.invalid>", "ed25519"]
    subprocess.run(make, env=workspace.env, check=True, capture_output=True)
    yield {"user.signingkey": "ana@example.invalid", "gpg.program": "gpg"}
    subprocess.run(["gpgconf", "--kill", "gpg-agent"], env=workspace.env, check=True)


@pytest.mark.parametrize(("kind", "scope"), [("ssh", "--local"), ("gpg", "--global")])
@pytest.mark.soak
def test_a_workers_own_commit_a_retry_and_the_merge_are_signed(project, workspace, server, request, needs, kind, scope):
    needs("bwrap")
    needs("ssh-keygen")
    sign_with(workspace, ssh_key(workspace) if kind == "ssh" else request.getfixturevalue("gpg_key"), scope)
    look = "echo keys: $(find ~/.ssh ~/.gnupg -type f 2>/dev/null | wc -l)"
    commit = "echo 'assert False' > test_new.py; git add -A; git commit -qm Mine && echo committed"
    server.script(Say("", [call("bash_execute", command=f"{look}; {commit}")], when="Stage: implement\n"))
    project.attempt({})
    project.fix()
    ran = project.solve()

    assert ran.code == 0, ran.stderr
    assert workspace.git("log", "--format=%G?", f"{project.base}..main").split() == ["G"] * 3
    assert any("keys: 0\ncommitted" in result for asked in server.requests for result in asked.results)


@pytest.mark.parametrize("fault", ["no key", "a passphrase", "a key that workers can read"])
def test_signing_that_cannot_work_stops_before_any_model_is_paid(project, workspace, server, needs, fault):
    needs("bwrap")
    needs("ssh-keygen")
    config = {
        "no key": lambda: {"gpg.format": "ssh", "user.signingkey": str(workspace.home / ".ssh/none")},
        "a passphrase": lambda: ssh_key(workspace, passphrase="only Ana knows"),
        "a key that workers can read": lambda: ssh_key(workspace, "keys/signing"),
    }[fault]()
    sign_with(workspace, config)
    workspace.configure({"sandbox.readable": ["~/keys"]})
    project.fix()
    ran = project.solve()
    assert (ran.code, server.requests) == (1, [])
    assert ("Workers could read" if "workers" in fault else "git cannot sign a commit") in ran.result["text"]

    sign_with(workspace, ssh_key(workspace, ".ssh/other"))
    workspace.deile("pipeline", "reset", "1")
    assert project.solve("1").code == 0


@pytest.mark.soak
def test_a_delivery_that_is_interrupted_after_the_push_continues_with_the_same_commit(team, needs):
    needs("ssh-keygen")
    sign_with(team.workspace, ssh_key(team.workspace), "--global")
    number = team.site.open_issue("Add it", "", [NOVA])
    team.site.before = lambda asked: Reply(422, {}) if asked.method == "POST" and "/pulls" in asked.path else None
    team.workspace.deile("solve", str(number))
    pushed = team.site.refs()[f"refs/heads/auto/issue-{number}"]
    team.site.before = lambda asked: None
    time.sleep(1)  # A commit that is made anew would have another date.

    assert team.workspace.deile("solve", str(number)).code == 0
    assert pushed in team.site.git(team.site.path, "rev-list", "main")


@pytest.mark.soak
def test_the_commit_that_updates_a_branch_is_signed(team, needs):
    needs("ssh-keygen")
    sign_with(team.workspace, ssh_key(team.workspace), "--global")
    team.configure(verify=[], ci="required")
    number = team.site.open_issue("Add it", "", [NOVA])
    team.run("--once")
    team.site.report(team.site.refs()[f"refs/heads/auto/issue-{number}"], "tests", "passed")
    team.site.push({"other.txt": "x\n"})
    team.run("--once")

    commits = team.site.git(team.site.path, "rev-list", f"main..auto/issue-{number}").split()
    signed = ["BEGIN SSH SIGNATURE" in team.site.git(team.site.path, "cat-file", "commit", one) for one in commits]
    assert signed == [True, True]
