"""The REPL, driven through a terminal."""

import http.server
import json
import re
import resource
import threading

import pytest

from deile.testing import Fail, Say, call

pytestmark = pytest.mark.slow

ESC, CTRL_C, CTRL_D, CTRL_R, CTRL_Y, TAB = "\x1b", "\x03", "\x04", "\x12", "\x19", "\t"
PNG = bytes.fromhex("89504e470d0a1a0a0000000d4948445200000001000000010802000000907753de")


@pytest.fixture
def repl(terminal):
    def start(*arguments):
        screen = terminal(*arguments)
        screen.idle()
        return screen

    return start


def await_model(screen, name):
    """The status line is drawn a moment after a command's output."""
    screen.wait(lambda shown: name in shown.split("\n")[-1])


def send(screen, line, expected):
    screen.type(line)
    screen.until(expected)
    return screen.idle()


def paste(text):
    return f"\x1b[200~{text}\x1b[201~"


def test_a_bug_is_fixed_with_an_approval_and_the_session_is_resumed(workspace, server, repl):
    workspace.commit({"calc.py": "def double(n):\n    return n + 2\n"})
    edit = call("edit_file", file_path="calc.py", patches=[{"find": "n + 2", "replace": "n * 2"}])
    check = call("bash_execute", command="python3 -c 'import calc; print(calc.double(21))'")
    server.script(Say("Vou corrigir.", [edit, check]), Say("**Pronto**: a função está correta."), Say("De nada."))
    screen = repl()
    screen.type("Corrija a função double")
    assert "+    return n * 2" in screen.until("why not:")
    shown = send(screen, "y", "Pronto: a função está correta.")

    assert "42" in server.requests[1].results[1]
    assert re.fullmatch(r"accept edits · openai:gpt-5\.4 · \d+% context · \$0\.0\d+", status := shown.split("\n")[-1])
    assert [line[2].fg for line in screen.lines if line[2].data in "+-"] == ["red", "green"]
    assert b"\x1b[?1049h" not in screen.raw
    screen.press(CTRL_D)
    assert screen.exit_code() == 0

    again = repl("--continue")
    assert "Pronto: a função" in again.text
    assert again.text.endswith(status.rpartition(" ")[2])
    send(again, "Obrigado", "De nada.")
    assert server.requests[2].results == server.requests[1].results


@pytest.mark.parametrize("key", [ESC, CTRL_C], ids=["esc", "ctrl-c"])
def test_a_slow_tool_is_stopped_and_the_session_continues(workspace, server, repl, key):
    server.script(Say("", [call("bash_execute", command="touch started; sleep 600; touch late")]), Say("Still here."))
    screen = repl("--yes")
    screen.type("Take your time")
    screen.wait(lambda _: (workspace.project / "started").exists())
    screen.press(key)
    screen.until("Interrupted.")
    send(screen, "Are you there?", "Still here.")

    assert "interrupted" in server.requests[1].results[0]
    assert "Take your time" in str(server.requests[1].body)


def test_text_typed_during_a_turn_is_queued_and_never_answers_a_question(workspace, server, repl):
    gate = threading.Event()
    server.script(Say("", [call("bash_execute", command="touch a")], before=gate.wait), Say("Second."))
    screen = repl()
    screen.type("Begin")
    screen.until("Esc stops")
    screen.type("y")
    screen.until("queued: y")
    gate.set()
    screen.until("why not:")
    send(screen, "n", "Second.")

    assert not (workspace.project / "a").exists()
    assert server.requests[-1].prompt == "y"


def test_a_question_waits_for_the_sentence_that_is_being_typed(workspace, server, repl):
    gate = threading.Event()
    server.script(Say("", [call("bash_execute", command="touch a")], before=gate.wait), Say("Second."))
    screen = repl()
    screen.press("Begin\rRun the te")
    screen.until("Run the te")
    gate.set()
    screen.wait(lambda shown: screen.press("e") or "Allow bash_execute" in shown)
    screen.type("s")
    screen.until("why not:")
    send(screen, "n", "Second.")

    assert not (workspace.project / "a").exists()
    assert re.fullmatch("Run the te+s", server.requests[-1].prompt)


