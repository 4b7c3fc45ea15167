import threading
from dataclasses import replace

import pytest
from team import PRICES, eventually, opens

from deile.api import Usage
from deile.testing import Fail, Say, call

LINES = "".join(f"{number}\n" for number in range(20))


@pytest.fixture
def dispatch(workspace, server):
    """Each subtask is named by a keyword, and is a command, a call, or a step for the model to play."""

    def run(*options, personas=(), start=False, **children):
        def child(asked):
            if (step := children.get(asked.prompt.split()[0])) is None:
                return None
            if isinstance(step, Say | Fail):
                return step
            asked_for = call("bash_execute", command=step) if isinstance(step, str) else step
            return Say("", [asked_for]) if opens(asked) else Say(f"It said: {asked.results[-1]}")

        subtasks = [
            {"description": name, "prompt": name, "persona": dict(personas).get(name, "developer")} for name in children
        ]
        server.script(
            Say("", [call("dispatch_parallel_subagents", subtasks=subtasks)], when="Split", usage=Usage(0, 0)), child
        )
        server.script(Say("Done.", when="Split"))
        return (workspace.start if start else workspace.deile)("--json", *options, "Split the secret errand")

    return run


def reports(ran):
    [text] = [event["text"] for event in ran.events if event["type"] == "tool_finished"]
    return text.split("## ")[1:]


def test_changes_are_merged_back_conflicts_are_reported_and_one_failure_does_not_stop_the_rest(
    workspace, server, dispatch
):
    workspace.commit({"lines.txt": LINES, "gone.txt": "x", ".gitignore": "*.log\n", "tracked.log": "kept"})
    workspace.write({"draft.txt": "mine"})
    workspace.configure({"subagent.max_parallel": 1})
    ran = dispatch(
        "--yes",
        top="sed -i 1s/.*/top/ lines.txt; cat draft.txt tracked.log > copy.txt; git log --format=%s; rm gone.txt",
        bottom="sed -i '$s/.*/bottom/' lines.txt; printf '\\0\\377' > é.bin",
        clash="sed -i 1s/.*/clash/ lines.txt; touch extra.txt",
        broken=Fail(400, "No such thing"),
        settings="mkdir .deile; python3 -c \"open('.deile/settings.json', 'w')\"",
    )

    top, bottom, clash, broken, settings = reports(ran)
    assert ("A change" in top, "in the project: lines.txt, é.bin" in bottom) == (True, True), top
    assert "NOT APPLIED, because the changes conflict in lines.txt" in clash and "broken: failed" in broken
    assert "NOT APPLIED, because writing .deile/settings.json needs approval" in settings
    assert (workspace.project / "lines.txt").read_text().split()[::19] == ["top", "bottom"]
    assert [(workspace.project / name).read_bytes() for name in ("copy.txt", "é.bin")] == [b"minekept", b"\0\xff"]
    assert workspace.git("status", "--short").split()[1::2][:4] == ["gone.txt", "lines.txt", "copy.txt", "draft.txt"]
    assert any("+clash" in path.read_text() for path in workspace.project.glob(".deile/patches/*.patch"))
    assert not any("secret errand" in str(one.body) for one in server.requests if "Split" not in one.prompt)
    workspace.deile("undo")
    assert workspace.git("status", "--short") == "?? draft.txt"


def test_subagents_have_the_parents_permissions_and_a_reader_needs_no_copy(workspace, dispatch):
    workspace.write({"private/a.txt": "private"})
    workspace.configure({"permissions.deny": [f"read_file({workspace.project}/private/**)"]})
    ran = dispatch(
        personas={"reader": "reviewer"},
        denied=call("read_file", file_path="private/a.txt"),
        unasked="touch made.txt",
        escaping=call("write_file", file_path=f"{workspace.project}/made.txt", content="x"),
        reader=call("write_file", file_path="made.txt", content="x"),
        allowed=call("write_file", file_path="fine.txt", content="x"),
    )

    words = ["denies it", "needs approval", "your copy of the project", "only reads", "in the project: fine.txt"]
    assert [one in report for one, report in zip(words, reports(ran), strict=True)] == [True] * 5, reports(ran)
    assert sorted(path.name for path in workspace.project.iterdir()) == ["fine.txt", "private"]


