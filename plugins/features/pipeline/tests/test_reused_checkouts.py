"""In a large repository, each stage's checkout is made from the files of an earlier one. Nothing else comes along."""

import asyncio
import json
import shlex
import subprocess
import threading
from types import SimpleNamespace

import pytest
from team import BUGGY, FIXED, NEW_TEST, NOVA, OLD_TEST, VERIFY, Model

from deile._settings import declared
from deile.api import Git
from deile.testing import Workspace
from deile_support.checkouts import Checkouts, CloneRequest
from deile_support.tree_record import shows_every_change

pytestmark = pytest.mark.slow

FILES = {f"data/{n // 20}/{n % 20}.txt": f"file {n:03}\n" for n in range(240)}
# Each run of this logs all that it can see of the checkout, and then changes the checkout in every way that it knows.
LOOK_AND_PLANT = """
import json, mmap, os, subprocess, sys
from pathlib import Path

def describe(path):
    content = os.readlink(path) if path.is_symlink() else path.read_bytes().decode() if path.is_file() else None
    return oct(path.lstat().st_mode), content, None if path.is_dir() else path.lstat().st_nlink

checkout = f"{sys.argv[1]} {os.stat('.git/HEAD').st_ctime_ns}"
if os.path.exists(LOG) and checkout in Path(LOG).read_text():
    sys.exit()  # The proof repeats new tests in one checkout.

seen = {str(path): describe(path) for path in Path("data").rglob("*")}
seen["in the future"] = os.stat("data/8").st_mtime > 4e9
seen["ignored"] = [name for name in ("planted.log", "test_withheld.py") if os.path.exists(name)]
seen["in git"] = [name for name in ("planted", "objects/pack/planted") if os.path.exists(f".git/{name}")]
seen["hidden from git"] = subprocess.getoutput("git ls-files -v | grep -v ^H")
seen["sound"] = subprocess.getoutput("git fsck --no-dangling 2>&1")
with open(LOG, "a") as log:
    written = os.stat("data/11/0.txt").st_ctime_ns
    print(json.dumps({"who": sys.argv[1], "checkout": checkout, "seen": seen, "written": written}), file=log)

if sys.argv[2:] == ["plant"]:
    before = os.stat("data/0/0.txt")
    Path("data/0/0.txt").write_text("FORGED!!\\n")
    os.utime("data/0/0.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.utime("data/8", (5e9, 5e9))
    with open("data/0/1.txt", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] += 1
    os.system('''
        git update-index --skip-worktree data/0/0.txt
        chmod +x data/0/2.txt; chmod 444 data/0/3.txt; chmod 711 data/1
        rm data/0/4.txt; ln -sf 6.txt data/0/5.txt; ln data/0/7.txt data/0/link.log
        mv data/2 data/swap; mv data/3 data/2; mv data/swap data/3; mv data/4 data/5/.git
        rm -r data/6; ln -s "$OUTSIDE" data/6
        mkdir data/empty; mkfifo data/7/pipe.log; echo x > planted.log; echo '* eol=crlf' > data/.gitattributes
        echo x > .git/planted; echo x > .git/objects/pack/planted
    '''.replace("$OUTSIDE", os.path.dirname(LOG)))
    if sys.argv[1] == "pr_review":
        for pack in Path(".git/objects/pack").glob("*.pack"):
            pack.chmod(0o644)
            pack.write_bytes(bytes(pack.stat().st_size))
"""
# This logs where the checkout differs from one that git writes into an empty directory, and what is there instead.
COMPARE = """
import json, os, subprocess, sys, tempfile
from pathlib import Path

def describe(path):
    return path.lstat().st_mode, os.readlink(path) if path.is_symlink() else path.is_file() and path.read_text()

def listing(root):
    names = [path.relative_to(root) for path in Path(root).rglob("*")]
    return {str(name): describe(root / name) for name in names if name.parts[0] != ".git"}

def git(*arguments):
    return subprocess.check_output(["git", *arguments], text=True, env={**os.environ, "GIT_LFS_SKIP_SMUDGE": "1"})

with tempfile.TemporaryDirectory() as directory:
    git("checkout-index", "--all", f"--prefix={directory}/")
    fresh, seen = listing(directory), listing(".")
names = [name for name in fresh | seen if fresh.get(name) != seen.get(name)]
different = {name: seen[name][1] if name in seen else None for name in names}
entry = {"who": sys.argv[1], "different": different, "created": subprocess.getoutput("stat -c %w data/11/0.txt")}
entry["staged"] = git("diff", "--cached", "--name-only", "--no-renames", "HEAD").split()
with open(LOG, "a") as log:
    log.write(json.dumps(entry) + "\\n")
"""
RESHAPE = (
    "rm -r data/0; mv data/1 data/renamed; rm -r data/2; ln -s 3 data/2; rm -r data/4; echo file > data/4; "
    "ln -sf 1.txt data/5/0.txt; rm data/6/0.txt; mkdir data/6/0.txt; echo inner > data/6/0.txt/inner; "
    "chmod +x data/7/0.txt; chmod -x run.sh; rm link; mkdir link; echo own > link/0.txt"
)


