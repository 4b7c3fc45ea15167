import json

import pytest
from team import eventually, opens

from deile.testing import Say, call


def step(name, *after, **more):
    return {
        "id": name,
        "task": f"Make {name}",
        "paths": [f"{name}.txt"],
        "check": f"grep -q good {name}.txt",
        "after": after,
        **more,
    }


class Site:
    """Each step's agent runs the command that `commands` has for it."""

    def __init__(self, workspace, server):
        self.workspace, self.server, self.commands, self.begun = workspace, server, {}, []
        workspace.commit({"kept.txt": "kept", "b.txt": "old"})
        server.script(self._reply)

    def _reply(self, asked):
        if not asked.prompt.startswith("Step "):
            return None
        name = asked.prompt.split()[1]
        if not opens(asked):
            return Say(f"Made {name}.")
        self.begun.append(name)
        return Say("", [call("bash_execute", command=self.commands.get(name, f"echo good > {name}.txt"))])

    def plan(self, *steps):
        (file := self.workspace.home / "plan.json").write_text("\ufeff" + json.dumps({"steps": steps}))
        return self.workspace.deile("plan", "create", "--file", str(file), "Make files")

    def states(self):
        return [one["state"] for one in self.workspace.deile("plan", "show", "--json").result["steps"]]

    def files(self):
        return {path.stem: path.read_text().strip() for path in self.workspace.project.rglob("*.txt")}


@pytest.fixture
def site(workspace, server):
    return Site(workspace, server)


def test_a_plan_that_is_killed_midway_resumes_and_its_failed_step_is_rolled_back(site, workspace, server):
    graph = {"steps": [step("c", "b", paths=["c.txt", "new/**"]), step("a"), step("b", "a", persona="debugger")]}
    server.script(Say(f"```json\n{json.dumps(graph)}\n```"))
    assert workspace.deile("plan", "make three files").code == 0
    site.commands = {"b": "echo half > b.txt; sleep 200", "c": "echo bad > c.txt; mkdir new; touch new/d.txt"}
    with workspace.start("run", "--yes") as running:
        eventually(lambda: site.files()["b"] == "half")
        running.kill()
    workspace.write({"mine.txt": "mine"})
    assert "interrupted" in workspace.deile("plan").stdout

    site.commands["b"] = "grep -q old b.txt && echo good > b.txt"
    ran = workspace.deile("run", "--yes")
    assert (ran.code, "The check of step c failed" in ran.stderr) == (1, True)
    assert (site.begun, site.states()) == (["a", "b", "b", "c"], ["done", "done", "failed"])
    assert site.files() == {"kept": "kept", "mine": "mine", "a": "good", "b": "good"}
    assert not (workspace.project / "new").exists()
    assert [path.read_text() for path in workspace.deile_home.glob("plans/*/b.txt")] == ["half\n"]
    resumed = next(one.prompt for one in reversed(server.requests) if one.prompt.startswith("Step b"))
    assert "Made a." in resumed and '<persona name="debugger">' in resumed

    del site.commands["c"]
    assert (workspace.deile("run", "--yes").code, site.files()["c"]) == (0, "good")
    assert "The last try was rolled back" in server.requests[-1].prompt


def test_a_step_that_strays_fails_and_undo_brings_its_work_back(site, workspace):
    site.plan(step("a"), step("b"))
    site.commands["a"] = "echo good > a.txt; rm kept.txt; mkdir sub; touch sub/a.txt"
    ran = workspace.deile("run", "--yes")

    assert (ran.code, "not its own: kept.txt, sub/a.txt" in ran.stderr) == (1, True)
    assert (workspace.git("status", "--short"), site.begun) == ("", ["a"])
    workspace.deile("undo")
    assert (workspace.project / "a.txt").read_text() == "good\n"


