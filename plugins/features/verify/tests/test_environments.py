"""Set-up runs once, on the base, and nothing half-built or changed is trusted later."""

import os
import shutil
import socket
import time

import pytest

pytestmark = pytest.mark.slow

NEEDS_SETUP = "def test_installed():\n    assert open('installed/version').read() == open('wanted.txt').read()\n"
INSTALL = "mkdir installed && cp wanted.txt installed/version"


@pytest.fixture
def installing(project, workspace):
    workspace.commit({"wanted.txt": "1", "test_installed.py": NEEDS_SETUP})
    workspace.configure({"pipeline.setup": [INSTALL]})
    return project


def set_ups(ran):
    return sum(event.get("text", "").startswith("Setting up") for event in ran.events)


def cached(workspace):
    return workspace.deile("environments", "list", "--json").result["environments"]


def test_set_up_runs_again_only_when_a_file_that_it_reads_changes(installing, workspace):
    assert set_ups(installing.verify()) == 1
    workspace.commit(installing.fix)
    ran = installing.verify()
    assert (set_ups(ran), ran.result["tests"]["passed"]) == (0, 3)
    workspace.commit({"wanted.txt": "2"})
    ran = installing.verify()
    assert (set_ups(ran), ran.result["tests"]["passed"]) == (1, 3)


def test_a_change_cannot_write_to_the_shared_environment(installing, workspace, needs):
    needs("bwrap")
    installing.verify()
    [environment] = cached(workspace)
    shared = f"{environment['path']}/checkout/installed/version"
    code, _ = installing.prove({"test_new.py": f"def test_write():\n    open({shared!r}, 'w').write('spoilt')\n"})
    assert code == 1 and "Read-only file system" in installing.result["checks"][-1]["output"]
    assert installing.prove(installing.fix)[0] == 0


def test_set_up_has_the_network_and_tests_do_not(project, workspace, needs):
    needs("bwrap")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"import socket; socket.create_connection(('127.0.0.1', {listener.getsockname()[1]}))"
        workspace.configure({"pipeline.setup": [f'python3 -c "{connect}"']})
        code, _ = project.prove({"test_new.py": f"def test_connect():\n    {connect}\n"})
    assert code == 1 and "ConnectionRefusedError" in project.result["checks"][-1]["output"]


def test_a_failed_set_up_gives_its_cause_and_is_not_kept(project, workspace):
    workspace.configure({"pipeline.setup": ["touch half; echo error: no such package; seq 500; exit 3"]})
    text = project.base_failure()
    assert "exits 3.\nerror: no such package\nFix pipeline.setup." in text and cached(workspace) == []


def test_a_full_disk_says_so(project, workspace):
    workspace.configure({"pipeline.setup": ["touch half; cat calc.py > /dev/full"]})
    assert project.base_failure().startswith("The disk is full") and cached(workspace) == []


def test_a_kill_during_set_up_leaves_nothing_that_is_trusted(installing, workspace):
    workspace.configure({"pipeline.setup": [f"touch started; sleep ${{PAUSE:-0}}; {INSTALL}"]})
    workspace.env["PAUSE"] = "100"
    with workspace.start("verify") as process:
        while process.poll() is None and not list(workspace.deile_home.glob("environments/*/*/checkout/started")):
            time.sleep(0.05)
        assert process.poll() is None
        process.kill()
    assert cached(workspace) == []
    del workspace.env["PAUSE"]
    ran = installing.verify()
    assert (ran.code, set_ups(ran), ran.result["tests"]["passed"]) == (0, 1, 2)


def test_old_environments_go_when_the_disk_bound_is_passed(installing, workspace):
    workspace.configure({"verify.cache_gb": 0.000001})
    installing.verify()
    [first] = cached(workspace)
    workspace.commit({"wanted.txt": "2"})
    assert installing.verify().code == 0
    [second] = cached(workspace)
    assert first["path"] != second["path"]
    assert workspace.deile("environments", "prune", "--all", "--json").result["freed_bytes"] > 0
    assert cached(workspace) == []


