"""Checkpoints hold no keys, and are bounded by size, by age and by their sessions."""

import json
import os
import random
import sqlite3
import subprocess
from contextlib import closing

import pytest
from format_1 import saved_home

from deile.testing import call

KEY = "sk-ant-" + "a1B2" * 10
PLAIN_KEY = "q7" * 16
DOTENV = f"ANTHROPIC_API_KEY={KEY}\r\nMISTRAL_API_KEY={PLAIN_KEY}\r\nDEBUG=0\r\n"


def turn(workspace, command):
    [result] = workspace.use_tools(call("bash_execute", command=command))
    assert result["ok"], result


def git(store, *arguments, stdin=b""):
    command = ["git", "--git-dir", store, "--no-replace-objects", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout


def holds_a_key(directory):
    """Whether a key is in any file under `directory`, or in any object of a checkpoint store there."""
    contents = [path.read_bytes() for path in directory.rglob("*") if path.is_file()]
    stores = [path.parent for path in directory.rglob("notes") if "checkpoints" in path.parts]
    contents += [git(store, "cat-file", "--batch", "--batch-all-objects") for store in stores]
    return any(key.encode() in content.replace(b"\0", b"") for key in (KEY, PLAIN_KEY) for content in contents)


def stored_bytes(workspace):
    return sum(path.stat().st_size for path in workspace.deile_home.glob("checkpoints/**/*") if path.is_file())


@pytest.mark.parametrize(("name", "encoding"), [(".env", "utf-8"), ("api/.env.local", "utf-16")])
def test_an_edit_of_a_file_with_keys_is_undone_although_no_key_is_stored(workspace, name, encoding):
    workspace.configure({"sandbox.mode": "off"})
    before = DOTENV.encode(encoding)
    workspace.write({name: before, "config.py": f"KEY = '{KEY}'\n"})
    (workspace.project / name).chmod(0o600)
    turn(workspace, f"sed -i s/DEBUG/TRACE/ {name}; printf 'xx' >> {name}; echo more >> config.py")
    assert not holds_a_key(workspace.deile_home)
    patch = workspace.deile("patch").stdout

    assert workspace.deile("undo").code == 0
    file = workspace.project / name
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (before, 0o600)
    assert KEY in patch and not holds_a_key(workspace.deile_home)


def test_a_key_that_the_agent_deleted_is_kept_apart_only_until_it_is_back_or_its_session_is_pruned(workspace):
    workspace.write({".env": DOTENV})
    workspace.use_tools(call("delete_file", file_path=".env"))
    assert not holds_a_key(workspace.deile_home / "checkpoints")

    assert workspace.deile("undo").code == 0
    assert (workspace.project / ".env").read_bytes() == DOTENV.encode()
    assert not holds_a_key(workspace.deile_home)
    workspace.deile("undo", "--redo")
    workspace.deile("sessions", "prune", "--older-than", "0")
    assert (holds_a_key(workspace.deile_home), stored_bytes(workspace)) == (False, 0)


def test_a_key_that_the_user_replaced_is_never_restored_as_a_placeholder(workspace):
    workspace.write({".env": DOTENV})
    workspace.use_tools(call("edit_file", file_path=".env", patches=[{"find": "DEBUG=0", "replace": "DEBUG=1"}]))
    rotated = DOTENV.replace(PLAIN_KEY, "z9" * 16).encode()
    workspace.write({".env": rotated})

    assert ".env was left as it is" in workspace.deile("undo", "--force").stderr
    assert (workspace.project / ".env").read_bytes() == rotated


def test_keys_go_from_the_checkpoints_of_the_first_release_which_can_still_be_undone(workspace):
    saved_home.restore(workspace)
    workspace.configure({"undo.max_age_days": 36_500})
    # Add to its store a later turn, as that release recorded it, which edited one file with keys and deleted another.
    [store] = workspace.deile_home.glob("checkpoints/*")

    def snapshot(files):
        blobs = {name: git(store, "hash-object", "-w", "--stdin", stdin=text.encode()) for name, text in files.items()}
        listing = "".join(f"100644 blob {blob.decode().strip()}\t{name}\n" for name, blob in blobs.items())
        tree = git(store, "mktree", stdin=listing.encode()).decode().strip()
        return {"tree": tree, "notes": workspace.ledger("undo.ended")[0]["after"]["notes"]}

    edited = DOTENV.replace("DEBUG=0", "DEBUG=1")
    records = {
        "undo.began": {"id": "keys", "before": snapshot({".env": DOTENV, "old.env": DOTENV})},
        "undo.ended": {"id": "keys", "after": snapshot({".env": edited})},
    }
    with closing(sqlite3.connect(workspace.deile_home / "deile.db")) as database, database:
        for kind, data in records.items():
            database.execute(
                "INSERT INTO ledger SELECT NULL, at, kind, version, session, subject, ? FROM ledger WHERE kind = ?",
                (json.dumps(data), kind),
            )
    workspace.write({".env": edited})
    assert holds_a_key(store.parent)
    workspace.use_tools(call("list_files"))
    assert not holds_a_key(store.parent)

    assert workspace.deile("undo", "--json").result["paths"] == [".env", "old.env"]
    assert [(workspace.project / name).read_bytes() for name in (".env", "old.env")] == [DOTENV.encode()] * 2
    assert workspace.deile("undo", "--json").result["paths"] == ["notes.txt"]
    assert not holds_a_key(workspace.deile_home)


def test_a_file_that_changes_each_turn_pushes_out_the_oldest_checkpoints(workspace):
    workspace.configure({"undo.max_size_mb": 1})
    versions = [random.Random(seed).randbytes(300_000) for seed in range(7)]
    workspace.write({"model.bin": versions[0]})
    for version in versions[1:]:
        (workspace.home / "next").write_bytes(version)
        turn(workspace, "cp ~/next model.bin")
        assert stored_bytes(workspace) < 1_000_000 + 310_000

    assert "have been pruned" in workspace.deile("undo", "--since", "2020-01-01").stderr
    assert (workspace.project / "model.bin").read_bytes() in versions[1:-2]


def test_old_checkpoints_go_even_from_a_project_that_is_no_longer_used(workspace):
    turn(workspace, "touch a")
    [stamp] = workspace.deile_home.glob("checkpoints/*/pruned")
    os.utime(stamp, (0, 0))
    workspace.configure({"undo.max_age_days": 1e-9})
    abandoned, workspace.project = workspace.project, workspace.project.with_name("other")
    abandoned.rename(workspace.project)
    turn(workspace, "touch b")

    assert not stamp.parent.exists()
    assert workspace.deile("undo", "--json").result["paths"] == ["b"]


def test_pruning_sessions_frees_their_files_and_spares_a_held_sessions_checkpoints(workspace):
    # With over 1,000 files, the first snapshot is stored as one pack.
    workspace.write({"big": random.Random(0).randbytes(500_000), **{f"src/{n}": str(n) for n in range(1001)}})
    turn(workspace, "env rm big")
    turn(workspace, "rm src/7")
    latest = workspace.deile("sessions", "list", "--json").result["sessions"][0]["id"]
    workspace.deile("sessions", "hold", latest)
    before = stored_bytes(workspace)
    workspace.deile("sessions", "prune", "--older-than", "0")

    assert stored_bytes(workspace) < before - 400_000
    assert workspace.deile("undo", "--json").result["paths"] == ["src/7"]
    assert "nothing to undo" in workspace.deile("undo").stderr