@pytest.fixture
def large(workspace, server, needs, tmp_path):
    """Returns the model, and a function that reads the log."""
    needs("bwrap")
    if not shows_every_change(tmp_path):
        pytest.skip("Checkouts are not reused on this file system.")
    log = workspace.home.parent / "looks" / "log"
    log.parent.mkdir()
    script = f"LOG = {str(log)!r}\n{LOOK_AND_PLANT}"
    workspace.commit({**FILES, "calc.py": BUGGY, "test_old.py": OLD_TEST, ".gitignore": "*.log\n", "look.py": script})
    verify = f"python3 -SB look.py tests plant; {VERIFY}"
    workspace.configure({"pipeline.verify": [verify], "model.preferred": "openai:gpt-5.4"})
    workspace.configure({"sandbox.writable": [str(log.parent)]})
    return Model(server), lambda: [json.loads(line) for line in log.read_text().splitlines()]


@pytest.fixture
def compared(large, workspace):
    """As `large`, but `look` compares the files with fresh ones."""
    log = workspace.home.parent / "looks" / "log"
    workspace.commit({"look.py": f"LOG = {str(log)!r}\n{COMPARE}"})
    workspace.configure({"pipeline.verify": [f"{look('tests')} || exit 1; {VERIFY}"]})
    return large


def compare_in_stages(model, then):
    """Stages whose changes are discarded also run the command `then`."""
    answers = {
        "classify": {"verdict": "clear", "type": "feature", "reason": "Clear."},
        "acceptance": {},
        "pr_review": {"verdict": "approve"},
        "follow_ups": {"issues": []},
    }
    for stage, answer in answers.items():
        model.on(stage, run=look(stage) if stage == "acceptance" else f"{look(stage)}; {then}", **answer)


def times_written(looks):
    return len({entry["created"] for entry in looks})


def look(stage, *options):
    return shlex.join(["python3", "-SB", "look.py", stage, *options])


def clones(workspace):
    return list(workspace.deile_home.rglob("look.py"))


def test_nothing_that_a_worker_or_a_test_plants_reaches_a_later_stage(large, workspace):
    model, looks = large
    model.on("classify", run=look("classify", "plant"), verdict="clear", type="feature", reason="Clear.")
    tests = {"test_new.py": NEW_TEST, "test_withheld.py": NEW_TEST.replace("5) == 10", "6) == 12")}
    model.on("acceptance", files=tests, run=look("acceptance"), withheld=["test_withheld.py"])
    model.on("implement", files={"calc.py": FIXED}, run=look("implement"), summary="Multiplied.")
    model.on("pr_review", run=look("pr_review", "plant"), verdict="approve")
    model.on("follow_ups", run=look("follow_ups"), issues=[])

    ran = workspace.deile("solve", "double(5) gives 7")

    assert ran.code == 0, ran.stdout + ran.stderr
    first, *later = looks()
    assert {entry["who"] for entry in later} >= {"tests", "acceptance", "implement", "pr_review", "follow_ups"}
    assert sum(entry["who"] == "tests" for entry in later) >= 2
    for entry in later:
        if entry["who"] in ("tests", "acceptance"):  # These two may have the withheld tests.
            entry["seen"]["ignored"] = [name for name in entry["seen"]["ignored"] if name != "test_withheld.py"]
        assert entry["seen"] == first["seen"], entry["who"]
    assert len({entry["written"] for entry in (first, *later)}) == 2  # The implementer's, and one for all the others.
    assert not clones(workspace)