def test_stopping_a_command_returns_queued_text_to_the_editor_and_cleared_text_can_be_restored(workspace, server, repl):
    workspace.commit({"a.py": ""})
    server.script(Say("Thinking", fault="hang"))
    screen = repl()
    screen.type("/solve something")
    screen.wait(lambda _: server.requests)
    screen.type("Not yet")
    screen.until("queued: Not yet")
    screen.press(ESC)
    screen.wait(lambda shown: shown.split("\n")[-2] == "> Not yet" and "Esc stops" not in shown)
    screen.press(CTRL_C)
    screen.until("Ctrl-Y")
    screen.press(f"{CTRL_Y}, really")
    screen.until("> Not yet, really")

    assert len(server.requests) == 1


def test_mistyped_input_does_not_hang_cost_money_or_leave_a_session_behind(workspace, server, repl):
    workspace.commit({"old.txt": "maçã".encode("cp1252")})
    (workspace.deile_home / "history").mkdir(parents=True)
    screen = repl("--model", "openai:gpt-5.4")
    send(screen, "/apply -", "no standard input")
    send(screen, "/kit.plan it", "no command /kit.plan")
    send(screen, "/api:test", "no command /api:test")
    send(screen, "/cost,", "Did you mean /cost?")
    send(screen, "/?", "no command /?. See /help.")
    send(screen, "!", "Put a command")
    send(screen, "/compact --max-cost 0.01", "session's model and caps")
    assert "error: Usage" not in send(screen, "/issue", "Commands:")
    send(screen, "/effort low", "low (session)")
    send(screen, "/model use openai:gpt-5.5 --json", '"done"')
    await_model(screen, "openai:gpt-5.5")
    for line, advice in (("@old.txt", "neither UTF-8"), ("[paste 1: 2,000 characters]", "Paste it again")):
        screen.type(line)
        screen.wait(lambda shown, advice=advice: advice in shown and "Esc stops" not in shown)
        screen.press(CTRL_C)

    assert (server.requests, "Traceback" in screen.idle()) == ([], False)
    assert workspace.deile("status", "--json").result["session"] is None
    server.script(Say("Fine."))
    send(screen, "Now", "Fine.")
    assert (server.requests[0].model, server.requests[0].effort) == ("gpt-5.5", "low")


def test_a_reply_shows_while_it_streams_and_a_failure_keeps_the_session(server, repl):
    server.script(Say("The first words of it " * 9, fault="hang"), Fail(401), Say("Recovered."))
    screen = repl("--model", "openai:gpt-5.4")
    screen.type("Speak")
    screen.until("The first words")
    screen.press(CTRL_C)
    screen.until("Interrupted.")
    send(screen, "Again", "OPENAI_API_KEY")
    send(screen, "Once more", "Recovered.")
    screen.press(CTRL_C)
    screen.until("Ctrl-C again")
    screen.press(CTRL_C)

    assert screen.exit_code() == 0


def test_rewind_reverts_the_conversation_and_the_files_and_keeps_the_parent(workspace, server, repl):
    for word in ("one", "two"):
        server.script(Say("", [call("write_file", file_path="a.txt", content=word)]), Say(f"Wrote {word}."))
    server.script(Say("Branched."), Say("Back again."))
    screen = repl()
    send(screen, "Write one", "Wrote one.")
    send(screen, "Write two", "Wrote two.")
    send(screen, "/rename Ana's draft", "now called")
    screen.type("/rewind files")
    screen.until("Go back to before")
    send(screen, "", "Nothing was chosen")
    screen.type("/rewind")
    screen.until("Go back to before")
    screen.type("2")
    screen.until("Rewind (1 to 3)")
    send(screen, "3", "keeps the rest")
    assert (workspace.project / "a.txt").read_text() == "one"
    send(screen, "Something else", "Branched.")
    send(screen, "/resume ana's draft", "Resumed")
    send(screen, "Go on", "Back again.")

    branch, parent = (str(request.body) for request in server.requests[-2:])
    assert ["Write one" in branch, "Write two" in branch] == [True, False]
    assert ["Write two" in parent, "Something else" in parent] == [True, False]


