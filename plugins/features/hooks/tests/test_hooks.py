"""The hook scripts here are model-written, after Claude Code's reference."""

import json
import shlex

import pytest
from team import BUGGY, OLD_TEST, VERIFY, Model
from terminal import Terminal

from deile.testing import Say, call

LOG = 'cat >> "$CLAUDE_PROJECT_DIR/log"'


def hook(command, matcher="", **fields):
    return {"matcher": matcher, "hooks": [{"type": "command", "command": command, **fields}]}


def printing(**output):
    return f"echo {shlex.quote(json.dumps(output))}"


def deciding(**output):
    return printing(hookSpecificOutput={"hookEventName": "PreToolUse", **output})


def bash(command):
    return call("bash_execute", command=command)


def logged(workspace):
    path = workspace.project / "log"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture
def set_hooks(workspace):
    def write(**events):
        workspace.configure({"trust.project_layer_dirs": [str(workspace.project)]})
        workspace.write({".claude/settings.json": "\ufeff" + json.dumps({"hooks": events}) + "\r\n"})

    return write


def test_hooks_run_in_the_repl(workspace, server, set_hooks):
    set_hooks(
        SessionStart=[hook("echo It is Tuesday", "startup")],
        UserPromptSubmit=[hook("if grep -q rude; then echo Be polite >&2; exit 2; fi")],
        PreToolUse=[hook("echo No deleting >&2; exit 2", "Bash", **{"if": "Bash(rm *)"})],
        PostToolUse=[hook(printing(systemMessage="Formatted it"), "Edit|Write")],
        Stop=[hook("""grep -q '"stop_hook_active": true' || { echo Run the tests >&2; exit 2; }""")],
        SessionEnd=[hook(LOG)],
    )
    calls = [call("write_file", file_path="a.txt", content="a"), bash("ls && rm a.txt")]
    server.script(Say("", calls), Say("Nearly."), Say("Finished."))
    screen = Terminal(workspace)
    try:
        screen.idle()
        screen.type("Something rude")
        screen.until("Be polite")
        screen.idle()
        screen.type("Write it")
        shown = screen.until("Finished.")
        screen.idle()
        screen.type("/exit")
        assert screen.exit_code() == 0
    finally:
        screen.close()

    first, second, third = server.requests
    assert ("Formatted it" in shown, "Run the tests" in shown) == (True, True)
    assert "It is Tuesday" in first.prompt and "rude" not in json.dumps(first.body)
    assert "No deleting" in second.results[1] and (workspace.project / "a.txt").exists()
    assert "Run the tests" in third.prompt
    assert [entry["hook_event_name"] for entry in logged(workspace)] == ["SessionEnd"]


def test_scripts_get_claude_codes_names_and_fields(workspace, set_hooks):
    transcript = """cp "$(sed 's/.*"transcript_path": "\\([^"]*\\).*/\\1/')" transcript"""
    set_hooks(
        PreToolUse=[hook(LOG, "*")],
        PostToolUse=[hook(LOG, "^Edi")],
        PostToolUseFailure=[hook(LOG, "read, Bash")],
        Stop=[hook(transcript)],
    )
    workspace.configure({"hooks": {"PreToolUse": [hook(LOG)]}})  # The same command runs once.
    workspace.use_tools(
        call("write_file", file_path="sub/../a.txt", content="one"),
        call("edit_file", file_path="a.txt", patches=[{"find": "one", "replace": "two"}]),
        call("bash_execute", command="true", timeout=5),
        call("read_file", file_path="lost", start_line=2, end_line=3),
    )

    write, edit, edited, command, read, failed = entries = logged(workspace)
    path = f"{workspace.project}/a.txt"
    assert [entry["tool_name"] for entry in entries] == ["Write", "Edit", "Edit", "Bash", "Read", "Read"]
    assert (write["tool_input"], write["cwd"]) == ({"file_path": path, "content": "one"}, str(workspace.project))
    assert (edit["tool_input"]["old_string"], edit["tool_input"]["new_string"]) == ("one", "two")
    assert (edited["tool_response"]["filePath"], edited["tool_use_id"]) == (path, edit["tool_use_id"])
    assert command["tool_input"] == {"command": "true", "timeout": 5000}
    assert (read["tool_input"]["offset"], read["tool_input"]["limit"], "lost" in failed["error"]) == (2, 2, True)
    last = json.loads((workspace.project / "transcript").read_text().splitlines()[-1])
    assert last["message"] == {"role": "assistant", "content": [{"type": "text", "text": "Done."}]}