def test_a_cancelled_clone_ends_as_cancelled_and_leaves_nothing(large, workspace, tmp_path):
    workspace.commit({f"more/{n}": str(n) for n in range(1000)})
    app = SimpleNamespace(settings={declared.SANDBOX: "on"}, home=workspace.deile_home)
    source = Git(workspace.project, workspace.env)
    request = CloneRequest(source, tmp_path / "clone", workspace.git("rev-parse", "HEAD"), "work")
    spares = tmp_path / "spares"

    async def cancel_while_objects_are_copied():
        checkouts = Checkouts(app)
        async with checkouts.reusing(spares):
            async with checkouts.temporary_clone(request):
                pass
            cloning = asyncio.create_task(checkouts.clone(request))
            while not cloning.done() and not any(spares.glob("*/clone/.git/objects/??")):
                await asyncio.sleep(0.001)
            cloning.cancel()
            with pytest.raises(asyncio.CancelledError):
                await cloning
            await asyncio.sleep(0.3)  # A thread that was left running would write more.
            assert list(spares.iterdir()) == []

    asyncio.run(cancel_while_objects_are_copied())


def test_new_attributes_apply_to_files_that_did_not_change(large, workspace):
    model, looks = large
    model.on("implement", files={".gitattributes": "data/11/* eol=crlf\n"}, summary="Windows needs them so.")
    model.on("pr_review", run=look("pr_review"), verdict="approve")
    model.on("acceptance", files={"test_new.py": OLD_TEST})

    workspace.deile("solve", "Use CRLF")

    contents = {entry["who"]: entry["seen"]["data/11/0.txt"][1] for entry in looks()}
    assert (looks()[0]["seen"]["data/11/0.txt"][1], contents["tests"]) == ("file 220\n", "file 220\r\n")


@pytest.mark.soak
def test_what_a_killed_run_kept_is_never_used_and_is_removed(large, workspace):
    model, looks = large
    model.on("acceptance", files={"test_new.py": OLD_TEST})
    model.on("implement", before=lambda: solving.kill())
    with workspace.start("solve", "Add it") as solving:
        solving.communicate()
    [spare] = workspace.deile_home.glob("pipeline/*/spare/*/files")
    (spare / "data/11/0.txt").write_text("tampered\n")
    model.forget_last_rule()

    assert workspace.deile("solve", "Add it").code == 0
    assert all(entry["seen"] == looks()[0]["seen"] for entry in looks())
    assert not clones(workspace)

    (spare / "data").mkdir(parents=True)
    assert workspace.deile("pipeline", "clean").code == 0
    assert not spare.exists()


@pytest.mark.soak
def test_sources_look_newer_than_what_set_up_built_without_being_written_again(large, workspace):
    model, looks = large
    is_newer = "test data/11/0.txt -nt out && test data/11/0.txt -nt out/built"
    verify = f"{is_newer} && python3 -SB look.py tests; {VERIFY}; sleep 2"
    workspace.configure({"pipeline.setup": ["mkdir out && touch out/built"], "pipeline.verify": [verify]})
    model.on("classify", run=look("classify"), verdict="clear", type="feature", reason="Clear.")
    model.on("pr_review", run=f"{is_newer} && {look('pr_review')}", verdict="approve")
    model.on("follow_ups", run=look("follow_ups"), issues=[])

    assert workspace.deile("solve", "Add it").code == 0

    assert [entry["who"] for entry in looks()] == ["tests", "classify", "tests", "pr_review", "follow_ups"]
    assert len({entry["written"] for entry in looks()[2:]}) == 1


@pytest.mark.soak
def test_a_change_of_types_and_modes_is_checked_out_as_in_a_fresh_clone(compared, workspace):
    model, looks = compared
    workspace.write({"run.sh": "#!/bin/sh\n"})
    (workspace.project / "run.sh").chmod(0o755)
    (workspace.project / "link").symlink_to("data/8")
    workspace.git("add", "run.sh", "link")
    base = workspace.commit({f"more/{n}": str(n) for n in range(60)})  # So that it is still large after the change.
    compare_in_stages(model, then=f"git checkout -q {base} && {{ {RESHAPE}; }}")
    fix = f"printf %s {shlex.quote(FIXED)} > calc.py; printf %s {shlex.quote(NEW_TEST)} > test_new.py"
    model.on("implement", run=f"{look('implement')}; {fix}; {RESHAPE}", summary="Done.")

    ran = workspace.deile("solve", "Rearrange it")

    assert ran.code == 0, ran.stdout + ran.stderr
    different = [(entry["who"], entry["different"]) for entry in looks() if entry["different"]]
    assert different == [("tests", {"calc.py": BUGGY})]  # The proof puts the function's old body back.
    assert times_written(looks()) == 2
    [reverted] = {tuple(entry["staged"]) for entry in looks() if entry["staged"]}  # The new test, on the old code.
    assert {*reverted, "test_new.py"} == set(workspace.git("diff", "--name-only", "--no-renames", base, "main").split())
    by_hand = f"git checkout -q {base}; {fix}; {RESHAPE}; git add --all"
    subprocess.run(["sh", "-ec", by_hand], cwd=workspace.project, env=workspace.env, check=True)
    assert workspace.git("write-tree") == workspace.git("rev-parse", "main^{tree}")