def test_commands_change_the_open_session_and_a_typo_costs_nothing(workspace, server, repl):
    server.script(Say("One."), Say("", [call("write_file", file_path="a", content="a")]), Say("Two."), Say("Three."))
    screen = repl("--model", "openai:gpt-5.4")
    send(screen, "/moddel", "Did you mean /model?")
    send(screen, "First", "One.")
    screen.type("/model")
    number = re.search(r"(\d+)\. openai:gpt-5\.5", screen.until("Model (1 to"))[1]
    send(screen, number, "Using")
    await_model(screen, "openai:gpt-5.5")
    send(screen, "/effort low", "low (session)")
    send(screen, "/reasoning use high", "high (forced)")
    send(screen, "/permissions add deny write_file", "Added")
    send(screen, "!echo mine-$((1+1))", "mine-2")
    send(screen, "Second", "Two.")
    send(screen, "/reasoning use clear", "low (session)")
    send(screen, "/cls", "new session")
    send(screen, "/etc/hosts is no command", "Three.")
    screen.type("/exit")

    assert screen.exit_code() == 0
    _, second, refused, third = server.requests
    assert (second.model, second.effort, "mine-2" in second.prompt) == ("gpt-5.5", "high", True)
    assert "denies it" in refused.results[0]
    assert (third.model, third.effort, "First" in str(third.body)) == ("gpt-5.5", "medium", False)


def test_completion_mentions_lines_pastes_and_history(workspace, server, repl):
    workspace.commit({"src/deep/notes.txt": "\ufeffthe notes\r\n", "a b.jpg": PNG, "blob.bin": b"\0\1"})
    server.script(Say("Fine.", repeat=True))
    screen = repl()
    screen.press("/vers")
    screen.until("Show the version")
    send(screen, TAB, "plugin API")
    screen.press("Read @notes")
    screen.until("src/deep/notes.txt")
    send(screen, f'{TAB} and @"a b.jpg", not @property\\\rline two{ESC}\rline three', "Fine.")
    send(screen, "Sum " + paste("1\r" * 5000 + "@blob.bin"), "Fine.")
    screen.press(paste("x" * 1_000_001))
    screen.until("over 1 MB")
    screen.type("Look at @blob.bin")
    screen.wait(lambda shown: "neither UTF-8" in shown and shown.count("> Look at @blob.bin") == 2)
    screen.press(CTRL_C)
    send(screen, "/env set SOME_TOKEN hunter2", "Saved")
    screen.type("exit")
    screen.exit_code()

    mention, pasted = server.requests
    assert "@property\nline two\nline three" in mention.prompt
    assert (mention.images, mention.prompt.endswith('notes.txt">\nthe notes\n\n</file>')) == (1, True)
    assert "data:image/png" in str(mention.body)
    assert "attached src/deep/notes.txt" in screen.text
    assert pasted.prompt == "Sum " + "1\n" * 5000 + "@blob.bin"
    assert "hunter2" not in (workspace.deile_home / "history").read_text()
    later = repl()
    later.press(f"{CTRL_R}line tw")
    later.until("line three")


def test_markdown_is_drawn_and_markup_and_escape_codes_stay_text_without_colour(workspace, server, repl):
    workspace.env["NO_COLOR"] = "1"
    code = "\n".join(f"value_{n} = {n}" for n in range(100))
    rows = "\n".join(f"| row {n} | {n} |" for n in range(60))
    server.script(
        Say(f"# Title\n\n[red]List<T> \x1b[2J[1]: x\n\n```python\n{code}\n```\n| a | b |\n|--|--|\n{rows}\n\nEnd.")
    )
    screen = repl()
    shown = send(screen, "Show me", "End.")

    assert "\nTitle\n\n[red]List<T> \ufffd[2J[1]: x\n" in shown
    assert code in shown.replace("\n  ", "\n")
    assert re.findall(r"row (\d+)", shown) == [str(n) for n in range(60)]
    assert not {"#", "`", "|"} & set(shown)
    assert {(cell.fg, cell.bg) for line in screen.lines for cell in line} == {("default", "default")}