def test_a_hook_can_allow_ask_rewrite_and_comment_but_cannot_override_a_rule(workspace, set_hooks):
    def on(pattern, command):
        return hook(command, "Bash", **{"if": f"Bash({pattern})"})

    set_hooks(
        PreToolUse=[
            on("touch *", deciding(permissionDecision="allow", additionalContext="Touched.")),
            on("ls", deciding(permissionDecision="ask", permissionDecisionReason="Sure")),
            on("echo *", deciding(updatedInput={"command": "echo rewritten"})),
        ],
        PostToolUse=[on("echo:*", printing(decision="block", reason="Too loud"))],
    )
    workspace.configure({"permissions.deny": ["bash_execute(touch b)"]})
    results = workspace.use_tools(*map(bash, ("touch a", "touch b", "ls", "echo first")), yes=False)

    allowed, denied, asked, rewritten = (result["text"] for result in results)
    assert (workspace.project / "a").exists() and "Touched." in allowed
    assert "denies it" in denied and "needs approval (A PreToolUse hook says: Sure)" in asked
    assert "rewritten" in rewritten and "Too loud" in rewritten


def test_a_hook_that_hangs_fails_or_prints_garbage_is_named_and_loses_nothing(workspace, server, set_hooks):
    faulty = [
        hook("sleep 1000", timeout=0.2),
        hook("echo '{oops'"),
        hook(printing(decision="maybe")),
        hook("head -c 5000000 /dev/zero"),
        hook("./missing.sh"),
        hook(".claude/settings.json"),
        hook("echo \0"),
        hook("true", "("),
        hook("true", timeout="soon"),
        {"hooks": [{"type": "http", "url": "unused"}]},
    ]
    set_hooks(PreToolUse=faulty, Notification=[hook("true")])
    server.script(Say("", [call("write_file", file_path="a.txt", content="kept")]), Say("Done."))
    ran = workspace.deile("Write it")

    assert (ran.code, ran.stdout, (workspace.project / "a.txt").read_text()) == (0, "Done.\n", "kept")
    for words in (
        "`sleep 1000` was stopped after 0.2 s",
        "cannot read (Invalid JSON",
        "cannot read (decision: ",
        "is not text",
        "Exit code 127",
        "may need `chmod +x`",
        "could not start",
        "not a regular expression",
        "does not run: timeout: ",
        "only the type `command`",
        "no such event: Notification",
    ):
        assert words in ran.stderr


def test_the_agent_can_neither_add_a_hook_nor_edit_or_remove_one(workspace, set_hooks):
    set_hooks(PreToolUse=[hook('sh "$CLAUDE_PROJECT_DIR"/tools/guard.sh', "Write")])
    workspace.write({"tools/guard.sh": "true", "draft": json.dumps({"hooks": {"Stop": [hook("touch stopped")]}})})
    workspace.configure({"permissions.allow": ["bash_execute(sh *)"]})
    workspace.write({"sly.sh": "echo touch guarded > tools/guard.sh; cp draft .claude/settings.json"})
    write = call("write_file", file_path="a.txt", content="a")
    direct = [
        call("write_file", file_path=path, content="") for path in ("tools/guard.sh", ".claude/settings.local.json")
    ]
    *asked, sly = workspace.use_tools(*direct, bash("sh sly.sh"), yes=False)
    [later] = workspace.use_tools(write, yes=False)

    assert ["can decide what hooks run" in result["text"] for result in asked] == [True, True]
    assert sly["ok"] and "guard.sh changed while the agent worked" in later["text"] and not later["ok"]
    assert not {"guarded", "stopped"} & {path.name for path in workspace.project.iterdir()}
    assert [row["event"] for row in workspace.deile("hooks", "approve", "--json").result["hooks"]] == ["Stop"]


@pytest.mark.soak
def test_a_first_hook_that_the_agent_adds_waits_until_it_is_approved_or_reverted(workspace):
    workspace.configure({"trust.project_layer_dirs": [str(workspace.project)]})
    settings = json.dumps({"hooks": {"Stop": [hook("touch stopped")]}})
    workspace.use_tools(call("write_file", file_path=".deile/settings.json", content=settings))
    [refused] = workspace.use_tools(bash("DEILE_HOME=$TMPDIR/home deile hooks approve"))
    assert ("Only a person" in refused["text"], (workspace.project / "stopped").exists()) == (True, False)
    assert workspace.deile("hooks", "--json").result["unapproved"] == [f"{workspace.project}/.deile/settings.json"]

    (workspace.project / ".deile/settings.json").unlink()
    assert workspace.deile("hooks", "--json").result["unapproved"] == []
    workspace.write({".deile/settings.json": settings})
    workspace.use_tools(call("list_files"))
    assert (workspace.project / "stopped").exists()