@pytest.mark.soak
def test_tests_get_the_files_of_a_submodule(project, workspace):
    data = workspace.home / "data"
    workspace.git("clone", "--quiet", ".", str(data))
    workspace.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", str(data), "data")
    workspace.commit({"test_data.py": "def test_data():\n    assert 'double' in open('data/calc.py').read()\n"})
    workspace.commit({"pytest.ini": "[pytest]\nnorecursedirs = data\n"})
    assert project.prove(project.fix, "--bug")[0] == 0 and project.result["tests"]["passed"] == 3


@pytest.mark.soak
def test_tests_get_the_content_of_lfs_files(project, workspace, needs):
    needs("git-lfs")
    workspace.git("lfs", "install", "--local")
    test = "def test_data():\n    assert open('data.bin').read() == 'the content'\n"
    workspace.commit({".gitattributes": "*.bin filter=lfs -text\n"})
    workspace.commit({"data.bin": "the content", "test_data.py": test})
    assert workspace.git("show", "HEAD:data.bin").startswith("version ")
    assert project.prove(project.fix, "--bug")[0] == 0 and project.result["tests"]["passed"] == 3


@pytest.mark.soak
def test_tests_can_write_to_a_home_that_is_not_the_users(project, workspace, needs):
    needs("bwrap")
    (workspace.home / ".toolrc").write_text("mine")
    workspace.configure({"sandbox.readable": ["~/.toolrc"]})
    test = "from pathlib import Path\ndef test_home():\n    (Path.home() / '.config' / 'tool').mkdir()\n"
    test += "    (Path.home() / '.made').touch()\n    assert (Path.home() / '.toolrc').read_text() == 'mine'\n"
    assert project.prove({"test_new.py": test})[0] == 0
    assert not (workspace.home / ".made").exists()
    assert project.prove({"test_new.py": test + "    (Path.home() / '.toolrc').write_text('theirs')\n"})[0] == 1
    assert (workspace.home / ".toolrc").read_text() == "mine"


def test_a_command_that_succeeds_with_no_report_is_said_to_have_found_no_tests(project, workspace):
    workspace.configure({"pipeline.verify": ["echo BUILD SUCCESS"], "pipeline.test_report": "reports/*.xml"})

    assert "found no tests to run" in project.base_failure()


@pytest.mark.soak
def test_a_restored_cache_is_reused_by_an_empty_store_but_only_at_the_same_path(installing, workspace, tmp_path):
    assert set_ups(installing.verify()) == 1
    saved = workspace.deile_home.rename(tmp_path / "saved")

    def restore_into(home):
        for kept in [*saved.glob("environments/*/*-*"), saved / "settings.json"]:
            target = home / kept.relative_to(saved)
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if kept.is_dir() else shutil.copy)(kept, target)
        workspace.env["DEILE_HOME"] = str(home)
        ran = installing.verify()
        return set_ups(ran), ran.result["tests"]["error"]

    assert (restore_into(workspace.deile_home), restore_into(tmp_path / "moved")) == ((0, 0), (1, 0))


def test_make_does_not_rebuild_a_generated_file_that_is_committed(workspace, needs):
    needs("make")
    makefile = "check: a.gen\n\ttrue\na.gen: z.src\n\tgenerator-that-only-maintainers-have\n"
    between = {f"m/{number}.txt": str(number) for number in range(600)}
    workspace.commit({"a.gen": "x\n", "z.src": "x\n", "Makefile": makefile, ".gitignore": "made\n", **between})
    workspace.configure({"pipeline.setup": ["touch made"], "pipeline.verify": ["make check"]})
    assert workspace.deile("verify").code == 0
    [manifest] = workspace.deile_home.glob("environments/**/manifest.json")
    os.utime(manifest, (time.time() - 60,) * 2)
    workspace.commit({"README.md": "The environment is older than this checkout.\n"})

    ran = workspace.deile("verify")

    assert ran.code == 0, ran.stdout + ran.stderr