def test_a_risky_step_waits_for_its_yes_and_a_dry_run_runs_nothing(site, workspace):
    workspace.configure({"permissions.allow": ["bash_execute"]})
    site.plan(step("a"), step("b", "a", risky=True), step("c", paths=["."]))
    assert (workspace.deile("run", "--dry-run").stdout.count("needs approval"), site.begun) == (2, [])
    assert (workspace.deile("run").code, site.states()) == (1, ["done", "waiting", "pending"])
    assert workspace.deile("approve", "--json").result["waiting"] == [{"plan": 1, "step": "b"}]
    workspace.deile("approve", "1", "b", "no")
    assert "Step b was refused" in workspace.deile("run", "--yes").stderr
    workspace.deile("approve", "1", "B")

    assert (workspace.deile("run").code, site.states()) == (1, ["done", "done", "waiting"])


def test_a_check_is_a_command_like_any_other(site, workspace):
    workspace.configure({"permissions.deny": ["bash_execute(touch*)"]})
    site.plan(step("a", check="touch proof.txt"))

    assert ("denies it" in workspace.deile("run", "--yes").stderr, workspace.git("status", "--short")) == (True, "")


def test_stop_halts_it_from_another_process(site, workspace):
    site.plan(step("a"))
    site.commands["a"] = "echo half > a.txt; sleep 200"
    with workspace.start("run", "--yes") as running:
        eventually(lambda: "a" in site.files())
        second, stopped = workspace.deile("run", "--yes"), workspace.deile("stop")
        assert running.wait(60) == 1

    assert ("A plan is running" in second.stderr, stopped.stdout) == (True, "Stopped plan 1.\n")
    assert (site.states(), "a" in site.files()) == (["stopped"], False)


def test_plans_that_cannot_run_are_refused(site, workspace, server):
    wrong = {
        "in a cycle: a -> b -> a": [step("a", "b"), step("b", "a")],
        "no such step": [step("a", "z")],
        "two steps have the id a": [step("a"), step("A")],
        "../x does not start at": [step("a", paths=["../x"])],
        "steps.0.check": [step("a", check="")],
        "no key 'depends_on'": [step("a", depends_on=["b"]), step("b")],
        "reviewer only reads": [step("a", persona="reviewer")],
    }
    for words, steps in wrong.items():
        assert (words in (ran := site.plan(*steps)).stderr, ran.code) == (True, 2), ran.stderr
    server.script(Say(f"```json\n{json.dumps({'steps': [step('a', 'a')]})}\n```", repeat=True))
    ran = workspace.deile("plan", "go in circles")

    assert (ran.code, "in a cycle" in ran.stderr, "in a cycle" in server.requests[1].prompt) == (1, True, True)
    assert workspace.deile("plan", "--json").result["plans"] == []


def test_an_ignored_file_is_put_back_and_never_deleted(site, workspace):
    workspace.commit({".gitignore": "local*\n"})
    workspace.write({"local.txt": "mine", "local-other.txt": "mine too"})
    site.plan(step("a", paths=["local.txt"]))
    site.commands["a"] = "echo more >> local.txt; echo a log > local.log"
    ran = workspace.deile("run", "--yes")

    assert "The check of step a failed" in ran.stderr
    assert (site.files()["local"], site.files()["local-other"]) == ("mine", "mine too")


def test_a_check_changes_nothing_else_and_a_path_with_brackets_is_its_own(site, workspace):
    site.plan(step("a", paths=["app/[id]/**"], check="rm kept.txt; test -e 'app/[id]/a.txt'"))
    site.commands["a"] = "mkdir -p 'app/[id]'; echo good > 'app/[id]/a.txt'"
    unasked, reader = workspace.deile("run"), workspace.deile("--persona", "reviewer", "run", "--yes")
    assert ("was not begun" in unasked.stderr, reader.code, site.begun) == (True, 2, [])
    ran = workspace.deile("run", "--yes")

    assert (ran.code, "now put back: kept.txt" in ran.stderr, site.files()["kept"]) == (0, True, "kept")


def test_an_objective_may_look_like_a_command_line(site, workspace, server):
    server.script(Say(f"```json\n{json.dumps({'steps': [step('a')]})}\n```", repeat=True))
    for objective in ("add a --quiet flag", "delete the old tests"):
        assert workspace.deile("plan", *objective.split(), "--json").result["objective"] == objective
