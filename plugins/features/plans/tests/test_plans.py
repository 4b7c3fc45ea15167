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


class PlanProject:
    """Each step's agent runs the command that `commands` has for it."""

    def __init__(self, workspace, server):
        self.workspace, self.server, self.commands, self.started = workspace, server, {}, []
        workspace.commit({"kept.txt": "kept", "b.txt": "old"})
        server.script(self._reply)

    def _reply(self, asked):
        if not asked.prompt.startswith("Step "):
            return None
        name = asked.prompt.split()[1]
        if not opens(asked):
            return Say(f"Made {name}.")
        self.started.append(name)
        return Say("", [call("bash_execute", command=self.commands.get(name, f"echo good > {name}.txt"))])

    def plan(self, *steps):
        (file := self.workspace.home / "plan.json").write_text("\ufeff" + json.dumps({"steps": steps}))
        return self.workspace.deile("plan", "create", "--file", str(file), "Make files")

    def states(self):
        return [one["state"] for one in self.workspace.deile("plan", "show", "--json").result["steps"]]

    def files(self):
        return {path.stem: path.read_text().strip() for path in self.workspace.project.rglob("*.txt")}


@pytest.fixture
def project(workspace, server):
    return PlanProject(workspace, server)


def test_a_plan_that_is_killed_midway_resumes_and_its_failed_step_is_rolled_back(project, workspace, server):
    graph = {"steps": [step("c", "b", paths=["c.txt", "new/**"]), step("a"), step("b", "a", persona="debugger")]}
    server.script(Say(f"```json\n{json.dumps(graph)}\n```"))
    assert workspace.deile("plan", "make three files").code == 0
    project.commands = {"b": "echo half > b.txt; sleep 200", "c": "echo bad > c.txt; mkdir new; touch new/d.txt"}
    with workspace.start("run", "--yes") as running:
        eventually(lambda: project.files()["b"] == "half")
        running.kill()
    workspace.write({"mine.txt": "mine"})
    assert "interrupted" in workspace.deile("plan").stdout

    project.commands["b"] = "grep -q old b.txt && echo good > b.txt"
    ran = workspace.deile("run", "--yes")
    assert (ran.code, "The check of step c failed" in ran.stderr) == (1, True)
    assert (project.started, project.states()) == (["a", "b", "b", "c"], ["done", "done", "failed"])
    assert project.files() == {"kept": "kept", "mine": "mine", "a": "good", "b": "good"}
    assert not (workspace.project / "new").exists()
    assert [path.read_text() for path in workspace.deile_home.glob("plans/*/b.txt")] == ["half\n"]
    resumed = next(one.prompt for one in reversed(server.requests) if one.prompt.startswith("Step b"))
    assert "Made a." in resumed and '<persona name="debugger">' in resumed

    del project.commands["c"]
    assert (workspace.deile("run", "--yes").code, project.files()["c"]) == (0, "good")
    assert "The last try was rolled back" in server.requests[-1].prompt


def test_a_step_that_changes_other_paths_fails_and_undo_brings_its_work_back(project, workspace):
    project.plan(step("a"), step("b"))
    project.commands["a"] = "echo good > a.txt; rm kept.txt; mkdir sub; touch sub/a.txt"
    ran = workspace.deile("run", "--yes")

    assert (ran.code, "outside its paths: kept.txt, sub/a.txt" in ran.stderr) == (1, True)
    assert (workspace.git("status", "--short"), project.started) == ("", ["a"])
    workspace.deile("undo")
    assert (workspace.project / "a.txt").read_text() == "good\n"


def test_a_risky_step_waits_for_approval_and_a_dry_run_runs_nothing(project, workspace):
    workspace.configure({"permissions.allow": ["bash_execute"]})
    project.plan(step("a"), step("b", "a", risky=True), step("c", paths=["."]))
    assert (workspace.deile("run", "--dry-run").stdout.count("needs approval"), project.started) == (2, [])
    assert (workspace.deile("run").code, project.states()) == (1, ["done", "waiting", "pending"])
    assert workspace.deile("approve", "--json").result["waiting"] == [{"plan": 1, "step": "b"}]
    workspace.deile("approve", "1", "b", "no")
    assert "Step b was refused" in workspace.deile("run", "--yes").stderr
    workspace.deile("approve", "1", "B")

    assert (workspace.deile("run").code, project.states()) == (1, ["done", "done", "waiting"])


