"""Git LFS, other clean filters, tags and submodules."""

import hashlib
import shutil
from pathlib import Path

import pytest
from sites.loopback import Reply
from team import NOVA

from deile.testing import Say, call

pytestmark = pytest.mark.slow

LFS_RULE = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
ROT13 = "tr a-z n-za-m"


def runs(server, command):
    server.script(Say("", [call("bash_execute", command=command)], when="Stage: implement\n"))


def history(workspace):
    return workspace.git("log", "--all", "--patch", "--text")


def use_lfs(project, workspace, scope="--local"):
    workspace.git("lfs", "install", *([scope] if scope == "--local" else []))
    project.base = workspace.commit({".gitattributes": LFS_RULE, "old.bin": "old data\n", "other.bin": "other\n"})


def use_filter(project, workspace, scope="--local", rules=".gitattributes"):
    for key, value in {"clean": ROT13, "smudge": ROT13, "required": "true"}.items():
        workspace.git("config", scope, f"filter.crypt.{key}", value)
    workspace.write({rules: "*.secret filter=crypt\n"})
    tracked = {rules: "*.secret filter=crypt\n"} if rules == ".gitattributes" else {}
    project.base = workspace.commit({**tracked, "old.secret": "ancient\n"})


@pytest.mark.parametrize("scope", ["--local", "--global"])
@pytest.mark.soak
def test_lfs_files_are_committed_as_pointers_and_their_objects_arrive(project, workspace, server, needs, scope):
    needs("git-lfs")
    use_lfs(project, workspace, scope)
    raw = "git update-index --add --cacheinfo 100644,$(git hash-object -w --no-filters raw.bin),raw.bin"
    runs(server, f"echo 'raw data' > raw.bin; {raw}; git commit -m Raw; echo 'old data' > old.bin")
    runs(server, "echo 'new data' > new.bin; git mv other.bin moved.bin")
    project.fix()
    ran = project.solve()

    assert ran.code == 0, ran.stderr
    contents = [(workspace.project / f"{name}.bin").read_text() for name in ("new", "raw", "moved")]
    assert contents == ["new data\n", "raw data\n", "other\n"]
    assert (" data\n" in history(workspace), workspace.git("diff", project.base, "--", "old.bin")) == (False, "")


@pytest.mark.parametrize("damage", ["echo 'bad data' > $object", "mv $object real; ln -s $PWD/real $object"])
def test_an_lfs_object_that_is_damaged_or_a_link_goes_back(project, workspace, server, needs, damage):
    needs("git-lfs")
    use_lfs(project, workspace)
    workspace.configure({"pipeline.default_max_retries": 0})
    add = "echo 'new data' > new.bin; git add new.bin; git show :new.bin > pointer; mv pointer new.bin"
    runs(server, f"{add}; object=$(find .git/lfs/objects -type f); chmod u+w $object; {damage}")
    project.fix()

    assert "object is missing or damaged" in project.solve().result["text"]
    assert workspace.git("branch", "--list", "auto/*") == ""


def test_without_git_lfs_a_new_lfs_file_blocks_the_issue(project, workspace, server, tmp_path):
    project.base = workspace.commit({".gitattributes": LFS_RULE})
    (programs := tmp_path / "bin").mkdir()
    for program in [*Path(shutil.which("git")).parent.iterdir(), Path(shutil.which("sh"))]:
        if program.name != "git-lfs" and not (programs / program.name).is_symlink():
            (programs / program.name).symlink_to(program)
    workspace.env["PATH"] = str(programs)
    project.attempt({"new.bin": "new data\n"})

    assert "new.bin belongs in Git LFS, but git-lfs is not installed" in project.solve().result["text"]
    assert "new data" not in history(workspace)


@pytest.mark.soak
def test_an_lfs_object_reaches_a_hosted_forge_before_the_commit(team, needs, tmp_path):
    needs("git-lfs")
    team.site.push({".gitattributes": LFS_RULE})
    uploads, serve_git = {}, team.site._git

    def branch_is_pushed():
        """Read from the disk, for the server answers one request at a time."""
        return any(tmp_path.glob("forge/**/refs/heads/auto/issue-1"))

    def serve_lfs(request, path):
        if "/info/lfs/" not in request.path:
            return serve_git(request, path)
        if not request.headers.get("authorization"):
            return Reply(401)
        if request.method == "PUT":
            uploads[request.path.rpartition("/")[2]] = request.body, branch_is_pushed()
            return Reply(200)
        store = team.site.address + request.path.removesuffix("batch")
        objects = [{**one, "actions": {"upload": {"href": store + one["oid"]}}} for one in request.json["objects"]]
        return Reply(200, {"objects": objects}, {"Content-Type": "application/vnd.git-lfs+json"})

    team.site._git = serve_lfs
    team.model.on("implement", files={"new.bin": "new data\n"}, summary="Added it.")
    pushed_by_review = []
    team.model.on("pr_review", verdict="approve", before=lambda: pushed_by_review.append(branch_is_pushed()))
    ran = team.workspace.deile("solve", str(team.site.open_issue("Add it", "", [NOVA])))

    assert ran.code == 0, ran.stderr
    assert uploads == {hashlib.sha256(b"new data\n").hexdigest(): (b"new data\n", False)}
    assert pushed_by_review == [True]


