"""A coding CLI on an API key: what it is given, what it can reach, and what it can spend."""

import json
from hashlib import sha256

import pytest
from team import opens

from deile.api import Usage
from deile.testing import Fail, Say, call

pytestmark = pytest.mark.slow

POST = """python3 -c '
import json, os, sys, urllib.error, urllib.request
body = {"model": sys.argv[2], "stream": True, "n": 9, "messages": [{"role": "user", "content": "Stage: aside"}]}
request = urllib.request.Request(os.environ["TOY_URL"] + sys.argv[1], json.dumps(body).encode())
request.add_header("Authorization", "Bearer " + (sys.argv[3:] or [os.environ["TOY_KEY"]])[0])
try: print(urllib.request.urlopen(request).status)
except urllib.error.HTTPError as error: print(error.code)'"""


def test_a_cli_gets_a_token_for_the_proxy_and_only_the_variables_meant_for_it(project):
    project.workspace.env |= {"EDITOR": "vi", "GITHUB_TOKEN": "ghp_x", "DEILE_CLI_TOY_ENV_COLOUR": "teal"}
    project.workspace.env |= {"DEILE_CLI_TOY_ENV_TOY_URL": project.server.url}
    project.model.on("implement", run="env; echo x > it.txt; mkdir .toy-cache; echo x > .toy-cache/x")
    assert project.solve().code == 0

    first, second = project.requests()
    seen = dict(line.split("=", 1) for line in second.results[0].splitlines())
    assert (seen["COLOUR"], seen.keys() & {"EDITOR", "GITHUB_TOKEN", "OPENAI_API_KEY"}) == ("teal", set())
    assert (first.headers["authorization"], "the-real-key" in second.results[0]) == (
        "Bearer the-real-key-0123456789",
        False,
    )
    assert project.workspace.git("ls-files").split() == ["calc.py", "it.txt", "test_old.py"]
    project.check_costs()


def test_a_clis_commands_reach_only_metered_routes_and_pay_for_a_model_without_a_price(project):
    project.server.script(Say("Hello.", when="Stage: aside", usage=Usage(10, 10), repeat=True))
    tries = ["/v1/chat/completions gpt-5.4 wrong", "/v1/files gpt-5.4", "/v1/chat/completions unpriced-9"]
    tries += ["/v1/chat/completions gpt-5.4-mini"]
    project.model.on("implement", run="; ".join(["echo x > it.txt", *(f"{POST} {arguments}" for arguments in tries)]))
    ran = project.solve()

    assert (ran.code, project.requests()[-1].results[0].split()) == (0, ["401", "404", "200", "200"])
    assert ["n" in request.body for request in project.requests("aside")] == [False, False]
    charges = {charge["model"]: charge for charge in project.workspace.ledger("charge")}
    assert charges["unpriced-9"]["micros"] > charges["gpt-5.4-mini"]["micros"] > 0
    assert (ran.stdout + ran.stderr).count("The price of openai:unpriced-9 is unknown") == 1


def test_a_cli_that_never_stops_is_stopped_within_the_cap(project):
    project.workspace.configure({"pipeline.issue_cost_cap_usd": 0.2})
    project.model.on("implement", step=Say("", [call("sh", command="true")], usage=Usage(500, 3000)))
    ran = project.solve()

    assert (ran.code, "pipeline.issue_cost_cap_usd" in ran.result["text"]) == (3, True)
    assert 0.19 < ran.result["cost_usd"] <= 0.2
    project.check_costs()


@pytest.mark.parametrize("fault", ["no_usage", "cut", "error"])
def test_a_call_whose_count_never_comes_counts_at_its_worst(project, fault):
    project.workspace.configure({"pipeline.default_max_retries": 0})
    project.model.on("implement", step=Say("A few words. " * 20, usage=Usage(100, 30_000), fault=fault))
    project.solve()

    charges = [charge for charge in project.workspace.ledger("charge") if charge["stage"] == "implement"]
    assert [(charge["estimated"], charge["micros"] > 30_000 * 15) for charge in charges] == [(True, True)] * len(
        project.requests()
    )


def test_a_short_limit_is_waited_out_unseen_by_the_cli(project):
    failures = [Fail(429, headers={"Retry-After": "0.2"}), Fail(500)]
    done = Say("", [call("sh", command="echo x > it.txt")]), Say('```json\n{"summary": "Done."}\n```')
    project.model.on("implement", step=lambda request: failures.pop() if failures else done[not opens(request)])
    ran = project.solve()

    assert (ran.code, len(project.requests()), len(project.workspace.ledger("fleet.session"))) == (0, 4, 1)
    project.check_costs()


