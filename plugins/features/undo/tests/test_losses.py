"""What a call destroys is restored. Where it cannot be, the call is a question first, and undo names the loss."""

import os
import shutil
import subprocess

import pytest

from deile.testing import call


def bash(command):
    return call("bash_execute", command=command)


def sparse(file, size):
    file.parent.mkdir(exist_ok=True)
    with file.open("wb") as stream:
        stream.truncate(size)


@pytest.fixture(autouse=True)
def project(workspace):
    workspace.commit({".gitignore": "*.db\ndata/\nbuild/\nnode_modules/\n", "code.py": "old"})
    workspace.configure({"permissions.allow": ["bash_execute"]})


def turn(workspace, *calls):
    results = workspace.use_tools(*calls, yes=False)
    assert all(result["ok"] for result in results), results


def test_what_git_clean_deletes_comes_back(workspace):
    files = {"app.db": b"\0rows", 'data/caf\xe9 "1".csv': b"1", "build/out.o": b"o", "draft.txt": b"d"}
    workspace.write({**files, "node_modules/left/pad.js": ""})
    sparse(workspace.project / "medium.db", 11_000_000)
    (workspace.project / "data/empty").mkdir()
    (workspace.project / "data").chmod(0o700)
    turn(workspace, bash("git clean -fdxq"))
    assert not (workspace.project / "app.db").exists()

    assert workspace.deile("undo", "--json").result["lost"] == ["node_modules"]
    assert {name: (workspace.project / name).read_bytes() for name in files} == files
    assert (workspace.project / "medium.db").stat().st_size == 11_000_000
    assert ((workspace.project / "data").stat().st_mode & 0o777, (workspace.project / "data/empty").is_dir()) == (
        0o700,
        True,
    )


def test_a_call_that_would_destroy_what_undo_cannot_copy_is_a_question_despite_an_allow_rule(workspace):
    big = workspace.project / "data/big.db"
    sparse(big, 60_000_000)
    workspace.write({"backup/big.db": "older"})
    commands = [
        *(
            "git clean -fdx",
            "git -C data clean -fdX big.db",
            "rm -r data",
            "cd data && rm -f *.db",
            "nice rm data/big.db",
        ),
        *("bash -c 'rm -rf ./data/'", "find . -name '*.db' -delete", "find . -name data -exec rm -r {} +"),
        *("mv code.py data/big.db", "cp code.py data/big.db", ": > data/big.db", "truncate -s 0 data/big.db"),
        *("dd if=code.py of=data/big.db", "sed -i d data/big.db"),
        *("mv data/big.db /tmp/", "mv data $TMPDIR/", "mv data old && mv old older && rm older/big.db"),
        *("cp -r backup/. data/", "cp -rT backup data"),
    ]
    calls = [*map(bash, commands), call("delete_file", file_path="data/big.db"), bash("rm -rf .git")]
    *results, repository = workspace.use_tools(*calls, yes=False)

    assert [result["text"] for result in results if "undo could not restore data/big.db" not in result["text"]] == []
    assert "undo could not restore .git" in repository["text"]
    assert big.stat().st_size == 60_000_000
    assert "undo could not restore" in workspace.deile("permissions", "check", "bash_execute", "rm -r data").stdout

    workspace.use_tools(bash("git clean -fdx"), yes=True)
    assert "cannot be restored: data/big.db" in workspace.deile("undo").stderr


def test_a_call_that_destroys_nothing_of_that_kind_is_no_question(workspace):
    sparse(workspace.project / "data/big.db", 60_000_000)
    sparse(workspace.project / "node_modules/big.node", 60_000_000)
    (workspace.project / "link").symlink_to("data")
    commands = [
        *("rm link", "rm -r node_modules", "git clean -fd", "git clean -ndx", "git clean -fdx -e data -e other"),
        *("find . -name '*.pyc' -delete", "cp code.py data", "echo | tee /dev/stderr", "mv data/big.db data/moved.db"),
        *("echo more >> data/moved.db", "git reset --hard", "mv code.py /tmp/"),
        "find . -name __pycache__ -exec rm -rf {} +",
    ]
    turn(workspace, *map(bash, commands))

    assert (workspace.project / "data/moved.db").exists()