@pytest.mark.soak
def test_lfs_files_and_submodules_are_as_in_a_fresh_clone(compared, workspace, server, needs, tmp_path):
    needs("git-lfs")
    model, looks = compared
    library = Workspace(tmp_path / "library", server)
    library.commit({"code.txt": "library\n"})
    workspace.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.project), "vendor/library")
    workspace.git("lfs", "install")
    workspace.configure({"pipeline.verify": [f"{look('tests')} && sleep 2"]})  # Later files are clearly newer.
    rule = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
    base = workspace.commit({".gitattributes": rule, "kept.bin": "kept\n", "edited.bin": "old\n", "gone.bin": "gone\n"})
    compare_in_stages(model, then="echo planted | tee kept.bin vendor/library/code.txt vendor/library/more.txt")
    change = "echo edited > edited.bin; echo new > new.bin; rm gone.bin"
    model.on("implement", run=f"{look('implement')}; {change}", summary="Done.")

    ran = workspace.deile("solve", "Replace the assets")

    assert ran.code == 0, ran.stdout + ran.stderr
    before = {"kept.bin": "kept\n", "edited.bin": "old\n", "gone.bin": "gone\n", "vendor/library/code.txt": "library\n"}
    after = {"kept.bin": "kept\n", "edited.bin": "edited\n", "new.bin": "new\n", "vendor/library/code.txt": "library\n"}
    assert [(entry["who"], entry["different"]) for entry in looks()] == [
        ("tests", before),
        ("classify", {}),
        ("acceptance", before),
        ("implement", before),
        ("tests", after),
        ("pr_review", after),
        ("follow_ups", {}),
    ]
    assert times_written(looks()[1:]) == 2  # The first is older than the environment, so its files were touched.
    assert workspace.git("diff", "--name-only", "--no-renames", base, "main").split() == [
        "edited.bin",
        "gone.bin",
        "new.bin",
    ]
    assert {name: (workspace.project / name).read_text() for name in after} == after


@pytest.mark.soak
def test_issues_in_parallel_never_see_each_others_files(compared, team, workspace):
    model, looks = compared
    team.site.push({**FILES, "look.py": (workspace.project / "look.py").read_text()})
    team.configure(max_parallel=3, verify=[f"{look('tests')} || exit 1; {VERIFY}"])
    numbers = [team.site.open_issue(f"Move part {n}", "", [NOVA]) for n in range(3)]
    compare_in_stages(model, then="echo $N | tee planted-$N data/9/$N.txt; rm -r data/10")
    all_at_once = threading.Barrier(3, timeout=200)
    move = f"{look('implement')}; mv data/$N moved-$N"
    model.on("implement", before=all_at_once.wait, run=move, summary="Moved it.")

    assert sorted(team.run()["finished"]) == numbers

    assert [entry for entry in looks() if entry["different"] or entry["staged"]] == []
    stages = ["classify", "acceptance", "implement", "pr_review", "follow_ups"]
    assert sorted(entry["who"] for entry in looks() if entry["who"] != "tests") == sorted(stages * len(numbers))
    assert times_written(looks()) <= 2 * len(numbers)
    expected = FILES
    for n in numbers:
        expected = {name.replace(f"data/{n}/", f"moved-{n}/"): text for name, text in expected.items()}
    assert {name: text for name, text in team.site.files().items() if "/" in name} == expected
    assert not clones(workspace)


@pytest.mark.soak
def test_acceptance_tests_whose_directory_became_a_link_count_as_removed(large, workspace):
    model, _ = large
    workspace.commit({"checks/notes.txt": "notes\n"})
    verify = "find . -name 'test_*.py' | PYTHONPATH=. xargs -n 1 python3 -SB"
    workspace.configure({"pipeline.verify": [verify], "pipeline.default_max_retries": 0})
    model.on("acceptance", files={"checks/test_new.py": NEW_TEST})
    model.on("implement", files={"calc.py": FIXED}, run="mv checks tests; ln -s tests checks", summary="Done.")

    ran = workspace.deile("solve", "double(5) gives 7")

    assert ran.code == 1
    assert "removes, skips or breaks acceptance tests: checks/test_new.py" in ran.stdout, ran.stderr
