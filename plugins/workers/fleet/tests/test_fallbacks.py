"""What happens when a worker's account is used up: a wait, the next login, the fallback, the queue, then a person."""

import sqlite3
import time
from contextlib import closing

import pytest
from team import opens

from deile.api import Usage
from deile.testing import Fail, Say, call

pytestmark = pytest.mark.slow

LIMIT_FOR_AN_HOUR = Fail(429, "Slow down.", headers={"Retry-After": "3600"})
WRITE = Say("", [call("sh", command="echo x > it.txt")])
DONE = Say('```json\n{"summary": "Done."}\n```')


def keys_used(project):
    return [request.headers["authorization"].removeprefix("Bearer ") for request in project.requests()]


def fail_for_keys(project, step, *names):
    def reply(request):
        if any(name in request.headers["authorization"] for name in names):
            return step
        return WRITE if opens(request) else DONE

    project.model.on("implement", step=reply)


def failed_attempts(project):
    return project.workspace.ledger("pipeline.setback") + project.workspace.ledger("pipeline.stalled")


@pytest.mark.soak
def test_a_login_at_its_limit_goes_on_cooldown_and_the_next_takes_over(project):
    project.log_in("home", "work")
    fail_for_keys(project, LIMIT_FOR_AN_HOUR, "home")
    assert project.solve().code == 0
    project.model.on("implement", files={"more.txt": "x\n"})
    assert project.solve("Add more").code == 0

    assert (keys_used(project), failed_attempts(project)) == (["login-of-home", *["login-of-work"] * 4], [])
    assert "~/home is at its rate limit, and is on cooldown until" in project.workspace.deile("workers").stdout


def test_a_short_limit_on_a_login_is_waited_out_in_the_same_session(project):
    project.log_in("home", "work")
    steps = [WRITE, Fail(429, headers={"Retry-After": "0.2"}), DONE]
    project.model.on("implement", step=lambda request: steps.pop(0))

    assert project.solve().code == 0
    assert (keys_used(project), len(project.requests()[-1].results)) == (["login-of-home"] * 3, 1)


def test_the_paid_key_follows_a_login_only_if_it_is_listed_and_with_a_notice(project):
    project.log_in("home")
    fail_for_keys(project, LIMIT_FOR_AN_HOUR, "home")
    assert (project.solve().code, keys_used(project)) == (1, ["login-of-home"])

    project.workspace.configure({"workers.profiles": {"toy": ["~/home", "key"]}})
    ran = project.solve("1")
    assert (ran.code, "Continuing with the API key" in ran.stdout) == (0, True)


def test_a_token_in_the_environment_is_a_login_and_no_key_displaces_it(project):
    project.workspace.env |= {"TOY_KEY": "login-by-token", "DEILE_CLI_TOY_ENV_TOY_URL": project.server.url}

    assert (project.solve().code, set(keys_used(project))) == (0, {"login-by-token"})


def test_running_totals_are_not_counted_twice_after_a_resume(project):
    project.log_in("home")
    steps = [Say(WRITE.text, WRITE.calls, usage=Usage(1000, 10)), Say("Done, in prose.", usage=Usage(2000, 10))]
    project.model.on("implement", step=lambda request: steps.pop(0) if steps else Say(DONE.text, usage=Usage(4000, 10)))
    project.workspace.configure({"pipeline.models.implement": "gpt-5.4"})
    assert project.solve().code == 0

    charges = [charge for charge in project.workspace.ledger("charge") if charge["provider"] == "toy"]
    assert [(charge["usage"]["input_tokens"], charge["micros"]) for charge in charges] == [(3000, 7800), (4000, 10150)]


def test_no_command_can_read_a_login_but_that_logins_own_cli(project, needs):
    needs("bwrap")
    project.log_in("home", "work")
    look = f"cat {project.workspace.home}/home/login {project.workspace.home}/work/login"
    project.model.on("implement", run=f"echo x > it.txt; {look}")
    project.model.on("pr_review", run=look, verdict="approve")
    assert project.solve().code == 0

    seen = [project.requests(stage)[-1].results[0] for stage in ("implement", "pr_review")]
    assert [("login-of-home" in text, "login-of-work" in text) for text in seen] == [(True, False), (False, False)]


def test_the_fallback_gets_the_same_brief_and_the_edits_so_far(project):
    project.workspace.configure({"pipeline.fallbacks.implement": ["deile@openai:gpt-5.4-mini"]})
    steps = {"gpt-5.4": [WRITE, Fail(402, "Insufficient credits")], "gpt-5.4-mini": [DONE]}
    project.model.on("implement", step=lambda request: steps[request.model].pop(0))
    ran = project.solve()

    assert (ran.code, project.workspace.git("show", "main:it.txt"), failed_attempts(project)) == (0, "x", [])
    toy, own = project.workspace.ledger("pipeline.dispatched")[2:4]
    assert (toy["worker"], own["worker"], toy["brief_sha256"]) == ("toy", "deile", own["brief_sha256"])
    project.check_costs()