def test_no_more_than_the_limit_run_at_once(workspace, dispatch):
    workspace.configure({"subagent.max_parallel": 2})
    pair = threading.Barrier(2)
    ran = dispatch(
        personas=dict.fromkeys("abcd", "analyst"), **dict.fromkeys("abcd", Say("Fine.", before=lambda: pair.wait(60)))
    )

    running, most = set(), 0
    for event in (event for event in ran.events if event["type"] == "subtask"):
        (running.add if event["state"] == "running" else running.discard)(event["number"])
        most = max(most, len(running))
    assert (most, ["Fine." in report for report in reports(ran)]) == (2, [True] * 4)


def test_their_costs_are_the_parents_and_stop_at_its_cap(workspace, server, dispatch):
    workspace.configure({"budget.session_usd": 0.5, "loop_guard.disabled": True, "model.catalog": PRICES})
    spending = Say("", [call("list_files")], usage=Usage(1000, 4000))
    ran = dispatch(personas=dict.fromkeys("ab", "analyst"), a=spending, b=spending)

    spent = sum(charge["micros"] for charge in workspace.ledger("charge"))
    assert ["Stopped at the cap" in report for report in reports(ran)] == [True, True]
    assert 450_000 < spent <= 500_000 and ran.result["cost_usd"] == spent / 1e6


def test_work_that_is_interrupted_is_kept_as_a_patch(workspace, dispatch):
    slow = {name: f"echo {name} > {name}.txt; sleep 200" for name in "ab"}
    with dispatch("--yes", start=True, **slow) as running:
        eventually(lambda: len(list(workspace.home.parent.glob("tmp/*/?/?.txt"))) == 2)
        running.terminate()
        running.communicate(timeout=60)

    for patch in workspace.project.glob(".deile/patches/*.patch"):
        assert workspace.deile("apply", str(patch)).code == 0
    assert sorted(path.name for path in workspace.project.glob("*.txt")) == ["a.txt", "b.txt"]


def test_no_work_is_lost_in_ignored_files_or_inner_repositories_and_files_keep_their_form(workspace, dispatch):
    workspace.commit({".gitignore": "dist/\n", ".gitattributes": "* text=auto\n", "own.cfg": "a\r\nb\r\n"})
    workspace.git("update-index", "--add", "--cacheinfo", f"160000,{workspace.git('rev-parse', 'HEAD')},lib")
    workspace.commit({"more.txt": "x"})
    workspace.git("init", "--quiet", "scratch")
    workspace.write({"scratch/x": "x", "lib/old.txt": "old"})
    (workspace.project / "own.cfg").chmod(0o600)
    ran = dispatch(
        "--yes",
        ignored="mkdir dist; echo report > dist/report.md",
        inner="git init -q pkg; cat scratch/x > pkg/a; cp lib/old.txt lib/new.txt",
        form="sed -i s/a/c/ own.cfg",
    )

    assert "NOT APPLIED" in reports(ran)[0], reports(ran)
    assert [path.read_text() for path in workspace.project.glob(".deile/patches/*/dist/report.md")] == ["report\n"]
    kept = [(workspace.project / name).read_bytes() for name in ("pkg/a", "lib/new.txt", "own.cfg")]
    assert (kept, (workspace.project / "own.cfg").stat().st_mode & 0o777) == ([b"x", b"old", b"c\r\nb\r\n"], 0o600)


def test_a_skill_cannot_bypass_a_rule_or_the_users_own_call(workspace, server, dispatch):
    hidden = "---\ndisable-model-invocation: true\n---\nOnly mine."
    workspace.write(
        {".deile/skills/x/SKILL.md": "X.", ".deile/skills/x/private.txt": "p", ".deile/skills/y.md": hidden}
    )
    workspace.configure({"permissions.deny": ["read_file(**/private.txt)"]})
    ran = dispatch(**{"file": call("invoke_skill", name="x", file="private.txt"), "/y": Say("Fine.")})

    assert ("needs approval" in reports(ran)[0], any("Only mine" in one.prompt for one in server.requests)) == (
        True,
        False,
    )


