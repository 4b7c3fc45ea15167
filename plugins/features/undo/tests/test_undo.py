import os
import signal

import pytest

from deile.testing import Say, call


def picture(folder):
    """Every file's bytes and mode, and every link's target."""
    paths = [path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts]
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
    before = picture(workspace.project)
    edit = call("edit_file", file_path="edit.txt", patches=[{"find": "red", "replace": "teal"}])
    turn(workspace, edit, bash("rm -r private"), call("write_file", file_path="new/made.txt", content="made\n"))
    after = picture(workspace.project)
    assert len(before.items() ^ after.items()) == 4
    assert "+made" in workspace.deile("diff").stdout

    assert workspace.deile("undo").code == 0
    assert picture(workspace.project) == before
    assert not (workspace.project / "new").exists()
    assert workspace.deile("undo", "--redo").code == 0
    assert picture(workspace.project) == after


def test_the_users_git_folder_is_never_written(workspace):
    workspace.commit({"a.txt": "one\n"})
    workspace.write({"a.txt": "staged\n"})
    workspace.git("add", "a.txt")
    workspace.write({"a.txt": "unstaged\n"})
    before = picture(workspace.project / ".git")
    turn(workspace, bash("echo agent > a.txt"))
    workspace.deile("undo")

    assert (workspace.project / "a.txt").read_text() == "unstaged\n"
    assert picture(workspace.project / ".git") == before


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
    before = picture(workspace.project)
    script = "chmod 644 run.sh; rm -r link swap folder vendor/lib/x.py caf* :*; mkdir swap; touch swap/a link"
    turn(workspace, bash(f"{script}; ln -s {outside} folder"))

    assert workspace.deile("undo").code == 0
    assert picture(workspace.project) == before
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


def test_ignored_files_are_covered_when_named_or_tracked_and_never_swept_away(workspace):
    workspace.commit({".gitignore": "*.local\n", "forced.local": "tracked"})
    workspace.write({"named.local": "old", "precious.local": "only copy"})
    before = picture(workspace.project)
    rewrite = bash("sed -i d forced.local .gitignore; echo '*.local' > .gitignore")
    turn(workspace, rewrite, bash("echo new > named.local"), bash("echo new > made.local"), bash("sed -i d .gitignore"))

    assert workspace.deile("undo").code == 0
    assert picture(workspace.project) == before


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
    before = picture(workspace.project)
    turn(workspace, bash(r"printf 'two\r\n' >> a.txt; printf '\0\1' > blob; rm gone; mv moved here"))
    after, patch = picture(workspace.project), str(workspace.home / "fix.patch")
    assert workspace.deile("patch", patch).code == 0
    assert workspace.deile("patch", patch).code == 2
    workspace.deile("undo")

    assert workspace.deile("apply", patch).code == 0
    assert picture(workspace.project) == after
    assert workspace.deile("apply", patch).code == 1
    workspace.deile("undo")
    assert picture(workspace.project) == before


@pytest.mark.parametrize("path", ["../escaped", ".git/hooks/pre-commit"])
def test_a_patch_stays_inside_the_project(workspace, path):
    ran = workspace.deile("apply", "-", stdin=f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n")

    assert (ran.code, (workspace.project / path).exists()) == (1, False)
