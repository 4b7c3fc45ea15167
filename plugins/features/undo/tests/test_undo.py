import os
import shutil
import signal

import pytest
from team import eventually

from deile.internal import REDACTION_MARK
from deile.testing import Say, call


def file_states(directory):
    """Every file's bytes and mode, and every link's target."""
    paths = [path for path in directory.rglob("*") if ".git" not in path.relative_to(directory).parts]
    files = {path: (path.read_bytes(), path.stat().st_mode) for path in paths if path.is_file()}
    return files | {path: path.readlink() for path in paths if path.is_symlink()}


def bash(command):
    return call("bash_execute", command=command)


def turn(workspace, *calls):
    results = workspace.use_tools(*calls)
    assert all(result["ok"] for result in results), results


@pytest.mark.parametrize("repository", [True, False])
def test_an_edit_a_deletion_and_a_new_file_are_undone_and_redone_byte_for_byte(workspace, repository):
    files = {
        "edit.txt": b"red\r\nma\xe7\xe3\n",
        "private/key file": b"\0\xff$Id$\r\n",
        ".gitattributes": "* text ident\n",
    }
    (workspace.commit if repository else workspace.write)(files)
    (workspace.project / "private/key file").chmod(0o600)
    before = file_states(workspace.project)
    edit = call("edit_file", file_path="edit.txt", patches=[{"find": "red", "replace": "teal"}])
    turn(workspace, edit, bash("rm -r private"), call("write_file", file_path="new/made.txt", content="made\n"))
    after = file_states(workspace.project)
    assert len(before.items() ^ after.items()) == 4
    assert "+made" in workspace.deile("diff").stdout

    assert workspace.deile("undo").code == 0
    assert file_states(workspace.project) == before
    assert not (workspace.project / "new").exists()
    assert workspace.deile("undo", "--redo").code == 0
    assert file_states(workspace.project) == after


def test_the_users_git_directory_is_never_written(workspace):
    workspace.commit({"a.txt": "one\n"})
    workspace.write({"a.txt": "staged\n"})
    workspace.git("add", "a.txt")
    workspace.write({"a.txt": "unstaged\n"})
    before = file_states(workspace.project / ".git")
    turn(workspace, bash("echo agent > a.txt"))
    workspace.deile("undo")

    assert (workspace.project / "a.txt").read_text() == "unstaged\n"
    assert file_states(workspace.project / ".git") == before


def test_links_modes_odd_names_and_nested_repositories_come_back(workspace):
    workspace.write(
        {"run.sh": "#!/bin/sh\n", "swap": "file", "folder/in.txt": "in", "vendor/lib/x.py": "x", ":-\n*": "?"}
    )
    (workspace.project / os.fsdecode(b"caf\xe9")).write_text("latin")
    (workspace.project / "run.sh").chmod(0o750)
    (workspace.project / "link").symlink_to("run.sh")
    workspace.git("init", "vendor/lib")
    (outside := workspace.home / "outside").mkdir()
    (outside / "in.txt").write_text("not yours")
    before = file_states(workspace.project)
    script = "chmod 644 run.sh; rm -r link swap folder vendor/lib/x.py caf* :*; mkdir swap; touch swap/a link"
    turn(workspace, bash(f"{script}; ln -s {outside} folder"))

    assert workspace.deile("undo").code == 0
    assert file_states(workspace.project) == before
    assert (outside / "in.txt").read_text() == "not yours"


def test_each_undo_goes_one_turn_further_back_and_skips_turns_that_changed_nothing(workspace):
    for command in ("echo 1 > n", "echo 2 > n", "sleep 0"):
        turn(workspace, bash(command))
    assert "+2" in workspace.deile("diff", "--turns", "2").stdout

    workspace.deile("undo")
    assert (workspace.project / "n").read_text() == "1\n"
    workspace.deile("undo")
    assert not (workspace.project / "n").exists()
    assert workspace.deile("undo").code == 1


def test_the_users_later_edits_are_never_lost(workspace):
    workspace.write({"a": "old", "b": "old"})
    turn(workspace, bash("printf agent > a"))
    workspace.write({"a": "mine", "b": "mine"})
    refused = workspace.deile("undo")
    assert (refused.code, "--force" in refused.stderr, (workspace.project / "a").read_text()) == (1, True, "mine")

    workspace.deile("undo", "--force")
    assert [(workspace.project / name).read_text() for name in "ab"] == ["old", "mine"]
    workspace.deile("undo", "--redo")
    assert [(workspace.project / name).read_text() for name in "ab"] == ["mine", "mine"]


def test_ignored_files_are_covered_when_named_or_tracked_and_never_deleted(workspace):
    workspace.commit({".gitignore": "*.local\n", "forced.local": "tracked"})
    workspace.write({"named.local": "old", "precious.local": "only copy"})
    before = file_states(workspace.project)
    rewrite = bash("sed -i d forced.local .gitignore; echo '*.local' > .gitignore")
    turn(workspace, rewrite, bash("echo new > named.local"), bash("echo new > made.local"), bash("sed -i d .gitignore"))

    assert workspace.deile("undo").code == 0
    assert file_states(workspace.project) == before


