import json
import sqlite3
import zipfile
from contextlib import closing

import pytest

from deile.testing import Say, call


@pytest.fixture
def talk(workspace, server):
    server.script(Say("Noted.", repeat=True))
    return lambda *words, **options: workspace.deile("--json", *words, **options).result["session_id"]


def listed(workspace, *words):
    return [row["id"] for row in workspace.deile("sessions", *words, "--json").result["sessions"]]


def test_sessions_are_listed_by_project_and_searched_in_any_case(workspace, talk):
    apple, pear, elsewhere = talk("Sobre a MAÇÃ"), talk("About pears"), talk("Outra maçã", cwd=workspace.home)

    assert listed(workspace) == [pear, apple]
    assert listed(workspace, "search", "maçã") == [apple]
    assert listed(workspace, "search", "--all", "maçã") == [elsewhere, apple]
    assert listed(workspace, "search", "%") == []


def test_a_fork_and_its_parent_are_independent(workspace, server, talk):
    parent = talk("Shared start")
    child = talk("fork", "an", "idea")

    assert talk("--continue", "In the fork") == child != parent
    assert "Shared start" in str(server.requests[-1].body)
    talk("--resume", parent, "In the parent")
    assert "In the fork" not in str(server.requests[-1].body)
    assert talk("resume", "An Idea") == child


def test_clear_makes_continue_start_a_new_session(server, talk):
    talk("The old subject")
    talk("--clear")
    talk("--continue", "A new subject")

    assert "old subject" not in str(server.requests[-1].body)
    assert server.requests[-1].body["tools"] == server.requests[0].body["tools"]


@pytest.mark.parametrize(("part", "text", "sessions"), [("conversation", "2", 2), ("files", "0", 1)])
def test_rewind_can_revert_only_the_conversation_or_only_the_files(workspace, server, part, text, sessions):
    for number in "012":
        server.script(Say("", [call("write_file", file_path="a", content=number, overwrite=True)]), Say("Written."))
        options = [] if number == "0" else ["--continue"]
        workspace.deile(*options, f"Write {number}")

    assert workspace.deile("rw", "2", part).code == 0
    assert ((workspace.project / "a").read_text(), len(listed(workspace))) == (text, sessions)
    assert workspace.deile("rewind", "9").code == 2


def test_an_export_holds_the_whole_conversation_and_overwrites_nothing(workspace, server):
    workspace.write({"a.md": "```\nfenced\n```\n"})
    server.script(Say("", [call("read_file", file_path="a.md")]), Say("It is fenced."))
    workspace.deile("Read a.md")
    for arguments in (["--export", "out.md"], ["--export", "out.json"], ["export", "zip", "--path", "out"]):
        assert workspace.deile(*arguments).code == 0
    markdown, data = ((workspace.project / f"out.{form}").read_text() for form in ("md", "json"))

    assert markdown.startswith("# Read a.md\n")
    assert markdown.count("````") == 2
    assert [message["role"] for message in json.loads(data)["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert zipfile.ZipFile(workspace.project / "out").read("conversation.md").decode() == markdown
    assert workspace.deile("--export", "a.md").code == 2


def test_pruning_deletes_messages_but_not_costs_nor_held_sessions(workspace, talk):
    old, held = talk("A forgettable matter"), talk("A precious matter")
    workspace.deile("sessions", "hold", held[:6])
    cost = workspace.deile("cost", "--json").result["cost_usd"]
    assert listed(workspace, "prune", "--older-than", "1") == []
    assert listed(workspace, "prune", "--older-than", "0", "--dry-run") == [old]
    assert listed(workspace) == [held, old]

    assert listed(workspace, "prune", "--older-than", "0") == [old]
    stored = b"".join(path.read_bytes() for path in workspace.deile_home.glob("deile.db*"))
    assert (b"forgettable" in stored, b"precious" in stored) == (False, True)
    assert workspace.deile("cost", "--json").result["cost_usd"] == cost > 0
    assert "deleted by retention" in workspace.deile("--resume", old, "Hello again").stderr


def test_a_session_that_an_earlier_release_imported_is_listed_everywhere_and_resumes(workspace, server, talk):
    """Such a session has no directory, no system prompt and no tools."""
    workspace.deile("sessions")
    records = [
        ("session.opened", {"folder": "", "parent": None}, {"system": "", "tools": []}),
        ("session.message", {}, {"message": {"role": "user", "text": "Olá de antes"}}),
        ("session.message", {}, {"message": {"role": "assistant", "text": "Olá!"}}),
        ("sessions.imported", {"folder": "one"}, {}),
        ("sessions.named", {}, {"name": "Greetings"}),
    ]
    with closing(sqlite3.connect(workspace.deile_home / "deile.db")) as store, store:
        for kind, data, body in records:
            row = ("2001-09-09T01:46:40.000+00:00", kind, "0123456789ab", json.dumps(data), json.dumps(body))
            store.execute("INSERT INTO entries VALUES (NULL, ?, ?, 1, ?, NULL, ?, ?)", row)

    assert listed(workspace) == ["0123456789ab"]
    talk("--resume", talk("resume", "greetings"), "E agora?")
    contents = [message["content"] for message in server.requests[0].body["messages"][1:]]
    assert contents == ["Olá de antes", "Olá!", "E agora?"]


def test_resume_names_the_commands_that_it_is_confused_with(workspace):
    assert "`deile solve 7`" in workspace.deile("resume", "7").stderr
    workspace.deile("pause")

    assert "`deile unpause`" in workspace.deile("resume").stderr
