import json
import os
import zipfile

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


def test_a_fork_and_its_parent_go_their_own_ways(workspace, server, talk):
    parent = talk("Shared start")
    child = talk("fork", "an", "idea")

    assert talk("--continue", "In the fork") == child != parent
    assert "Shared start" in str(server.requests[-1].body)
    talk("--resume", parent, "In the parent")
    assert "In the fork" not in str(server.requests[-1].body)
    assert talk("resume", "An Idea") == child


def test_clear_makes_continue_start_afresh(server, talk):
    talk("The old subject")
    talk("--clear")
    talk("--continue", "A new subject")

    assert "old subject" not in str(server.requests[-1].body)
    assert server.requests[-1].body["tools"] == server.requests[0].body["tools"]


@pytest.mark.parametrize(("part", "text", "sessions"), [("conversation", "2", 2), ("files", "0", 1)])
def test_rewind_can_take_back_only_one_part(workspace, server, part, text, sessions):
    for number in "012":
        server.script(Say("", [call("write_file", file_path="a", content=number, overwrite=True)]), Say("Written."))
        workspace.deile(*["--continue"] * (number != "0"), f"Write {number}")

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


def test_earlier_sessions_are_imported_once_and_left_untouched(workspace, server, talk):
    lines = [{"role": "user", "content": "Olá de antes"}, {"role": "assistant", "content": "Olá!", "timestamp": 1}]
    files = {
        "sessions/one/history.json": "\ufeff" + json.dumps(lines, indent=1).replace("\n", "\r\n"),
        "sessions/two/history.json": json.dumps({"history": [*lines, {"role": "assistant", "content": None}]}),
        "sessions/odd/history.json": json.dumps({"history": [*lines, {"role": "user"}]}),
        "sessions/bad/history.json": "{cut",
        "conversation_names.json": json.dumps({"one": "Greetings"}),
    }
    for name, text in files.items():
        (workspace.deile_home / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace.deile_home / name).write_bytes(text.encode())
        os.utime(workspace.deile_home / name, (1e9, 1e9))

    warnings = workspace.deile("sessions").stderr
    assert "bad/history.json was not imported" in warnings
    assert "odd/history.json was not imported: history, message 3, content, Field required" in warnings
    assert len(listed(workspace)) == 2
    talk("--resume", talk("resume", "greetings"), "E agora?")
    assert [message["content"] for message in server.requests[0].body["messages"][1:]] == [
        "Olá de antes",
        "Olá!",
        "E agora?",
    ]
    assert {name: (workspace.deile_home / name).read_bytes().decode() for name in files} == files
