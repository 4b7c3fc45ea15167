"""What happens when a worker cannot go on: a wait, the next login, the fallback, the queue, a person."""

import sqlite3
import time
from contextlib import closing

from team import opens

from deile.api import Usage
from deile.testing import Fail, Say, call

HOUR = Fail(429, "Slow down.", headers={"Retry-After": "3600"})
WRITE, DONE = Say("", [call("sh", command="echo x > it.txt")]), Say('```json\n{"summary": "Done."}\n```')


def keys(shop):
    return [request.headers["authorization"].removeprefix("Bearer ") for request in shop.asked()]


def refuse(shop, step, *names):
    def reply(asked):
        return (
            step if any(name in asked.headers["authorization"] for name in names) else WRITE if opens(asked) else DONE
        )

    shop.model.on("implement", step=reply)


def attempts(shop):
    return shop.workspace.ledger("pipeline.setback") + shop.workspace.ledger("pipeline.stalled")


def test_a_login_at_its_limit_gives_way_to_the_next_and_is_left_alone_until_its_reset(shop):
    shop.log_in("home", "work")
    refuse(shop, HOUR, "home")
    assert shop.solve().code == 0
    shop.model.on("implement", files={"more.txt": "x\n"})
    assert shop.solve("Add more").code == 0

    assert (keys(shop), attempts(shop)) == (["login-of-home", *["login-of-work"] * 4], [])
    assert "~/home is at its rate limit, and rests until" in shop.workspace.deile("workers").stdout


def test_a_short_limit_on_a_login_is_waited_out_in_the_same_session(shop):
    shop.log_in("home", "work")
    steps = [WRITE, Fail(429, headers={"Retry-After": "0.2"}), DONE]
    shop.model.on("implement", step=lambda asked: steps.pop(0))

    assert shop.solve().code == 0
    assert (keys(shop), len(shop.asked()[-1].results)) == (["login-of-home"] * 3, 1)


def test_a_login_falls_onto_the_paid_key_only_where_that_is_listed_and_says_so(shop):
    shop.log_in("home")
    refuse(shop, HOUR, "home")
    assert (shop.solve().code, keys(shop)) == (1, ["login-of-home"])

    shop.workspace.configure({"workers.profiles": {"toy": ["~/home", "key"]}})
    ran = shop.solve("1")
    assert (ran.code, "Going on with the API key" in ran.stdout) == (0, True)


def test_a_token_in_the_environment_is_a_login_and_no_key_displaces_it(shop):
    shop.workspace.env |= {"TOY_KEY": "login-by-token", "DEILE_CLI_TOY_ENV_TOY_URL": shop.server.url}

    assert (shop.solve().code, set(keys(shop))) == (0, {"login-by-token"})


def test_running_totals_are_not_counted_twice_after_a_resume(shop):
    shop.log_in("home")
    steps = [Say(WRITE.text, WRITE.calls, usage=Usage(1000, 10)), Say("Done, in prose.", usage=Usage(2000, 10))]
    shop.model.on("implement", step=lambda asked: steps.pop(0) if steps else Say(DONE.text, usage=Usage(4000, 10)))
    shop.workspace.configure({"pipeline.models.implement": "gpt-5.4"})
    assert shop.solve().code == 0

    charges = [charge for charge in shop.workspace.ledger("charge") if charge["provider"] == "toy"]
    assert [(charge["usage"]["input_tokens"], charge["micros"]) for charge in charges] == [(3000, 7800), (4000, 10150)]


def test_no_command_can_read_a_login_but_that_logins_own_cli(shop, needs):
    needs("bwrap")
    shop.log_in("home", "work")
    look = f"cat {shop.workspace.home}/home/login {shop.workspace.home}/work/login"
    shop.model.on("implement", run=f"echo x > it.txt; {look}")
    shop.model.on("pr_review", run=look, verdict="approve")
    assert shop.solve().code == 0

    seen = [shop.asked(stage)[-1].results[0] for stage in ("implement", "pr_review")]
    assert [("login-of-home" in text, "login-of-work" in text) for text in seen] == [(True, False), (False, False)]


def test_the_fallback_gets_the_same_brief_and_the_edits_so_far(shop):
    shop.workspace.configure({"pipeline.fallbacks.implement": ["deile@openai:gpt-5.4-mini"]})
    steps = {"gpt-5.4": [WRITE, Fail(402, "Insufficient credits")], "gpt-5.4-mini": [DONE]}
    shop.model.on("implement", step=lambda asked: steps[asked.model].pop(0))
    ran = shop.solve()

    assert (ran.code, shop.workspace.git("show", "main:it.txt"), attempts(shop)) == (0, "x", [])
    toy, own = shop.workspace.ledger("pipeline.dispatched")[1:3]
    assert (toy["worker"], own["worker"], toy["brief_sha256"]) == ("toy", "deile", own["brief_sha256"])
    shop.check_costs()


