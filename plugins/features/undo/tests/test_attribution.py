"""Undo takes back what the agent did, and nothing that the user saved meanwhile."""

import os
from contextlib import closing

import pytest
from team import eventually
from terminal import Terminal

from deile.testing import Say, call

LINES = "".join(f"line {number}\n" for number in range(1, 21))


def bash(command, **options):
    return call("bash_execute", command=command, **options)


def write(path, content):
    return call("write_file", file_path=path, content=content, overwrite=True)


def edit(path, old, new):
    return call("edit_file", file_path=path, patches=[{"find": old, "replace": new}])


def texts(workspace):
    return {path.name: path.read_text() for path in workspace.project.iterdir() if path.is_file()}


def undo(workspace, *options):
    ran = workspace.deile("undo", "--json", *options)
    assert ran.code == 0, ran.stderr
    return ran.result


@pytest.fixture
def talk(workspace, server):
    """Run a turn. Each step is a tool call, or a function that the user's editor runs while the model thinks."""

    def run(*steps):
        replies = []
        save = None
        for step in steps:
            if callable(step):
                save = step
            else:
                replies.append(Say("", [step], before=save))
                save = None
        server.script(*replies, Say("Done.", before=save))
        ran = workspace.deile("--json", "--yes", "Work on it")
        assert ran.code == 0 and "Continuing without" not in ran.stderr, ran.stderr
        return [event["ok"] for event in ran.events if event["type"] == "tool_finished"]

    return run


@pytest.mark.parametrize("step", [write("b.txt", "agent"), bash("env touch b.txt")])
def test_what_the_user_saves_while_the_model_thinks_stays(workspace, talk, step):
    workspace.commit({"notes.md": "old", "gone.md": "old", "late.md": "old"})

    def save():
        workspace.write({"notes.md": "saved", "mine.md": "new"})
        (workspace.project / "gone.md").unlink()

    talk(step, save, bash("env touch c.txt"), lambda: workspace.write({"late.md": "saved", "last.md": "new"}))

    assert "saved" not in workspace.deile("diff").stdout
    result = undo(workspace)
    assert (result["paths"], result["kept"]) == (["b.txt", "c.txt"], [])
    assert texts(workspace) == {"notes.md": "saved", "mine.md": "new", "late.md": "saved", "last.md": "new"}


def test_what_the_user_saves_while_a_question_waits_stays(workspace, server):
    workspace.configure({"undo.max_file_mb": 0.001})
    workspace.write({"big": "x" * 2000})
    server.script(Say("", [write("b.txt", "agent"), bash("nice rm big")]), Say("Done."))
    with closing(Terminal(workspace, "Work on it", columns=200)) as screen:
        question = screen.until("why not:")
        workspace.write({"mine.md": "new"})
        screen.type("y")
        assert screen.exit_code() == 0

    assert "undo could not restore big" in question and "always" not in question
    result = undo(workspace)
    assert (result["paths"], result["lost"], texts(workspace)) == (["b.txt"], ["big"], {"mine.md": "new"})


def save_during(workspace, server, *calls):
    """Run a turn in which the user saves two files while a command waits at `cat $TMPDIR/pipe`."""
    workspace.commit({"notes.md": "old"})
    server.script(Say("", [bash("mkfifo $TMPDIR/pipe"), *calls]), Say("Done."))
    with workspace.start("--yes", "Work on it") as process:
        eventually(lambda: list(workspace.project.parent.glob("tmp/**/pipe")))
        [pipe] = workspace.project.parent.glob("tmp/**/pipe")
        with pipe.open("w"):
            workspace.write({"notes.md": "saved", "mine.md": "new"})
        assert process.wait() == 0


@pytest.mark.parametrize(
    "calls",
    [[write("b.txt", "agent"), bash("cat $TMPDIR/pipe")], [bash("cat $TMPDIR/pipe > a.txt; mv a.txt b.txt")]],
    ids=["only reads", "names its files"],
)
def test_what_the_user_saves_during_a_command_whose_effect_is_known_stays(workspace, server, calls):
    save_during(workspace, server, *calls)

    assert undo(workspace)["paths"] == ["b.txt"]
    assert texts(workspace) == {"notes.md": "saved", "mine.md": "new"}


def test_a_save_during_any_other_command_is_named_and_comes_back_alone(workspace, server):
    save_during(workspace, server, bash("env cat $TMPDIR/pipe > b.txt"))
    said = workspace.deile("undo").stderr

    assert "while a command ran: mine.md, notes.md." in said and "deile undo --redo FILE" in said
    assert undo(workspace, "--redo", "notes.md", "mine.md")["paths"] == ["mine.md", "notes.md"]
    assert texts(workspace) == {"notes.md": "saved", "mine.md": "new"}
    assert workspace.deile("undo", "--redo", "other.md").code == 1


def test_edits_of_both_to_one_file_are_told_apart(workspace, talk):
    workspace.write({"a": LINES})
    file = workspace.project / "a"

    def user_edits(old, new):
        return lambda: file.write_text(file.read_text().replace(old, new))

    talk(
        edit("a", "line 2\n", "agent\n"),
        user_edits("line 8\n", "mine\n"),
        bash("sed -i s/line.14/again/ a"),
        user_edits("line 20\n", "mine too\n"),
    )
    both = file.read_text()
    assert "agent" in both and "again" in both

    assert undo(workspace)["kept"] == []
    assert file.read_text() == LINES.replace("line 8\n", "mine\n").replace("line 20\n", "mine too\n")
    undo(workspace, "--redo")
    assert file.read_text() == both


def test_a_save_over_the_agents_own_lines_stays_even_if_the_agent_then_overwrote_it(workspace, talk):
    workspace.write({"a": "old"})

    def save():
        workspace.write({"a": "mine", "new": "mine"})

    talk(bash("echo agent | tee a new other"), save, bash("echo again > a"))

    assert undo(workspace)["kept"] == ["a", "new"]
    assert texts(workspace) == {"a": "mine", "new": "mine"}
    undo(workspace, "--redo")
    undo(workspace, "--all")
    assert texts(workspace) == {"a": "old"}
    undo(workspace, "--redo")
    assert texts(workspace) == {"a": "again\n", "new": "mine", "other": "agent\n"}


def test_what_changes_beside_a_background_job_is_left_and_named(workspace, talk):
    workspace.write({"notes.md": "old"})
    os.mkfifo(workspace.project / "pipe")

    def save():
        workspace.write({"notes.md": "saved", "pipe": ""})
        eventually((workspace.project / "unnamed").exists)

    job = bash("cat pipe > /dev/null; echo job > named; echo unnamed | xargs touch; sleep 600", background=True)
    talk(job, save)
    result = undo(workspace)

    assert (result["paths"], result["kept"]) == (["named"], ["notes.md", "unnamed"])
    assert texts(workspace) == {"notes.md": "saved", "unnamed": ""}


def test_an_ignored_file_that_a_program_goes_on_writing_neither_blocks_an_undo_nor_enters_a_patch(workspace, talk):
    workspace.commit({".gitignore": "*.db\n"})
    workspace.write({"app.db": "rows"})
    talk(bash("echo app.db made.db code.py | xargs truncate -s 1"))
    workspace.write({"app.db": "newer rows"})

    assert ".db" not in workspace.deile("patch").stdout
    result = undo(workspace)
    assert (result["paths"], result["kept"]) == (["code.py"], ["app.db"])
    assert texts(workspace)["app.db"] == "newer rows"