@pytest.mark.soak
def test_with_no_account_left_the_issue_waits_until_the_earliest_reset_at_no_cost(project):
    project.log_in("home", "work")
    soon = Fail(429, headers={"Retry-After": "1800"})
    project.model.on(
        "implement", step=lambda request: LIMIT_FOR_AN_HOUR if "home" in request.headers["authorization"] else soon
    )
    project.workspace.open_issue("Add it", "", "~workflow:nova")
    began = time.time()
    for _ in range(3):
        assert project.workspace.deile("pipeline", "run", "--until-idle").code == 1

    with closing(sqlite3.connect(project.workspace.deile_home / "deile.db")) as store:
        [(due,)] = store.execute("SELECT due FROM pipeline_items").fetchall()
    assert began + 1800 <= due <= time.time() + 1800
    assert (len(project.requests()), failed_attempts(project), project.workspace.ledger("pipeline.blocked")) == (
        2,
        [],
        [],
    )

    fail_for_keys(project, LIMIT_FOR_AN_HOUR)
    assert project.workspace.deile("workers", "wake", "toy", "--json").result["woken"] == 2
    assert project.workspace.deile("pipeline", "run", "--until-idle", "--json").result["finished"] == [1]


def test_a_new_key_ends_the_cooldown_and_a_person_is_asked_only_by_policy(project):
    project.workspace.configure({"pipeline.when_dry": "ask"})
    fail_for_keys(project, Fail(401, "Invalid API key"), "the-real-key")
    assert project.solve().result["text"].startswith("Blocked. toy has no usable account. openai key was refused")

    project.workspace.env["OPENAI_API_KEY"] = "another-key-0123456789"
    project.workspace.deile("pipeline", "reset", "1")
    assert project.solve("1").code == 0


def test_workers_shows_each_kind_with_its_version_logins_and_stages(project):
    project.log_in("home", "key")
    project.workspace.configure({"pipeline.fallbacks.pr_review": ["toy"]})
    lines = [" ".join(line.split()) for line in project.workspace.deile("workers").stdout.splitlines()]

    assert "toy 1.2.3 ~/home, then openai key implement, (pr_review)" in lines
    assert "deile built in classify, refine, acceptance, pr_review, follow_ups" in lines
    assert "claude not installed none" in lines


def test_worker_and_workers_have_the_same_sub_commands(project):
    deile = project.workspace.deile
    listing = deile("workers").stdout

    assert "toy" in listing
    assert [deile(*words).stdout for words in (["worker"], ["worker", "list"], ["workers", "list"])] == [listing] * 3
    assert deile("worker", "wake").stdout == deile("workers", "wake").stdout == "No account was on cooldown.\n"
    assert "Name the worker to serve" in deile("workers", "serve").stderr


def test_a_limit_on_one_model_leaves_the_key_free_for_another(project):
    project.workspace.configure(
        {"pipeline.fallbacks.implement": ["toy@openai:gpt-5.4-mini"], "workers.endpoints": {"toi": "http://x"}}
    )
    steps = [Fail(429, headers={"Retry-After": "3600"}), Say("", [call("sh", command="echo it > it.txt")])]
    project.model.on(
        "implement", step=lambda request: steps.pop(0) if steps else Say('```json\n{"summary": "Done."}\n```')
    )
    ran = project.solve()

    assert (ran.code, project.requests()[-1].model) == (0, "gpt-5.4-mini")
    assert "workers.endpoints.toi has no effect. There is no worker 'toi'. Did you mean 'toy'?" in ran.stderr


def test_a_silent_worker_costs_no_attempt_while_its_fallback_is_rate_limited(project):
    project.workspace.configure({"pipeline.fallbacks.implement": ["deile"]})
    (project.root / "bin" / "toy").write_text("#!/bin/sh\n")
    project.model.on("implement", step=Fail(429, headers={"Retry-After": "3600"}))

    assert project.solve().code == 1
    assert project.workspace.ledger("pipeline.stalled") == project.workspace.ledger("pipeline.blocked") == []


def test_a_default_login_and_a_token_file_are_hidden_from_commands(project, needs):
    needs("bwrap")
    home = project.workspace.home
    (home / ".toy").mkdir()
    (home / ".toy" / "login").write_text("the-default-login")
    (home / "token").write_text("a-token-in-a-file-0123\n")
    project.workspace.write({"copy": "a-token-in-a-file-0123"})
    project.workspace.env["DEILE_WORKER_AUTH_TOKEN_FILE"] = str(home / "token")
    [read] = project.workspace.use_tools(
        call("bash_execute", command="echo $(<~/token) $(<~/.toy/login) end; cat copy")
    )

    assert "\nend\n" in read["text"] and "a-token" not in read["text"]
