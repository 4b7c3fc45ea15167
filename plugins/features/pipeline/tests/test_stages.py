"""Who carries out each stage, within what limits, and what becomes of work that a limit cuts short."""

import json
import threading

import pytest
from team import BLOCKED, DONE, NOVA, eventually, opens, said

from deile.api import Usage
from deile.testing import Say, call

pytestmark = pytest.mark.slow

STAGES = ("classify", "refine", "acceptance", "implement", "pr_review", "follow_ups")
PRICE = {"input": 0, "output": 100, "window": 100_000, "max_output": 1000}
"""A reply of 1,000 tokens costs ten cents."""

RECORDER = """
import json
from pathlib import Path
from deile.api import Outcome, Worker

ANSWERS = {
    "classify": {"verdict": "vague", "type": "feature"},
    "refine": {},
    "acceptance": {},
    "implement": {"summary": "Done."},
    "pr_review": {"verdict": "approve"},
    "follow_ups": {"issues": []},
}

class Recorder(Worker):
    async def work(self, task, listener):
        with (Path.home() / "routes.jsonl").open("a") as file:
            print(json.dumps({"stage": task.stage, **vars(task.route)}), file=file)
        (task.folder / "done.txt").write_text(task.subject)
        return Outcome(f"```json\\n{json.dumps(ANSWERS[task.stage])}\\n```", "session")

@hookimpl
def deile_workers():
    return [WorkerSpec(name, f"{__name__}:Recorder") for name in ("usual", "special", "third")]
"""
RESOLVER = """
@hookimpl
def deile_resolve_stage(stage, settings):
    return Route("third", "acme:best", "max", retries=0) if stage == "pr_review" else None
"""


def routes(team):
    """Take one issue through all five stages. Gives worker, model, effort, timeout, retries and cap for each."""
    number, log = team.site.open_issue("Add it", "", [NOVA]), team.workspace.home / "routes.jsonl"
    log.write_text("")
    assert team.run()["finished"] == [number]
    return {
        stage: tuple(route[:6])
        for stage, *route in (json.loads(line).values() for line in log.read_text().splitlines())
    }


def reply(usage=None, **fields):
    return Say(f"```json\n{json.dumps(fields)}\n```", usage=usage)


def priced(team):
    team.workspace.configure({"model.preferred": "openai:acme", "model.catalog": {"openai:acme": PRICE}})


def spent(team):
    return sum(charge["micros"] for charge in team.workspace.ledger("charge")) / 1e6


def sessions(team):
    return [record["session"] for record in team.workspace.ledger("pipeline.started")]


@pytest.mark.soak
def test_a_stages_setting_overrides_the_general_one_which_overrides_the_default(team, add_plugin):
    add_plugin("recorder", RECORDER)
    team.configure(dispatch_mode="usual", dispatchers__classify="special", models__refine="acme:small")
    team.configure(reasoning__implement="high", timeouts_s__pr_review=77, retries__follow_ups=0)
    team.configure(cost_caps_usd__implement=2.5)
    assert routes(team) == {
        "classify": ("special", None, None, 900, 3, None),
        "refine": ("usual", "acme:small", None, 900, 3, None),
        "acceptance": ("usual", None, None, 900, 3, None),
        "implement": ("usual", None, "high", 900, 3, 2.5),
        "pr_review": ("usual", None, None, 77, 3, None),
        "follow_ups": ("usual", None, None, 900, 0, None),
    }

    add_plugin("resolver", RESOLVER)
    team.configure(default_timeout_s_deile=500, default_max_retries=1, cost_cap_usd=4)
    assert routes(team) == {
        "classify": ("special", None, None, 500, 1, 4),
        "refine": ("usual", "acme:small", None, 500, 1, 4),
        "acceptance": ("usual", None, None, 500, 1, 4),
        "implement": ("usual", None, "high", 500, 1, 2.5),
        "pr_review": ("third", "acme:best", "max", 77, 0, 4),
        "follow_ups": ("usual", None, None, 500, 0, 4),
    }