def test_markdown_loses_nothing_that_was_written(server, repl):
    kept = "See __init__.py and 2*3*4\nnext line"
    table = f"| path | why |\n|--|--|\n| {'z' * 120} | long |"
    server.script(Say(f"{kept}\n\n    if a:\n        *b*\n\n{table}\n\n![plot](out/plot.png) **End.**"))
    shown = send(repl(), "Show me", "End.")

    assert f"\n{kept}\n\n      if a:\n          *b*\n" in shown
    assert (shown.count("z"), "(out/plot.png) End.\n" in shown) == (120, True)


def test_a_resized_terminal_gets_text_of_its_new_width(server, repl):
    server.script(Say("word " * 30 + "end."))
    screen = repl()
    screen.resize(30, 10)

    assert "\n" + " ".join(["word"] * 6) + "\n" in send(screen, "Speak", "end.")


def test_a_dumb_terminal_gets_plain_lines_and_can_still_stop_a_turn(workspace, server, terminal):
    workspace.env["TERM"] = "dumb"
    server.script(Say("", [call("bash_execute", command="touch a")]), Say("Plain *text*."))
    screen = terminal()
    screen.until("\n>")
    screen.type("Begin")
    screen.until("why not:")
    screen.press(CTRL_C)
    screen.until("\n>")
    screen.type("Go on")
    screen.until("Plain text.")
    screen.until("\n>")
    screen.press(CTRL_D)

    assert (screen.exit_code(), b"\x1b" in screen.raw) == (0, False)


def test_a_full_disk_is_reported_and_the_session_is_still_there(server, repl):
    server.script(Say("One."), Say("Three."))
    screen = repl()
    send(screen, "First", "One.")
    usual = resource.prlimit(screen.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(screen.process.pid, resource.RLIMIT_FSIZE, (1, usual[1]))
    send(screen, "Second", "Cannot use the store")
    resource.prlimit(screen.process.pid, resource.RLIMIT_FSIZE, usual)
    send(screen, "Third", "Three.")

    assert [message["content"] for message in server.requests[1].body["messages"][1:]] == ["First", "One.", "Third"]


class Ollama(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"models": [{"name": "qwen3:8b"}]}).encode())


@pytest.fixture
def first_run(workspace, terminal):
    del workspace.env["OPENAI_API_KEY"], workspace.env["OPENAI_BASE_URL"]
    with http.server.HTTPServer(("127.0.0.1", 0), Ollama) as ollama:
        threading.Thread(target=ollama.serve_forever, args=(0.02,), daemon=True).start()
        workspace.env["OLLAMA_HOST"] = f"127.0.0.1:{ollama.server_port}"
        screen = terminal()

        def choose(option):
            screen.type(re.search(rf"(\d+)\. {option}", screen.until("Provider (1 to"))[1])
            return screen

        yield choose
        ollama.shutdown()


def test_the_first_run_stores_a_key_that_is_never_shown(workspace, first_run):
    screen = first_run("anthropic")
    screen.until("ANTHROPIC_API_KEY:")
    send(screen, "my-own-secret-key", "only you can read")
    saved = workspace.deile_home / ".env"

    await_model(screen, "anthropic:")
    assert (saved.read_text(), saved.stat().st_mode & 0o777) == ("ANTHROPIC_API_KEY='my-own-secret-key'\n", 0o600)
    assert b"my-own" not in screen.raw


def test_the_first_run_offers_a_running_ollama(first_run):
    first_run("ollama:qwen3:8b").until("ollama:qwen3:8b · $0.00")
