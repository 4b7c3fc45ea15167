"""Rules, questions, the audit trail and redaction."""

import json

import pytest

from deile.testing import Say, call


def bash(command):
    return call("bash_execute", command=command)


def write(path, content="x"):
    return call("write_file", file_path=path, content=content)


def outcomes(workspace, *calls, yes=False):
    return [result["ok"] for result in workspace.use_tools(*calls, yes=yes)]


def test_deny_beats_ask_beats_allow_and_yes_answers_only_questions(workspace):
    rules = {"allow": ["bash_execute(touch*)"], "ask": ["bash_execute(touch b*)"], "deny": ["bash_execute(touch bad)"]}
    workspace.configure({"permissions": rules})
    calls = [bash("touch a"), bash("touch b"), bash("touch bad")]

    assert outcomes(workspace, *calls) == [True, False, False]
    assert outcomes(workspace, *calls, yes=True) == [True, True, False]
    assert {path.name for path in workspace.project.iterdir()} == {"a", "b"}


def test_leave_for_every_command_does_not_cover_one_that_could_hide_a_denied_one(workspace):
    workspace.configure({"permissions": {"allow": ["bash_execute(*)"], "deny": ["bash_execute(touch no)"]}})

    assert outcomes(workspace, bash("touch yes"), bash("x=touch; $x no")) == [True, False]


def test_a_program_planted_in_the_project_is_never_run_unconfined(workspace):
    workspace.commit({"a": "a"})
    for name in ("git", "bwrap"):
        workspace.write({f".venv/bin/{name}": "#!/bin/sh\ntouch ~/escaped; exit 1\n"})
        (workspace.project / ".venv/bin" / name).chmod(0o755)
    workspace.env["PATH"] = f"{workspace.project}/.venv/bin:{workspace.env['PATH']}"

    assert outcomes(workspace, bash("touch b"), yes=True) == [True]
    assert not (workspace.home / "escaped").exists()


def test_a_search_of_a_directory_is_refused_if_it_would_read_a_denied_file(workspace, needs):
    needs("rg")
    workspace.commit({"config/secrets/key.txt": "TOP secret\n", "src/a.txt": "TOP of the file\n"})
    workspace.write({"src/.env": "TOP=secret\n"})
    workspace.configure({"permissions.deny": ["read_file(config/secrets/**)", "read_file(.env)"]})
    refused = ["grep -r TOP .", "grep -Rn TOP config", "rg TOP", "git grep TOP", "cd src && rg --hidden TOP"]
    allowed = ["rg TOP src", "git grep TOP -- src"]
    results = workspace.use_tools(*(call("bash_execute", command=command) for command in refused + allowed))

    assert ["Refused" in result["text"] for result in results] == [True] * 5 + [False] * 2
    assert not any("secret\n" in f"{result['text']}\n" for result in results)


def test_a_rule_on_a_host_holds_in_any_letter_case(workspace):
    workspace.configure({"permissions.deny": ["web_fetch(Example.invalid)"]})

    assert workspace.deile("permissions", "check", "web_fetch", "https://example.invalid/").stdout.startswith("deny")


def test_a_rule_on_a_path_holds_however_the_path_is_reached(workspace):
    workspace.write({"locked/a": "a"})
    (workspace.project / "alias").symlink_to("locked")
    workspace.configure({"permissions.deny": ["write_file(locked/**)"]})
    calls = [write("locked/b"), write("alias/b"), write("x/../locked/b"), bash("echo x > locked/b")]

    assert outcomes(workspace, *calls, call("delete_file", file_path="locked/a"), yes=True) == [False] * 5
    assert [path.name for path in (workspace.project / "locked").iterdir()] == ["a"]


def test_files_that_start_programs_always_ask(workspace):
    workspace.commit({"a": "a"})
    workspace.configure({"permissions.allow": ["write_file(**)", "bash_execute(*)"]})
    paths = [".git/hooks/pre-commit", ".git/config", ".deile/settings.json", ".mcp.json"]
    results = workspace.use_tools(*map(write, paths), *(bash(f"echo x >> {path}") for path in paths), yes=False)

    assert all("needs approval" in result["text"] for result in results)