@pytest.mark.soak
def test_environment_variables_set_each_part_of_each_stage(team, add_plugin):
    add_plugin("recorder", RECORDER)
    team.configure(dispatchers__implement="third", retries__implement=9)
    names = ("DISPATCH", "MODEL", "REASONING", "TIMEOUT_S", "RETRIES", "COST_CAP_USD")
    efforts = ("minimal", "low", "medium", "high", "xhigh", "max")
    wanted = {stage: ("special", f"acme:{stage}", efforts[n], 100 + n, n, n + 0.5) for n, stage in enumerate(STAGES)}
    for stage, values in wanted.items():
        for name, value in zip(names, values, strict=True):
            team.workspace.env[f"DEILE_PIPELINE_{name}_{stage.upper()}"] = str(value)
    assert routes(team) == wanted

    general = {"DISPATCH_MODE": "usual", "DEILE_TIMEOUT": "42", "DEFAULT_MAX_RETRIES": "7", "COST_CAP_USD": "1.25"}
    team.workspace.env = {name: value for name, value in team.workspace.env.items() if not name.endswith("_REFINE")}
    team.workspace.env |= {f"DEILE_PIPELINE_{name}": value for name, value in general.items()}
    assert routes(team) == wanted | {"refine": ("usual", None, None, 42, 7, 1.25)}


@pytest.mark.soak
def test_a_change_holds_from_the_next_tick_and_broken_settings_weaken_nothing(team):
    def daemon_output():
        assert daemon.poll() is None
        return daemon.log.read_text()

    def save(text):
        (draft := file.with_suffix(".new")).write_text(text)
        draft.replace(file)

    file, release = team.workspace.deile_home / "settings.json", threading.Event()
    team.workspace.configure({"model.reasoning_effort": "low", "pipeline.dispatch_mode": "deile-worker"})
    team.configure(merge="ask", models__classify="openai:gpt-5.4-mini", reasoning__pr_review="high")
    good, first = json.loads(file.read_text()), team.site.open_issue("First", "", [NOVA])
    team.model.on("classify", before=lambda: release.wait(200), verdict="clear", type="feature")
    with team.daemon("--json") as daemon:
        eventually(team.model.briefs)
        for text, complaint in [
            (json.dumps({"pipeline.dispatch_mode": "nobody"}), "worker 'nobody'"),
            (json.dumps(good | {"pipeline.merge": "sometimes"}), "pipeline.merge"),
            (json.dumps(good)[:-20], "not valid JSON"),
            ("", "is empty"),
        ]:
            save(text)
            eventually(lambda complaint=complaint: complaint in daemon_output())
        second = team.site.open_issue("Second", "", [NOVA])
        release.set()
        eventually(lambda: "needs your approval" in daemon_output())
        assert (team.unmoved, team.issue(second).labels) == (True, {NOVA})
        assert "test_*.py" in said(team.pull(first))[0]

        save(json.dumps(good | {"pipeline.merge": "auto", "pipeline.models.classify": "openai:gpt-5.4-nano"}))
        eventually(lambda: DONE in team.issue(first).labels and len(team.model.briefs("classify")) == 2)

    used = {(request.prompt.split()[1], request.model, request.effort) for request in team.server.requests}
    assert used - {("follow_ups", "gpt-5.4", "low")} == {
        ("classify", "gpt-5.4-mini", "low"),
        ("classify", "gpt-5.4-nano", "low"),
        ("acceptance", "gpt-5.4", "low"),
        ("implement", "gpt-5.4", "low"),
        ("pr_review", "gpt-5.4", "high"),
    }


def test_fault_12_one_cap_covers_all_stages_and_retries_and_a_reset_does_not_refill_it(team):
    def implement(asked):
        if opens(asked):
            return Say("", [call("bash_execute", command="echo more >> done.txt")], usage=dime)
        return reply(dime, summary="Done.")

    number, dime = team.site.open_issue("Add it", "", [NOVA]), Usage(1000, 1000)
    priced(team)
    team.configure(issue_cost_cap_usd=0.7, default_max_retries=50)
    team.model.on("classify", step=reply(dime, verdict="clear", type="feature"))
    team.model.on("acceptance", step=reply(dime))
    team.model.on("implement", step=implement)
    team.model.on("pr_review", step=reply(dime, verdict="request_changes", findings=[{"text": "More."}]))
    assert "pipeline.issue_cost_cap_usd" in team.run()["waiting"][str(number)]
    assert ([len(team.model.briefs(stage)) for stage in STAGES], spent(team)) == ([1, 0, 1, 2, 1, 0], 0.7)

    assert team.workspace.deile("pipeline", "reset", str(number)).code == 0
    team.run()
    assert (BLOCKED in team.issue(number).labels, len(team.server.requests), team.unmoved) == (True, 7, True)

    team.configure(issue_cost_cap_usd=5, cost_caps_usd__pr_review=0.1)
    team.site.label(number, BLOCKED, remove=True)
    assert "pipeline.cost_caps_usd.pr_review" in team.run()["waiting"][str(number)]
    assert spent(team) == 0.7