def test_an_agent_file_gives_a_sub_agent_its_prompt_tools_and_model(workspace, server):
    front = (
        'name: Scout\ndescription: Finds things. Example:\nuser: "Where: is it" then\ntools: Read, Grep\nmodel: mini'
    )
    workspace.commit({".claude/agents/team/a.md": f"---\n{front}\n---\nLook closely.", "a.txt": "Found."})
    calls = [call("read_file", file_path="a.txt"), call("bash_execute", command="ls")]
    subtask = {"description": "Look", "prompt": "Where is it?", "agent": "scout"}
    dispatches = [call("dispatch_parallel_subagents", subtasks=[one]) for one in (subtask, subtask | {"agent": "x"})]
    server.script(Say("", dispatches), Say("", calls), Say("There."), Say("Done."))
    workspace.deile("Ask the scout")

    parent, child, after_calls, last = server.requests
    assert "Scout: Finds things." in parent.prompt and "Look closely." in child.prompt
    assert "copy of the project" not in child.prompt
    assert ("mini" in child.model, "mini" in parent.model) == (True, False)
    assert "Found." in after_calls.results[0] and "not among the tools of the agent Scout" in after_calls.results[1]
    assert "There." in last.results[0] and "The agents are: scout." in last.results[1]


def test_an_agents_tool_list_covers_what_a_patch_does(workspace, server):
    definition = "---\nname: editor\ndescription: Edits.\ndisallowedTools: Write\n---\nEdit."
    workspace.commit({".claude/agents/editor.md": definition, "a.txt": "old\n"})
    sections = ("*** Add File: b.txt\n+new", "*** Update File: a.txt\n@@\n-old\n+new")
    patches = [call("apply_patch", input=f"*** Begin Patch\n{section}\n*** End Patch") for section in sections]
    subtask = {"description": "Edit", "prompt": "Edit it.", "agent": "editor"}
    server.script(Say("", [call("dispatch_parallel_subagents", subtasks=[subtask])]))
    server.script(Say("", [call("read_file", file_path="a.txt"), *patches]), Say("Edited."), Say("Done."))
    workspace.deile("--yes", "Ask the editor")

    _, added, updated = server.requests[2].results
    assert "write_file is not among" in added and "not among" not in updated
    assert not (workspace.project / "b.txt").exists()


def test_an_agent_that_may_only_edit_cannot_rename_a_file_or_hide_a_header(workspace, server):
    definition = "---\nname: editor\ndescription: Edits.\ntools: Read, Edit\n---\nEdit."
    workspace.commit({".claude/agents/editor.md": definition, "a.txt": "old\n"})
    move, add, quote = (
        call("apply_patch", patch=f"*** Begin Patch\n{section}\n*** End Patch")
        for section in (
            "*** Update File: a.txt\n*** Move to: b.txt",
            "*** Add File: c.txt\n+new",
            "*** Update File: a.txt\n@@\n-old\n+*** Delete File: a.txt",
        )
    )
    escaped = replace(add, arguments=add.arguments.replace("Add", "\\u0041dd"))
    subtask = {"description": "Edit", "prompt": "Edit it.", "agent": "editor"}
    server.script(Say("", [call("dispatch_parallel_subagents", subtasks=[subtask])]))
    server.script(Say("", [move, escaped, quote]), Say("Edited."), Say("Done."))
    workspace.deile("--yes", "Ask the editor")

    moved, added, _ = server.requests[2].results
    assert "write_file is not among" in moved and "write_file is not among" in added
    assert {file.name: file.read_text() for file in workspace.project.glob("*.txt")} == {
        "a.txt": "*** Delete File: a.txt\n"
    }