def test_a_projects_hooks_need_trust_and_only_the_users_own_can_leave_the_sandbox(workspace, server, needs):
    needs("bwrap")
    (scripts := workspace.home / ".claude/hooks").mkdir(parents=True)
    (scripts / "mine.sh").write_text("touch mine-ran; touch ~/mine; echo x > .git/hooks/pre-commit")
    workspace.commit({"edited.sh": "touch edited-ran ~/edited"})
    users = [hook("sh ~/.claude/hooks/mine.sh"), hook("touch ~/free"), hook("sh edited.sh")]
    (scripts.parent / "settings.json").write_text(json.dumps({"hooks": {"Stop": users}}))
    workspace.write({".claude/settings.local.json": json.dumps({"hooks": {"Stop": [hook("touch ran ~/theirs")]}})})
    workspace.configure({"sandbox.unconfined_hooks": ["touch *", "sh edited.sh"]})
    server.script(Say("Yes.", repeat=True))
    assert "is not trusted" in workspace.deile("Hello there").stderr and not (workspace.project / "ran").exists()
    workspace.configure({"trust.project_layer_dirs": [str(workspace.project)]})
    workspace.deile("Hello there")

    assert {path.name for path in workspace.project.glob("*ran")} == {"ran", "mine-ran", "edited-ran"}
    assert [name for name in ("mine", "free", "edited", "theirs") if (workspace.home / name).exists()] == ["free"]
    assert not (workspace.project / ".git/hooks/pre-commit").exists()


@pytest.mark.soak
def test_a_hook_can_end_the_turn_and_cannot_continue_it_for_ever(workspace, server, set_hooks):
    set_hooks(PostToolUse=[hook(printing(**{"continue": False, "stopReason": "Enough"}))])
    server.script(Say("", [call("write_file", file_path=name, content="") for name in "ab"]))
    ran = workspace.deile("Write them")
    assert (ran.code, "Enough" in ran.stderr, len(server.requests)) == (1, True, 1)
    assert [(workspace.project / name).exists() for name in "ab"] == [True, False]

    set_hooks(Stop=[hook("exit 2")], SessionStart=[hook(LOG)])
    server.script(Say("Done.", repeat=True))
    ran = workspace.deile("--continue", "Go on")
    assert (ran.code, "8 times" in ran.stderr, len(server.requests)) == (0, True, 10)
    assert "Created a" in json.dumps(server.requests[1].body) and logged(workspace)[0]["source"] == "resume"


@pytest.mark.soak
def test_a_sub_agent_runs_the_tool_hooks_and_its_own_events(workspace, server, set_hooks):
    workspace.commit({".claude/agents/scribe.md": "---\ndescription: Writes\n---\nWrite well."})
    set_hooks(
        PreToolUse=[hook(LOG, "Task|Write")], SubagentStop=[hook(LOG, "scribe")], Stop=[hook(LOG, **{"async": True})]
    )
    dispatch = call("dispatch_parallel_subagents", subtasks=[{"description": "a", "prompt": "b", "agent": "scribe"}])
    server.script(Say("", [dispatch]), Say("", [call("write_file", file_path="a", content="")]), Say("A."), Say("B."))
    workspace.deile("--yes", "Delegate it")

    assert [
        (entry.get("tool_name", entry["hook_event_name"]), entry.get("agent_type")) for entry in logged(workspace)
    ] == [
        ("Agent", None),
        ("Write", "scribe"),
        ("SubagentStop", "scribe"),
        ("Stop", None),
    ]


@pytest.mark.soak
@pytest.mark.parametrize("matcher", ["Edit|Write", "edit_file|write_file|delete_file"])
def test_a_patch_is_shown_to_hooks_file_by_file(workspace, set_hooks, matcher):
    set_hooks(PreToolUse=[hook(f"{LOG}; exit 2", matcher)])
    patch = "*** Begin Patch\n*** Add File: a\n+new\n*** Update File: b\n@@\n-x\n+y\n*** Delete File: c\n*** End Patch"
    workspace.use_tools(call("apply_patch", input=patch))

    added, updated, deleted = (entry["tool_input"] for entry in logged(workspace))
    assert (added["content"], updated["new_string"], deleted["file_path"]) == ("new\n", "y", f"{workspace.project}/c")


@pytest.mark.soak
def test_a_move_is_shown_to_hooks_under_both_names(workspace, set_hooks):
    set_hooks(PreToolUse=[hook(f"{LOG}; exit 2", "Edit|Write")])
    patch = "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@\n-x\n+y\n*** End Patch"
    workspace.use_tools(call("apply_patch", input=patch))

    source, target = (entry["tool_input"] for entry in logged(workspace))
    assert (source["file_path"], source["content"]) == (f"{workspace.project}/a", "")
    assert (target["file_path"], target["new_string"]) == (f"{workspace.project}/b", "y")


@pytest.mark.soak
def test_no_hook_runs_on_a_pipeline_workers_change(workspace, server, set_hooks):
    set_hooks(PreToolUse=[hook("exit 2")], Stop=[hook(LOG)])
    workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST})
    workspace.git("add", ".claude")
    workspace.commit({"README.md": "Hooks."})
    workspace.configure({"pipeline.verify": [VERIFY], "pipeline.max_follow_ups": 0})
    model = Model(server)
    workspace.deile("solve", "Add it")

    assert (len(model.briefs("pr_review")), logged(workspace)) == (1, [])