@pytest.mark.soak
def test_fault_20_a_model_without_a_price_is_never_treated_as_free(team):
    number = team.site.open_issue("Add it", "", [NOVA])
    team.configure(models__implement="openai:acme", models__pr_review="openai:acme", cost_caps_usd__pr_review=0.01)
    ran = team.workspace.deile("pipeline", "run", "--until-idle")

    assert " ".join(ran.stderr.split()).count("The price of openai:acme is unknown") == 1
    assert [len(team.model.briefs(stage)) for stage in ("implement", "pr_review")] == [1, 0]
    assert "pipeline.cost_caps_usd.pr_review" in "".join(said(team.issue(number)))


@pytest.mark.parametrize(("padding", "distinct"), [(0, 1), (12_000, 2)], ids=["small", "grown"])
@pytest.mark.soak
def test_fault_16_unfinished_work_resumes_in_its_clone_and_in_its_session_until_that_is_too_large(
    team, padding, distinct
):
    def implement(asked):
        if not (step := next(steps, None)):
            return reply(summary="Done.")
        # Together the calls read several times what the session may hold, nearly all of it from the cache.
        usage = None if padding else Usage(9000, 20, cached_tokens=8900)
        return Say("word " * (padding // 4), [call("bash_execute", command=f"echo {step} >> steps.txt")], usage=usage)

    number, steps = team.site.open_issue("Add it", "", [NOVA]), iter(range(1, 6))
    team.workspace.configure({"model.preferred": "openai:acme", "agent.max_tool_iterations": 4})
    team.workspace.configure({"model.catalog": {"openai:acme": PRICE | {"output": 1, "max_output": 8000}}})
    team.configure(resume_context_fraction=0.12)
    team.model.on("implement", step=implement)
    assert team.run()["finished"] == [number]

    assert team.site.files()["steps.txt"].split() == ["1", "2", "3", "4", "5"]
    assert (len(sessions(team)), len(set(sessions(team)))) == (2, distinct)
    assert bool([request for request in team.server.requests if opens(request) and request.results]) == (distinct == 1)
    assert team.workspace.ledger("pipeline.setback") == []


@pytest.mark.soak
def test_work_that_runs_out_of_time_is_resumed_and_blocks_when_it_gets_no_further(team):
    def implement(asked):
        if opens(asked):
            return Say("", [call("bash_execute", command="echo half > half.txt")])
        return Say("Thinking", fault="hang")

    number = team.site.open_issue("Add it", "", [NOVA])
    team.configure(timeouts_s__implement=4)
    team.model.on("implement", step=implement)
    reason = team.run()["waiting"][str(number)]
    assert "ran out of time (pipeline.timeouts_s.implement). The implementer made no progress" in reason
    assert (len(sessions(team)) > 1, len(set(sessions(team)))) == (True, 1)

    team.configure(timeouts_s__implement=None)
    team.model.on("implement", summary="It was all there.")
    team.site.label(number, BLOCKED, remove=True)
    assert team.run()["finished"] == [number]
    assert team.site.files()["half.txt"] == "half\n"


@pytest.mark.soak
def test_a_stage_is_tried_as_often_as_its_retries_allow(team):
    def busy(asked):
        return Say("", [call("bash_execute", command="echo more >> steps.txt")])

    judged, built = team.site.open_issue("Judge it", "", [NOVA]), team.site.open_issue("Build it", "", [NOVA])
    team.workspace.configure({"agent.max_tool_iterations": 1})
    team.configure(default_max_retries=1, retries__implement=2)
    team.model.on("classify", "Judge it", step=busy)
    team.model.on("implement", step=busy)
    waiting = team.run()["waiting"]

    assert "No retry is left" in waiting[str(judged)]
    assert "unfinished after 3 tries" in waiting[str(built)]
    assert sum("Judge it" in brief for brief in team.model.briefs()) == 2
