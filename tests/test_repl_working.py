"""Working in the REPL: command output, steering, modes, attachments and review. The scripts are model-written."""

import io
import json
import threading

import pytest
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from deile.testing import Fail, Say, call

pytestmark = pytest.mark.slow

ESC, CTRL_B, CTRL_C, CTRL_O, TAB, SHIFT_TAB, DOWN = "\x1b", "\x02", "\x03", "\x0f", "\t", "\x1b[Z", "\x1b[B"
TOKEN = "ghp_" + "a1B2" * 9
WAIT_FOR = "while [ ! -e {} ]; do sleep 0.05; done"


def bash(command):
    return call("bash_execute", command=command)


def write(name):
    return call("write_file", file_path=name, content="new\n")


def send(screen, line, expected):
    screen.type(line)
    screen.until(expected)
    return screen.idle()


def refused(screen, line, advice):
    """Send a line that comes back to the editor, and clear it."""
    screen.type(line)
    screen.wait(lambda shown: advice in shown and shown.split("\n")[-2] == f"> {line}" and "Esc stops" not in shown)
    screen.press(CTRL_C)
    screen.idle()


def await_status(screen, text):
    screen.wait(lambda shown: text in shown.split("\n")[-1])


def pdf(pages, *, password=None, words="Page"):
    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = PdfWriter()
    font = dictionary(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for number in range(1, pages + 1):
        page = writer.add_blank_page(200, 200)
        if words:
            page[NameObject("/Resources")] = dictionary(Font=dictionary(F1=font))
            content = DecodedStreamObject()
            content.set_data(f"BT /F1 12 Tf 10 100 Td ({words} {number}.) Tj ET".encode())
            page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    data = io.BytesIO()
    writer.write(data)
    return data.getvalue()


def test_a_command_shows_its_tail_takes_steering_and_continues_in_the_background(workspace, server, terminal):
    script = f"seq -f 'row %g' 40; printf '\\033[2J{TOKEN[:20]}'; {WAIT_FOR.format('go')}; echo {TOKEN[20:]}; exit 3"
    serve = "printf 'padded%74s\\n' '[50%]'; echo listening; sleep 600"
    workspace.commit({"check.sh": script, "serve.sh": serve, "notes.txt": "Use tabs."})
    server.script(Say("", [bash("sh check.sh --fast")]), Say("", [bash("sh serve.sh")]), Say("It is up."))
    server.script(Say("", [call("bash_job", job=1)]), Say("It is down."))
    (screen := terminal()).idle()
    screen.type("Check it")
    assert screen.until("why not:").count("check.sh --fast") == 1
    screen.press(f"{TAB}Be brief\r")
    screen.until("queued: Be brief")
    screen.type("y")
    live = screen.until("row 40")
    assert ("row 35" in live, "exit 3" in live, b"ghp_" in screen.raw) == (False, False, False)
    screen.type("See @notes.txt")
    screen.until("attached notes.txt")
    workspace.write({"go": ""})
    ended = screen.until("why not:")
    assert "36 earlier lines, Ctrl-O shows all\n  │ row 37" in ended
    assert "│ [redacted by DEILE]\n  Exit code 3\n\n> Be brief\n\n> See @notes.txt" in ended
    sent = [message["content"] for message in server.requests[1].body["messages"][-2:]]
    assert (sent[0], "Use tabs." in sent[1]) == ("Be brief", True)
    screen.press(CTRL_O)
    assert "\nrow 1\nrow 2\n" in screen.until("Output of sh check.sh --fast") + screen.until("\nrow 40")

    screen.type("y")
    assert " [50%]\n" in screen.until("│ listening")
    screen.press(CTRL_B)
    screen.until("It is up.")
    await_status(screen, "1 job")
    assert "moved the command to the background" in server.requests[2].results[-1]
    send(screen, "/jobs", "running for")
    assert "\nlistening\n" in send(screen, "/jobs 1", "Job 1: running")
    send(screen, "/jobs stop 1", "Job 1: stopped.")
    send(screen, "And now?", "It is down.")
    assert server.requests[4].results[-1].startswith("Job 1 was stopped by the user")
    shown = send(screen, "/cost", "Forecast")
    assert "> /cost\nThis session: $0.0" in shown and " for 5 calls" in shown
    assert b"ghp_" not in screen.raw and b"\x1b[2J" not in screen.raw


def test_modes_a_plan_that_waits_for_a_person_and_a_rule_for_this_project(workspace, server, terminal, tmp_path):
    workspace.commit({"check.sh": "echo checked $1"})
    server.script(Say("", [write("a.txt"), bash("sh check.sh")]), Say("Plan one."), Say("Plan two."))
    server.script(Say("", [write("a.txt"), bash("sh check.sh -1"), bash("sh check.sh two")]), Say("Carried out."))
    (screen := terminal()).idle()
    screen.press(SHIFT_TAB)
    await_status(screen, "plan mode")
    screen.type("Add a file")
    screen.until("what to change:")
    assert all("plan mode only reads" in result for result in server.requests[1].results)
    screen.type("Make it shorter")
    screen.until("what to change:")
    assert "Plan mode is on" in server.requests[0].prompt and server.requests[2].prompt == "Make it shorter"
    screen.type("a")
    screen.until("edits need approval")
    screen.until("why not:")
    assert not (workspace.project / "a.txt").exists() and "Plan mode is over" in server.requests[3].prompt
    screen.type("y")
    assert "allow `sh check.sh` with any arguments" in screen.until("why not:")
    shown = send(screen, "a", "Carried out.")
    assert "│ checked two" in shown and "~/.deile/projects/project-" in shown
    screen.press(SHIFT_TAB)
    await_status(screen, "accept edits")

    def verdict(command, cwd=None):
        return workspace.deile("permissions", "check", "--json", "bash_execute", command, cwd=cwd).result["verdict"]

    assert workspace.git("status", "--short", "--ignored") == "?? a.txt"
    assert [verdict("sh check.sh"), verdict("sh check.shx"), verdict("sh check.sh", tmp_path)] == [
        "allow",
        "ask",
        "ask",
    ]


def test_mentions_attach_lines_directories_and_pdfs_and_the_conversation_is_drawn_again(workspace, server, terminal):
    lines = "\ufeff" + "".join(f"line {number}\r\n" for number in range(1, 31))
    workspace.commit({"src/a.txt": lines, "src/deep/b.txt": "", ".gitignore": "*.log"})
    workspace.write({"src/c.log": "", "big.pdf": pdf(500), "locked.pdf": pdf(1, password="secret")})
    server.script(Say("Looking.", [bash("cat src/a.txt")]), Say("Read **all** of it."))
    (screen := terminal()).idle()
    refused(screen, "Sum up @big.pdf", "500 pages")
    refused(screen, "Sum up @locked.pdf", "is encrypted")
    refused(screen, "See @src/a.txt:40", "no line 40")
    typed = "See @src/ @src/a.txt:10-11, @big.pdf:499-500 and @src/nope.py"
    assert "No file matches @src/nope.py" in send(screen, typed, "Read all of it.")
    screen.type("exit")
    screen.exit_code()

    prompt = server.requests[0].prompt
    assert '<directory path="src/">\na.txt\ndeep/b.txt\n</directory>' in prompt
    assert '<file path="src/a.txt" lines="10-11">\nline 10\nline 11\n</file>' in prompt
    assert "[page 499 of 500]\nPage 499.\n\n[page 500 of 500]\nPage 500." in prompt and "Page 1." not in prompt

    again = terminal("--resume")
    again.until("Session (1 to 1)")
    again.type(DOWN)
    shown = again.until("Read all of it.")
    assert f"> {typed}\n\nLooking.\n\n• bash_execute cat src/a.txt\n" in shown
    assert "│ line 30" in shown and "<file" not in shown


def test_init_drafts_a_file_review_has_evidence_and_undo_names_a_commit(workspace, server, terminal):
    workspace.env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    test = "from calc import double\n\ndef test_two():\n    assert double(2) == 4\n"
    workspace.commit({"calc.py": "def double(n):\n    return n + n\n", "test_calc.py": test, "private.txt": "old"})
    workspace.configure({"permissions.deny": ["read_file(private.txt)"]})
    commit = bash("git add a.txt && git -c user.name=A -c user.email=a@example.invalid commit -qm 'Add a'")
    server.script(Say("", [write("b.txt")]), Say("Line 2 triples."), Say("", [write("a.txt"), commit]), Say("Fixed."))
    (screen := terminal("--yes")).idle()
    send(screen, "/review", "Nothing differs")
    send(screen, "/init", "Wrote AGENTS.md")
    send(screen, "/init", "exists already")
    assert "-m pytest" in (workspace.project / "AGENTS.md").read_text()
    workspace.write({"calc.py": "def double(n):\n    return n * 3\n", "private.txt": "not for the model"})
    workspace.write({"app/.env.production": "DB_PASSWORD=not for the model"})
    assert "Line 2 triples." in send(screen, "/review the maths", "Reviewed by")
    send(screen, "Fix that", "Fixed.")
    shown = send(screen, "/undo", "to reverse this")

    brief, refusal, follow_up, _ = server.requests
    assert "+    return n * 3" in brief.prompt and "test_two" in brief.prompt and "the maths" in brief.prompt
    assert "not for the model" not in brief.prompt and "only reads" in refusal.results[0]
    assert "Line 2 triples." in follow_up.prompt and "n * 3" not in str(follow_up.body)
    assert f"this commit stays:\n  {workspace.git('log', '-1', '--format=%h')} Add a" in shown


@pytest.mark.soak
def test_what_the_model_never_got_returns_to_the_editor(workspace, server, terminal):
    workspace.write({"blob.bin": b"\0"})
    gate = threading.Event()
    server.script(Fail(401, before=lambda: gate.wait(100)), Say("", [bash("touch a")]), Say("Fine."))
    (screen := terminal()).idle()
    screen.type("Begin")
    screen.wait(lambda _: server.requests)
    screen.type("See @blob.bin")
    screen.wait(lambda shown: "neither UTF-8" in shown and shown.split("\n")[-2] == "> See @blob.bin")
    screen.type("\x15Too late")
    screen.until("queued: Too late")
    gate.set()
    screen.wait(lambda shown: shown.split("\n")[-2] == "> Too late" and "Esc stops" not in shown)
    screen.type("")
    screen.until("why not:")
    screen.press("half a thought")
    screen.until("half a thought")
    screen.press(ESC)
    screen.wait(lambda shown: shown.split("\n")[-2] == "> half a thought" and "Esc stops" not in shown)
    send(screen, "", "Fine.")

    assert str(server.requests[-1].body).count("Too late") == 1
    assert not (workspace.project / "a").exists()


def test_a_hook_can_refuse_steering_and_the_model_gets_the_output_of_a_stopped_command(workspace, server, terminal):
    check = {"type": "command", "command": "! grep -q rude || exit 2"}
    workspace.configure({"hooks": {"UserPromptSubmit": [{"hooks": [check]}]}})
    workspace.write({"token.txt": TOKEN})
    hanging = bash("echo halfway $((6 * 7)); cat token.txt; sleep 600")
    server.script(Say("", [bash(WAIT_FOR.format("go"))]), Say("", [hanging]), Say("I see."))
    (screen := terminal("--yes")).idle()
    screen.type("Begin")
    screen.until("bash_execute")
    screen.type("Something rude")
    screen.until("queued: Something rude")
    workspace.write({"go": ""})
    screen.wait(lambda shown: "halfway 42" in shown and "> Something rude" in shown)
    screen.press(ESC)
    screen.wait(lambda shown: "Esc stops" not in shown)
    send(screen, "\x15Why did it hang?", "I see.")

    last = server.requests[-1]
    assert "interrupted" in last.results[-1] and "halfway 42" in last.results[-1]
    assert TOKEN not in str(last.body) and "rude" not in str(last.body)


@pytest.mark.soak
def test_yes_approves_no_plan_and_a_sub_agent_keeps_to_the_mode(workspace, server, terminal):
    workspace.commit({"a.py": ""})
    workspace.configure({"permissions.mode": "plan"})
    subtasks = [{"description": name, "prompt": f"Write {name}"} for name in ("ants", "bees")]
    dispatch = call("dispatch_parallel_subagents", subtasks=subtasks)
    for name in ("ants", "bees"):
        server.script(Say("", [write(name)], when=f"Write {name}"), Say("Written.", when=f"Write {name}"))
    server.script(Say("", [dispatch]), Say("A plan."), Say("", [dispatch]), Say("Merged."))
    (screen := terminal("--yes")).idle()
    screen.type("Split it")
    screen.until("what to change:")
    screen.type("")
    await_status(screen, "plan mode · openai")
    assert (len(server.requests), workspace.git("status", "--short")) == (2, "")
    send(screen, "/mode ask", "before each edit")
    send(screen, "Go", "Merged.")

    assert workspace.git("status", "--short") == "?? ants\n?? bees"


@pytest.mark.soak
def test_always_covers_arguments_only_where_they_cannot_change_what_a_command_is(workspace, server, terminal):
    reaches = {
        "npm run lint -- --fix": "`npm run lint` with",
        "uv run python -m pytest -q": "`uv run python -m pytest` with",
        "python manage.py test shop": "`python manage.py test` with",
        "./scripts/test.sh --fast": "`./scripts/test.sh` with",
        "./scripts/db.sh status": "`./scripts/db.sh status` with",
        "make test": "exactly",
        **dict.fromkeys(["rm x", "git push", "python3 -c 1", "npx left-pad", "sudo pytest", "A=1 pytest"], "exactly"),
    }
    workspace.configure({"loop_guard.disabled": True})
    server.script(Say("", [*map(bash, reaches), bash("pytest -q")]), Say("Finished."))
    screen = terminal("Try them")
    for command, reach in reaches.items():
        assert reach in screen.until("why not:").split("\n")[-2], command
        screen.type("n")
    screen.until("why not:")
    screen.type("a")
    screen.exit_code()

    rules = workspace.deile("permissions", "--json").result["rules"]
    assert [rule["rule"] for rule in rules] == ["bash_execute(pytest)", "bash_execute(pytest *)"]
    assert workspace.deile("permissions", "remove", "bash_execute(pytest *)").code == 0
    [saved] = workspace.deile_home.glob("projects/*")
    assert json.loads(saved.read_text()) == {"permissions": {"allow": ["bash_execute(pytest)"]}}


@pytest.mark.soak
def test_odd_pdfs_and_ranges_get_a_clear_message(workspace, server, terminal):
    key = "-----BEGIN PRIVATE KEY-----\n" + ("QUJD" * 16 + "\n") * 3 + "-----END PRIVATE KEY-----\nafter\n"
    files = {"scan.pdf": pdf(2, words=""), "cut.pdf": pdf(2)[:200], "open.pdf": pdf(1, password=""), "a b.txt": key}
    workspace.write(files)
    server.script(Say("Fine."))
    (screen := terminal()).idle()
    refused(screen, "See @scan.pdf", "no text to attach")
    refused(screen, "See @cut.pdf", "is damaged")
    refused(screen, "See @open.pdf:2", "no page 2")
    refused(screen, "See @open.pdf:3-1", "not a range")
    send(screen, 'See @open.pdf and @"a b.txt":3-6', "Fine.")

    prompt = server.requests[0].prompt
    assert ("Page 1." in prompt, "after" in prompt, "QUJD" in prompt) == (True, True, False)


def test_a_projects_command_or_skill_with_the_name_of_one_of_ours_can_still_be_called(workspace, server, terminal):
    workspace.write({".claude/commands/cost.md": "Count $1.", ".claude/skills/init/SKILL.md": "Begin well."})
    server.script(Say("Counted."), Say("Begun."))
    (screen := terminal()).idle()
    send(screen, "/cost", "type /COST")
    send(screen, "/COST beans", "Counted.")
    send(screen, "/INIT", "Begun.")

    assert "Count beans." in server.requests[0].prompt and "Begin well." in server.requests[1].prompt


def test_the_to_do_list_is_live_and_a_failure_names_its_call(workspace, server, terminal):
    todos = [{"content": "Read", "status": "completed"}, {"content": "Fix", "status": "in_progress"}]
    gate = threading.Event()
    reads = [call("read_file", file_path="gone.py"), call("list_files")]
    server.script(Say("", [*reads, call("todo_write", todos=todos)]))
    server.script(Say("Over.", before=lambda: gate.wait(100)))
    (screen := terminal()).idle()
    screen.type("Begin")
    screen.until("To do: 1 of 2 done\n  ✓ Read\n  ▸ Fix")
    gate.set()
    screen.until("Over.")
    shown = screen.idle()

    assert "Over.\n\nTo do: 1 of 2 done" in shown and shown.count("To do") == 1
    assert "  read_file gone.py: " in shown