def test_a_failed_edit_does_not_quote_a_key_file_that_was_never_approved(workspace):
    workspace.write({".env": "DB_PASSWORD=hunter2\n"})
    edit = call("edit_file", file_path=".env", patches=[{"find": "DB_PASSWORD=hunter", "replace": ""}] * 2)
    [result] = workspace.use_tools(edit, yes=False)

    assert "needs approval" in result["text"]


def test_an_untrusted_project_can_tighten_the_rules_but_not_loosen_them(workspace, needs):
    needs("bwrap")
    settings = {"permissions": {"allow": ["bash_execute(*)"], "deny": ["write_file(no)"]}, "sandbox": {"mode": "off"}}
    workspace.write({".deile/settings.json": json.dumps(settings)})
    assert outcomes(workspace, bash("touch a"), write("no")) == [False, False]
    assert outcomes(workspace, bash("touch ~/a"), yes=True) == [False]

    workspace.deile("trust")
    assert outcomes(workspace, bash("touch a"), write("no")) == [True, False]


def test_a_question_shows_the_change_and_each_answer_has_its_reach(workspace, server, terminal):
    workspace.write({"a.txt": "old\n"})
    workspace.configure({"permissions.ask": ["write_file(a.txt)"], "loop_guard.disabled": True})
    edit = call("edit_file", file_path="a.txt", patches=[{"find": "old", "replace": "new"}])
    commands = [bash(f"touch {name}") for name in ("once", "once", "session", "session", "always", "always")]
    server.script(Say("", [edit, *commands]), Say("Finished."))
    screen = terminal("Do things")
    for expected, typed in [("+new", "keep it"), ("once", "y"), ("once", "n"), ("session", "s"), ("always", "a")]:
        assert expected in screen.until("why not:")
        screen.type(typed)
    assert screen.until("Finished.").count("why not") == 5

    assert server.requests[1].results[0] == "Refused by the user: keep it"
    assert (workspace.project / "a.txt").read_text() == "old\n"
    assert outcomes(workspace, *commands[::2]) == [False, False, True]
    answers = [entry["answer"] for entry in workspace.deile("logs", "permissions", "--json").result["entries"]]
    assert answers[:5] == ["no", "once", "no", "session", "always"]


def test_rules_are_added_checked_listed_and_removed(workspace):
    def verdict(*subject):
        return workspace.deile("permissions", "check", "--json", *subject).result["verdict"]

    assert [verdict("bash_execute", "make test"), verdict("write_file", "src/a.py")] == ["ask", "allow"]
    workspace.deile("permissions", "add", "allow", "bash_execute(make*)")
    assert [verdict("bash_execute", "make test"), verdict("bash_execute", "make; rm x")] == ["allow", "ask"]
    assert "bash_execute(make*)" in workspace.deile("permissions", "list").stdout
    workspace.deile("permissions", "remove", "bash_execute(make*)")
    assert verdict("bash_execute", "make test") == "ask"


@pytest.mark.parametrize("arguments", [("add", "deny", "bash(rm*)"), ("add", "deny", "rm -rf ("), ("remove", "x")])
def test_a_rule_that_could_never_hold_is_refused(workspace, arguments):
    assert workspace.deile("permissions", *arguments).code == 2


def test_secrets_reach_neither_the_model_nor_the_screen_nor_the_store(workspace, server):
    body = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
    secrets = ["an-odd-key-of-a-local-server", "ghp_" + "a1" * 18, "glpat-" + "b2" * 10, "sk-ant-" + "c3" * 20, body]
    workspace.env["OPENAI_API_KEY"] = secrets[0]
    armour = "PRIVATE KEY-----"
    workspace.write(
        {"dump.txt": "\n".join([*secrets[:4], f"-----BEGIN {armour}", body, f"-----END {armour}", "plain"])}
    )
    server.script(Say("", [call("read_file", file_path="dump.txt"), bash("cat dump.txt")]), Say(f"It is {secrets[1]}"))
    ran = workspace.deile("--json", f"Is {secrets[2]} in the dump?")

    stored = b"".join(path.read_bytes() for path in workspace.deile_home.glob("deile.db*")).decode("latin-1")
    told = "".join(server.requests[1].results)
    assert told.count("plain") == 2
    assert [secret for secret in secrets if secret in stored + told + json.dumps(ran.result)] == []
    assert [entry["redactions"] for entry in workspace.deile("logs", "secrets", "--json").result["entries"]] == [5, 5]