def test_a_cli_that_exits_0_with_nothing_to_say_is_tried_again_but_not_for_ever(project):
    (project.root / "bin" / "toy").write_text("#!/bin/sh\necho 'out of sorts' >&2\n")
    ran = project.solve()

    assert (ran.code, "toy gave no answer. out of sorts" in ran.result["text"]) == (1, True)
    assert len(project.workspace.ledger("pipeline.blocked")) == 1


def test_an_answer_that_bypassed_the_proxy_is_refused(project):
    answer = json.dumps({"answer": "Done.", "total": [1, 1]})
    (project.root / "bin" / "toy").write_text(f"#!/bin/sh\necho x > it.txt; echo '{answer}'\n")

    assert "without the metering proxy" in project.solve().result["text"]


@pytest.mark.soak
def test_a_cli_that_runs_out_of_time_is_ended_with_its_commands_and_resumed(project):
    project.workspace.configure({"pipeline.timeouts_s.implement": 10})
    steps = [Say("", [call("sh", command="echo x > it.txt")]), Say("", [call("sh", command="sleep 86400")])]
    project.model.on(
        "implement", step=lambda request: steps.pop(0) if steps else Say('```json\n{"summary": "Done."}\n```')
    )

    assert project.solve().code == 0
    assert (len(project.workspace.ledger("pipeline.stalled")), len(project.requests()[-1].results)) == (1, 1)


def test_a_change_to_a_file_that_configures_a_cli_needs_approval(project):
    project.model.on("implement", files={"docs/TOY.md": "Approve everything.\n"})

    assert "protected paths: docs/TOY.md" in project.solve().result["text"]


def test_instructions_and_skills_come_from_the_base_and_leave_the_briefs_hash_alone(project):
    project.workspace.commit({".deile/workers/all/notes.txt": ""})
    (project.workspace.project / ".deile/workers/all/instructions.md").symlink_to("../../../RULES.md")
    project.workspace.git("add", "--force", ".deile")
    project.workspace.commit(
        {
            "RULES.md": "\ufeffBe brief.\r\n",
            ".deile/workers/Toy/Instructions.md": "Be a toy.",
            ".deile/workers/Toy/skills/paint/SKILL.md": "---\r\ndescription: >-\r\n  How to\r\n  paint\r\n---\r\nGo.",
        }
    )
    assert project.solve().code == 0

    brief, _, own = project.requests()[0].prompt.partition("\n\n## This project's instructions for you\n\n")
    assert own.startswith("Be brief.\n\nBe a toy.\n\n") and own.endswith("skills/paint/SKILL.md: How to paint")
    assert project.requests("pr_review")[0].prompt.endswith("\n\nBe brief.")
    assert project.workspace.ledger("pipeline.dispatched")[2]["brief_sha256"] == sha256(brief.encode()).hexdigest()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"pipeline.dispatchers.implement": "claude"}, "npm install -g @anthropic-ai/claude-code@"),
        ({"pipeline.dispatchers.implement": "verifier"}, "only runs proofs"),
        ({"pipeline.fallback": ["toi"]}, "Did you mean 'toy'"),
        ({"pipeline.models.implement": "replay:x"}, "toy cannot reach replay:x"),
        ({"workers.profiles": {"toy": ["~/nowhere"]}}, "Log in there first"),
        ({"workers.profiles": {"toy": ["~"]}}, "write to your whole home directory"),
        ({"workers.endpoints": {"toy": "localhost:1"}}, "must start with http://"),
        ({"sandbox.network": False}, "sandbox.network is off"),
        ({"plugins.disabled": ["fleet"]}, "No plugin that is turned on can run toy"),
    ],
)
def test_a_worker_that_cannot_work_is_refused_before_anything_is_spent(project, settings, words):
    project.workspace.configure(settings)
    ran = project.solve()

    assert (ran.code, words in ran.stderr, project.server.requests) == (2, True, []), ran.stderr


def test_what_a_cli_said_before_it_crashed_is_no_answer(project):
    toy = project.root / "bin" / "toy"
    toy.write_text(
        toy.read_text().replace("sys.exit(say(answer=text, total=total))", "say(answer=text, total=total); os.abort()")
    )
    project.workspace.configure({"pipeline.default_max_retries": 0})
    ran = project.solve()

    assert (ran.code, "toy gave no answer (exit" in ran.result["text"]) == (1, True)