def test_with_nobody_left_it_queues_until_the_earliest_reset_at_no_cost(shop):
    shop.log_in("home", "work")
    soon = Fail(429, headers={"Retry-After": "1800"})
    shop.model.on("implement", step=lambda asked: HOUR if "home" in asked.headers["authorization"] else soon)
    shop.workspace.open_issue("Add it", "", "~workflow:nova")
    began = time.time()
    for _ in range(3):
        assert shop.workspace.deile("pipeline", "run", "--until-idle").code == 1

    with closing(sqlite3.connect(shop.workspace.deile_home / "deile.db")) as store:
        [(due,)] = store.execute("SELECT due FROM pipeline_items").fetchall()
    assert began + 1800 <= due <= time.time() + 1800
    assert (len(shop.asked()), attempts(shop), shop.workspace.ledger("pipeline.blocked")) == (2, [], [])

    refuse(shop, HOUR)
    assert shop.workspace.deile("workers", "wake", "toy", "--json").result["woken"] == 2
    assert shop.workspace.deile("pipeline", "run", "--until-idle", "--json").result["finished"] == [1]


def test_a_new_key_ends_the_rest_and_a_person_is_asked_only_by_policy(shop):
    shop.workspace.configure({"pipeline.when_dry": "ask"})
    refuse(shop, Fail(401, "Invalid API key"), "the-real-key")
    assert shop.solve().result["text"].startswith("Blocked. toy cannot go on. openai key was refused")

    shop.workspace.env["OPENAI_API_KEY"] = "another-key-0123456789"
    shop.workspace.deile("pipeline", "reset", "1")
    assert shop.solve("1").code == 0


def test_workers_shows_each_kind_with_its_version_logins_and_stages(shop):
    shop.log_in("home", "key")
    shop.workspace.configure({"pipeline.fallbacks.pr_review": ["toy"]})
    lines = [" ".join(line.split()) for line in shop.workspace.deile("workers").stdout.splitlines()]

    assert "toy 1.2.3 ~/home, then openai key implement, (pr_review)" in lines
    assert "deile built in classify, refine, pr_review, follow_ups" in lines
    assert "claude not installed none" in lines


def test_a_limit_on_one_model_leaves_the_key_free_for_another(shop):
    shop.workspace.configure(
        {"pipeline.fallbacks.implement": ["toy@openai:gpt-5.4-mini"], "workers.endpoints": {"toi": "http://x"}}
    )
    steps = [Fail(429, headers={"Retry-After": "3600"}), Say("", [call("sh", command="echo it > it.txt")])]
    shop.model.on("implement", step=lambda asked: steps.pop(0) if steps else Say('```json\n{"summary": "Done."}\n```'))
    ran = shop.solve()

    assert (ran.code, shop.asked()[-1].model) == (0, "gpt-5.4-mini")
    assert "workers.endpoints.toi has no effect. There is no worker 'toi'. Did you mean 'toy'?" in ran.stderr


def test_a_silent_worker_costs_no_attempt_while_another_is_only_dry(shop):
    shop.workspace.configure({"pipeline.fallbacks.implement": ["deile"]})
    (shop.root / "bin" / "toy").write_text("#!/bin/sh\n")
    shop.model.on("implement", step=Fail(429, headers={"Retry-After": "3600"}))

    assert shop.solve().code == 1
    assert shop.workspace.ledger("pipeline.stalled") == shop.workspace.ledger("pipeline.blocked") == []


def test_a_default_login_and_a_token_file_are_hidden_from_commands(shop, needs):
    needs("bwrap")
    home = shop.workspace.home
    (home / ".toy").mkdir()
    (home / ".toy" / "login").write_text("the-default-login")
    (home / "token").write_text("a-token-in-a-file-0123\n")
    shop.workspace.write({"copy": "a-token-in-a-file-0123"})
    shop.workspace.env["DEILE_WORKER_AUTH_TOKEN_FILE"] = str(home / "token")
    [read] = shop.workspace.use_tools(call("bash_execute", command="echo $(<~/token) $(<~/.toy/login) end; cat copy"))

    assert "\nend\n" in read["text"] and "a-token" not in read["text"]