def test_a_check_obeys_the_permission_rules(project, workspace):
    workspace.configure({"permissions.deny": ["bash_execute(touch*)"]})
    project.plan(step("a", check="touch proof.txt"))

    assert ("denies it" in workspace.deile("run", "--yes").stderr, workspace.git("status", "--short")) == (True, "")


def test_stop_ends_a_plan_from_another_process(project, workspace):
    project.plan(step("a"))
    project.commands["a"] = "echo half > a.txt; sleep 200"
    with workspace.start("run", "--yes") as running:
        eventually(lambda: "a" in project.files())
        second, stopped = workspace.deile("run", "--yes"), workspace.deile("stop")
        assert running.wait(60) == 1

    assert ("A plan is running" in second.stderr, stopped.stdout) == (True, "Stopped plan 1.\n")
    assert (project.states(), "a" in project.files()) == (["stopped"], False)


def test_plans_that_cannot_run_are_refused(project, workspace, server):
    wrong = {
        "in a cycle: a -> b -> a": [step("a", "b"), step("b", "a")],
        "no such step": [step("a", "z")],
        "two steps have the id a": [step("a"), step("A")],
        "../x is not a relative path inside the project": [step("a", paths=["../x"])],
        "steps.0.check": [step("a", check="")],
        "no key 'depends_on'": [step("a", depends_on=["b"]), step("b")],
        "reviewer only reads": [step("a", persona="reviewer")],
    }
    for words, steps in wrong.items():
        assert (words in (ran := project.plan(*steps)).stderr, ran.code) == (True, 2), ran.stderr
    server.script(Say(f"```json\n{json.dumps({'steps': [step('a', 'a')]})}\n```", repeat=True))
    ran = workspace.deile("plan", "go in circles")

    assert (ran.code, "in a cycle" in ran.stderr, "in a cycle" in server.requests[1].prompt) == (1, True, True)
    assert workspace.deile("plan", "--json").result["plans"] == []


def test_an_ignored_file_is_restored_and_never_deleted(project, workspace):
    workspace.commit({".gitignore": "local*\n"})
    workspace.write({"local.txt": "mine", "local-other.txt": "mine too"})
    project.plan(step("a", paths=["local.txt"]))
    project.commands["a"] = "echo more >> local.txt; echo a log > local.log"
    ran = workspace.deile("run", "--yes")

    assert "The check of step a failed" in ran.stderr
    assert (project.files()["local"], project.files()["local-other"]) == ("mine", "mine too")


def test_a_checks_changes_to_other_files_are_reverted_and_brackets_in_a_path_are_literal(project, workspace):
    project.plan(step("a", paths=["app/[id]/**"], check="rm kept.txt; test -e 'app/[id]/a.txt'"))
    project.commands["a"] = "mkdir -p 'app/[id]'; echo good > 'app/[id]/a.txt'"
    unasked, reader = workspace.deile("run"), workspace.deile("--persona", "reviewer", "run", "--yes")
    assert ("was not started" in unasked.stderr, reader.code, project.started) == (True, 2, [])
    ran = workspace.deile("run", "--yes")

    assert (ran.code, "now restored: kept.txt" in ran.stderr, project.files()["kept"]) == (0, True, "kept")


def test_approve_with_only_a_number_approves_the_waiting_step(project, workspace):
    workspace.configure({"permissions.allow": ["bash_execute"]})
    project.plan(step("a", risky=True))
    too_early = workspace.deile("approve", "1")
    assert (too_early.code, project.states()) == (2, ["pending"])
    assert "Neither issue 1 nor a step of plan 1 is waiting" in too_early.stderr
    workspace.deile("run")

    assert workspace.deile("approve", "1").stdout.startswith("Approved step a of plan 1.")
    assert workspace.deile("run").code == 0


def test_run_and_stop_name_the_commands_that_they_are_confused_with(workspace):
    for arguments in (["run"], ["run", "7"], ["run", "the tests"]):
        ran = workspace.deile(*arguments)
        assert ran.code == 2 and "`deile solve`" in ran.stderr and "`deile pipeline run`" in ran.stderr

    assert "`deile pipeline stop`" in workspace.deile("stop").stdout
    assert "`deile pipeline stop`" in workspace.deile("stop", "7").stderr


def test_an_objective_may_look_like_a_command_line(project, workspace, server):
    server.script(Say(f"```json\n{json.dumps({'steps': [step('a')]})}\n```", repeat=True))
    for objective in ("add a --quiet flag", "delete the old tests"):
        assert workspace.deile("plan", *objective.split(), "--json").result["objective"] == objective