def test_a_file_too_large_to_keep_is_left_alone(workspace):
    with (workspace.project / "data.bin").open("wb") as file:
        file.truncate(60_000_000)
    turn(workspace, bash("truncate -s 5 data.bin; touch other"))

    assert workspace.deile("undo", "--json").result["paths"] == ["other"]
    assert (workspace.project / "data.bin").stat().st_size == 5


def test_a_turn_that_was_killed_can_be_undone(workspace, server):
    workspace.write({"a": "old"})
    server.script(Say("", [bash("rm a"), bash("sleep 600")]))
    with workspace.start("--json", "--yes", "Tidy up") as process:
        next(line for line in process.stdout if "tool_started" in line and "sleep" in line)
        process.send_signal(signal.SIGKILL)

    assert workspace.deile("undo").code == 0
    assert (workspace.project / "a").read_text() == "old"


def test_a_patch_carries_a_turn_elsewhere_whole_or_not_at_all(workspace):
    workspace.write({"a.txt": b"one\r\n\xe9\r\n", "gone": "x\n", "moved": "m\n"})
    before = file_states(workspace.project)
    turn(workspace, bash(r"printf 'two\r\n' >> a.txt; printf '\0\1' > blob; rm gone; mv moved here"))
    after, patch = file_states(workspace.project), str(workspace.home / "fix.patch")
    assert workspace.deile("patch", patch).code == 0
    assert workspace.deile("patch", patch).code == 2
    workspace.deile("undo")

    assert workspace.deile("apply", patch).code == 0
    assert file_states(workspace.project) == after
    assert workspace.deile("apply", patch).code == 1
    workspace.deile("undo")
    assert file_states(workspace.project) == before