@pytest.mark.parametrize(
    ("scope", "rules"),
    [("--local", ".gitattributes"), ("--global", ".gitattributes"), ("--local", ".git/info/attributes")],
)
@pytest.mark.soak
def test_a_new_file_is_stored_through_the_users_filter_and_is_in_no_commit(project, workspace, server, scope, rules):
    use_filter(project, workspace, scope, rules)
    runs(
        server, "echo hunter > gone.secret; git add -A; git commit -m Mine; rm gone.secret; mv old.secret moved.secret"
    )
    project.attempt({"new.secret": "hunter\n", "test_new.py": "assert False\n"})
    project.attempt({"new.secret": "hunter\n", "calc.py": project.fixed, "test_new.py": project.new_test})
    ran = project.solve()

    assert ran.code == 0, ran.stderr
    assert (project.on_main("new.secret"), "hunter" in history(workspace)) == ("uhagre\n", False)
    assert [(workspace.project / f"{name}.secret").read_text() for name in ("new", "moved")] == [
        "hunter\n",
        "ancient\n",
    ]


@pytest.mark.soak
def test_a_change_cannot_take_a_file_out_of_the_filter(project, workspace, server):
    use_filter(project, workspace)
    runs(server, "git config filter.crypt.clean cat; rm .gitattributes; echo hunter > new.secret")
    project.fix()
    project.solve()

    assert ("uhagre" in history(workspace), "hunter" in history(workspace)) == (True, False)


@pytest.mark.parametrize(
    ("config", "edit", "cause"),
    [
        (["--remove-section", "filter.crypt"], "echo hunter > new.secret", "not set up here"),
        (["filter.crypt.clean", "echo locked >&2; false"], "echo hunter > new.secret", "the filter fails (locked"),
        ([], "echo hunter >> old.secret", "seen only its stored form"),
        ([], "echo '*.key filter=crypt' >> .gitattributes; echo hunter > new.key", "no such rule"),
        (["filter.crypt.clean", "sh crypt.sh"], "echo cat > crypt.sh; echo hunter > new.secret", "edits crypt.sh"),
    ],
)
@pytest.mark.soak
def test_a_file_that_cannot_be_filtered_safely_blocks_the_issue(project, workspace, server, config, edit, cause):
    use_filter(project, workspace)
    if config:
        workspace.git("config", *config)
    runs(server, edit)
    project.fix()
    text = project.solve().result["text"]

    assert f"{edit.split()[-1]} must be stored through the git filter `crypt`" in text
    assert (cause in text, workspace.git("branch", "--list", "auto/*")) == (True, ""), text


def test_clones_have_the_forges_tags(project, workspace):
    workspace.git("tag", "v1.2")
    project.fix(claims=[{"text": "Has a version", "command": "git describe --tags | grep ^v1.2-"}])

    assert project.solve().code == 0


def test_a_submodule_whose_directory_holds_plain_files_is_delivered_unchanged(project, workspace, server):
    workspace.git("clone", "--quiet", ".", "../library")
    workspace.git("-c", "protocol.file.allow=always", "submodule", "add", "--quiet", "../library", "vendor/library")
    project.base = workspace.commit({"notes.txt": "a submodule\n"})
    workspace.git("config", "--global", "submodule.recurse", "true")
    workspace.write({".git/hooks/pre-commit": "#!/bin/sh\n"})
    (workspace.project / ".git/hooks/pre-commit").chmod(0o755)
    runs(server, "echo plain > vendor/library/notes.txt; mkdir vendor/library/data; echo x > vendor/library/data/x")
    project.fix()

    assert project.solve().code == 0
    assert workspace.git("diff", "--name-only", project.base, "main").split() == ["calc.py", "test_new.py"]
    assert workspace.git("status", "--porcelain") == ""
