"""Files are copied in bulk, or not again, to save time. Undo must still have the bytes that were on the disk."""

import os
import shutil
import subprocess

from deile.testing import Say, call

KEY = "sk-ant-" + "a1B2" * 10


def bash(command):
    return call("bash_execute", command=command)


def write(path, content):
    return call("write_file", file_path=path, content=content, overwrite=True)


def file_states(directory):
    files = [path for path in directory.rglob("*") if ".git" not in path.parts and path.is_file()]
    return {path: (path.read_bytes(), path.lstat().st_mode) for path in files}


def run_turn(workspace, server, *replies):
    server.script(*replies, Say("Done."))
    ran = workspace.deile("--json", "--yes", "Work on it")
    assert ran.code == 0 and "Continuing without" not in ran.stderr, ran.stderr
    assert all(event["ok"] for event in ran.events if event["type"] == "tool_finished"), ran.stdout


def test_a_large_project_comes_back_byte_for_byte_without_its_repository_and_without_a_stored_key(workspace):
    workspace.configure({"sandbox.mode": "off"})
    workspace.commit({".gitattributes": "crlf text\nident ident\nupper filter=upper\n"})
    workspace.git("config", "filter.upper.clean", "tr a-z A-Z")
    converted = {"src/crlf": "a\r\n", "src/ident": "$Id: old $\n", "src/upper": "lower\n"}
    many = {f"src/{number}": str(number) for number in range(1001)}
    heavy = {f"src/heavy{number}": b"\0%d" % number * 490_000 for number in range(10)}
    odd = {"src/empty": "", "src/large": b"\1" * 1_100_000, "src/hidden": "old", "src/with key": f"key = '{KEY}'\n"}
    workspace.write(many)
    workspace.commit(converted | heavy | odd)
    workspace.git("update-index", "--assume-unchanged", "src/hidden")
    workspace.write({"src/hidden": "new"})
    (workspace.project / "src/crlf").chmod(0o600)
    (workspace.project / "src/link").symlink_to("with key")
    before = file_states(workspace.project)
    workspace.use_tools(bash("echo src | xargs rm -r"))
    assert not (workspace.project / "src").exists()
    shutil.rmtree(workspace.project / ".git")

    [store] = workspace.deile_home.glob("checkpoints/*")
    dump = ["git", f"--git-dir={store}", "cat-file", "--batch-all-objects", "--batch"]
    stored = subprocess.run(dump, capture_output=True, check=True).stdout
    assert (b"key = '" in stored, KEY.encode() in stored) == (True, False)
    assert len(list(store.glob("objects/??/*"))) < 100
    assert workspace.deile("undo").code == 0
    assert file_states(workspace.project) == before


def test_what_another_session_writes_between_two_steps_is_not_undone_with_them(workspace, server):
    workspace.write({"old": "old"})

    def other_session():
        workspace.use_tools(write("theirs", "theirs"))

    run_turn(workspace, server, Say("", [bash("env touch a")]), Say("", [bash("env touch b")], before=other_session))

    assert workspace.deile("undo", "--json").result["paths"] == ["theirs"]
    patch = workspace.deile("patch").stdout
    assert ("b/b" in patch, "theirs" in patch) == (True, False)


def test_a_file_whose_directory_was_away_for_a_step_is_copied_again(workspace, server):
    workspace.write({"lib/code.py": "old"})
    lib, away = workspace.project / "lib", workspace.project / "away"

    def put_file_in_its_place():
        lib.rename(away)
        lib.write_text("a file")

    def put_back():
        lib.unlink()
        away.rename(lib)

    run_turn(
        workspace,
        server,
        Say("", [bash("env true")]),
        Say("", [write("lib", "a file")], before=put_file_in_its_place),
        Say("", [write("lib/code.py", "new")], before=put_back),
    )

    assert workspace.deile("undo").code == 0
    assert (lib / "code.py").read_text() == "old"


def test_a_file_tool_starts_git_three_times_once_the_session_is_under_way(workspace, server):
    log = workspace.home / "git.log"
    workspace.write({"../bin/git": f'#!/bin/sh\necho "$3" >> {log}\nexec {shutil.which("git")} "$@"\n'})
    (workspace.project / "../bin/git").chmod(0o755)
    workspace.env["PATH"] = f"{workspace.project.parent / 'bin'}{os.pathsep}{workspace.env['PATH']}"
    first = Say("", [write("a", "1"), write("b", "2")])
    run_turn(workspace, server, first, Say("", [write("c", "3"), write("a", "4")], before=log.unlink))

    assert log.read_text().split() == ["update-index", "write-tree", "diff-tree"] * 2
    assert workspace.deile("undo", "--json").result["paths"] == ["a", "b", "c"]