@pytest.mark.parametrize("path", ["../escaped", ".git/hooks/pre-commit"])
def test_a_patch_stays_inside_the_project(workspace, path):
    ran = workspace.deile("apply", "-", stdin=f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n")

    assert (ran.code, (workspace.project / path).exists()) == (1, False)


def refused(workspace, *arguments):
    """Run a command that must fail without changing any file, and return its stderr."""
    before, ran = file_states(workspace.project), workspace.deile(*arguments)
    assert (ran.code, file_states(workspace.project)) == (1, before)
    return ran.stderr


def test_an_ignored_file_that_took_a_deleted_ones_place_is_not_lost(workspace):
    workspace.write({"config": "shared"})
    turn(workspace, bash("rm config; echo config > .gitignore"))
    workspace.write({"config": "mine"})
    assert "config" in refused(workspace, "undo")

    workspace.deile("undo", "--force")
    workspace.deile("undo", "--redo")
    assert (workspace.project / "config").read_text() == "mine"


def test_a_file_that_took_a_deleted_directorys_place_is_not_lost(workspace):
    workspace.write({"notes/a": "old"})
    turn(workspace, bash("rm -r notes"))
    workspace.write({"notes": "mine"})

    assert "notes is in the way" in refused(workspace, "undo", "--force")


def test_a_file_moved_from_where_undo_has_no_copy_is_removed_only_with_force(workspace):
    workspace.write({".gitignore": "/build\n", "build/only.csv": "only copy", "covered": "text"})
    for name in ("build/only.csv", "covered"):
        os.utime(workspace.project / name, (0, 0))
    turn(workspace, bash("echo build | xargs -I{} mv {} input; mv covered renamed"))
    said = refused(workspace, "undo")

    assert ("input/only.csv" in said, "renamed" in said) == (True, False)
    assert workspace.deile("undo", "--force").code == 0


def test_ignored_files_and_empty_directories_from_before_the_turn_are_kept(workspace):
    workspace.write({".gitignore": "vendor/\n", "vendor/.gitignore": "*.o\n", "vendor/lib.c": "code"})
    (workspace.project / "empty/inner").mkdir(parents=True)
    before = file_states(workspace.project)
    turn(workspace, bash("rm .gitignore; mkdir empty/inner/new; touch empty/inner/new/a"))

    assert workspace.deile("undo").code == 0
    assert file_states(workspace.project) == before
    assert list((workspace.project / "empty/inner").iterdir()) == []


def test_an_ignored_directory_that_was_empty_stays(workspace):
    workspace.write({".gitignore": "logs/\n"})
    (workspace.project / "logs").mkdir()
    turn(workspace, bash("touch other"), call("write_file", file_path="logs/new/a", content="x"))
    workspace.deile("undo")

    assert list((workspace.project / "logs").iterdir()) == []


def test_an_edit_that_a_forced_redo_overwrote_comes_back(workspace):
    workspace.write({"a": "old"})
    turn(workspace, bash("printf agent > a"))
    workspace.deile("undo")
    workspace.write({"a": "mine"})
    workspace.deile("undo", "--redo", "--force")
    assert (workspace.project / "a").read_text() == "agent"

    workspace.deile("undo")
    assert (workspace.project / "a").read_text() == "mine"


def test_several_turns_are_shown_without_the_users_edits_and_undone_all_or_none(workspace):
    workspace.write({".gitignore": "*.local\n", "x.local": "private\n" + "\n" * 9})
    turn(workspace, bash("echo 1 > a"))
    workspace.write({"mine": "between\n"})
    turn(workspace, bash("echo 2 > b; echo 3 >> x.local"))
    shown = workspace.deile("diff", "--turns", "2").stdout
    assert [line for line in shown.split("\n") if line[:1] == "+" and line[:3] != "+++"] == ["+1", "+2", "+3"]

    workspace.write({"a": "mine"})
    refused(workspace, "undo", "--since", "2020-01-01")
    assert workspace.deile("undo", "--since", "2020-01-01", "--force", "--json").result["paths"] == [
        "a",
        "b",
        "x.local",
    ]


def kill_after(workspace, server, command):
    """Kill DEILE once `command` has created the file `a`, and then do some work as the user."""
    server.script(Say("", [bash(command), bash("sleep 600")]))
    with workspace.start("--json", "--yes", "Tidy up") as process:
        if "sleep" in command:
            eventually((workspace.project / "a").exists)
        else:
            next(line for line in process.stdout if "tool_started" in line and "sleep" in line)
        process.send_signal(signal.SIGKILL)
    workspace.write({"mine": "a day's work"})


def test_work_done_after_a_turn_was_killed_between_steps_is_not_undone_with_it(workspace, server):
    kill_after(workspace, server, "env touch a")

    assert workspace.deile("undo", "--json").result["paths"] == ["a"]


def test_work_done_after_a_turn_was_killed_in_a_command_is_not_undone_with_it(workspace, server):
    kill_after(workspace, server, "env touch a; sleep 600")

    assert "mine" in refused(workspace, "undo")


def test_a_killed_command_whose_files_are_known_is_undone_without_any_other(workspace, server):
    workspace.write({"old": "from before"})
    kill_after(workspace, server, "touch a; sleep 600")

    assert workspace.deile("undo", "--force", "--json").result["paths"] == ["a"]


def test_a_patch_keeps_modes_and_its_rename_of_an_ignored_file_is_undone(workspace):
    workspace.write({".gitignore": "*.local\n", "key": "a\n", "x.local": "only copy\n"})
    (workspace.project / "key").chmod(0o600)
    before = file_states(workspace.project)
    rename = "diff --git a/x.local b/y\nsimilarity index 100%\nrename from x.local\nrename to y\n"
    edit = "diff --git a/key b/key\n--- a/key\n+++ b/key\n@@ -1 +1 @@\n-a\n+b\n"

    assert workspace.deile("apply", "-", stdin=rename + edit).code == 0
    assert file_states(workspace.project)[workspace.project / "key"] == (b"b\n", 0o100600)
    workspace.deile("undo")
    assert file_states(workspace.project) == before


@pytest.mark.parametrize(("path", "line"), [("b", REDACTION_MARK), ("file/b", "git finds this out too late")])
def test_a_patch_that_cannot_be_written_whole_changes_nothing(workspace, path, line):
    workspace.write({"a": "1\n", "file": ""})
    text = f"--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n"
    (patch := workspace.home / "fix.patch").write_text(text)

    assert "nothing was changed" in refused(workspace, "apply", str(patch))
    assert "nothing to redo" in refused(workspace, "undo", "--redo")


def test_a_patch_that_was_saved_on_windows_applies(workspace):
    workspace.write({"a": "1\n"})
    (patch := workspace.home / "fix.patch").write_bytes(b"\xef\xbb\xbf--- a/a\r\n+++ b/a\r\n@@ -1 +1 @@\r\n-1\r\n+2")

    assert workspace.deile("apply", str(patch)).code == 0
    assert (workspace.project / "a").read_bytes() == b"2\n"


def test_a_tracked_but_ignored_file_is_covered_in_a_linked_worktree(workspace):
    workspace.commit({".gitignore": "*.local\n", "forced.local": "tracked"})
    workspace.git("worktree", "add", "../linked")
    workspace.project = workspace.project.parent / "linked"
    turn(workspace, bash("rm forced.local"))

    assert workspace.deile("undo", "--json").result["paths"] == ["forced.local"]


def test_an_undo_that_stopped_halfway_can_be_redone_and_tried_again(workspace):
    workspace.write({"a": "old"})
    before = file_states(workspace.project)
    turn(workspace, bash("echo new > a; touch b"))
    (git := workspace.home / "git").write_text(
        f'#!/bin/sh\ncase "$*" in *checkout-index*) exit 1; esac\nexec {shutil.which("git")} "$@"\n'
    )
    git.chmod(0o755)
    workspace.env["PATH"] = f"{workspace.home}:{workspace.env['PATH']}"
    assert "Only some files" in workspace.deile("undo").stderr
    git.unlink()

    assert [workspace.deile("undo", *words).code for words in (["--redo"], [])] == [0, 0]
    assert file_states(workspace.project) == before