def test_so_is_discarding_a_large_files_changes_or_deleting_an_unknown_directory(workspace):
    workspace.commit({"assets/model.bin": "small"})
    sparse(workspace.project / "assets/model.bin", 60_000_000)
    commands = ["git restore assets", "git checkout -- .", "git reset --hard", 'D=assets; rm -rf "$D"']
    results = workspace.use_tools(*map(bash, [*commands, "mv .git /tmp/old"]), yes=False)

    assert all("undo could not restore" in result["text"] for result in results)
    assert all("assets/model.bin" in result["text"] for result in results[:-1])


def test_code_inside_a_virtual_environment_is_restored(workspace):
    workspace.write({"app/pyvenv.cfg": "", "app/main.py": "mine"})
    turn(workspace, bash("rm -rf app"))

    assert workspace.deile("undo").code == 0
    assert (workspace.project / "app/main.py").read_text() == "mine"


def test_a_key_of_any_shape_stays_out_of_checkpoints(workspace):
    text = 'DB_PASSWORD=p@ssw0rd-hunter2\nSECRET_KEY="insecure-x#9f(2k! hunter2"\r\napi_key=lowercase-hunter2\n'
    workspace.write({"api/.env": text})
    turn(workspace, bash("mv api/.env api/env.bak"))
    [store] = (path.parent for path in workspace.deile_home.glob("checkpoints/**/HEAD"))
    dump = ["git", f"--git-dir={store}", "cat-file", "--batch-all-objects", "--batch"]
    stored = subprocess.run(dump, capture_output=True, check=True).stdout

    assert (b"DB_PASSWORD=" in stored, b"hunter2" in stored) == (True, False)
    assert workspace.deile("undo").code == 0
    assert (workspace.project / "api/.env").read_bytes() == text.encode()


def test_what_a_script_destroys_is_restored_if_small_and_otherwise_named(workspace):
    workspace.write({"app.db": "rows", "new/data/seed.csv": "1", "build/out": ""})
    for name in ("data/big.bin", "cut.db"):
        sparse(workspace.project / name, 60_000_000)
    workspace.write({"reset.sh": "rm -r data new/data build; : > app.db; : > cut.db"})
    turn(workspace, bash("sh reset.sh"))
    result = workspace.deile("undo", "--json").result

    assert (result["paths"], result["lost"]) == (["app.db", "new/data/seed.csv"], ["build", "cut.db", "data/big.bin"])
    assert (workspace.project / "app.db").read_text() == "rows"


def test_a_change_through_a_hard_link_is_undone_under_both_names(workspace):
    os.link(workspace.project / "code.py", workspace.project / "twin.py")
    turn(workspace, bash("echo new > code.py"))

    assert workspace.deile("undo", "--json").result["paths"] == ["code.py", "twin.py"]


@pytest.mark.parametrize("excess", ["bytes", "files"])
def test_a_project_with_too_much_to_copy_keeps_undo_for_its_code_and_for_named_files(workspace, excess):
    if excess == "files":
        workspace.configure({"undo.max_files": 20})
    for number in range(55):
        sparse(workspace.project / f"samples/{number}", 40_000_000 if excess == "bytes" else 1)
    workspace.write({"samples/notes.txt": "old"})
    write = call("write_file", file_path="samples/notes.txt", content="new", overwrite=True)
    turn(workspace, bash("echo code.py samples/1 | xargs rm"), write)
    result = workspace.deile("undo", "--json").result

    assert (result["paths"], result["lost"]) == (["code.py", "samples/notes.txt"], ["samples/1"])
    assert (workspace.project / "samples/notes.txt").read_text() == "old"
    assert "undo could not restore samples" in workspace.use_tools(bash("rm -r samples"), yes=False)[0]["text"]


def overwrite(pattern, content):
    def damage(store):
        for file in filter(os.path.isfile, store.glob(pattern)):
            file.unlink()
            file.write_bytes(content)

    return damage


DAMAGES = {
    "an emptied index": overwrite("index", b""),
    "emptied objects": overwrite("objects/*/*", b""),
    "no objects": lambda store: list(map(shutil.rmtree, store.glob("objects/??"))),
    "noise everywhere": overwrite("**/*", b"\x01noise"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_store_repairs_itself(workspace, damage):
    turn(workspace, bash("env touch first"))
    [store] = workspace.deile_home.glob("checkpoints/*")
    DAMAGES[damage](store)
    turn(workspace, bash("echo code.py | xargs rm"))

    assert workspace.deile("undo", "--json").result["paths"] == ["code.py"]
    assert (workspace.project / "code.py").read_text() == "old"
    if damage == "an emptied index":
        assert workspace.deile("undo", "--json").result["paths"] == ["first"]
