"""DEILE installed outside its checkout, in each of the ways that the README offers."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from shell import sh
from team import Model

UV = Path(sys.executable).with_name("uv")
pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def venv(tmp_path):
    return tmp_path / "venv"


@pytest.fixture
def deile(online, venv):
    return lambda *arguments: sh(venv / "bin/deile", *arguments, cwd=online.project, env=online.env)


def test_fault_19_the_wheel_holds_every_file_and_runs_the_demo_with_its_source_gone(source, venv, deile, tmp_path):
    sh(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path / "dist", cwd=source)
    bundle = tomllib.loads((source / "pyproject.toml").read_text())["tool"]["deile"]["bundle"]
    packages = [source / "core/deile", *(top for name in bundle for top in source.glob(f"plugins/{name}/deile_*"))]
    files = {str(path.relative_to(top.parent)) for top in packages for path in top.rglob("*") if path.is_file()}
    with zipfile.ZipFile(*(tmp_path / "dist").glob("*.whl")) as wheel:
        assert files - {name.removeprefix("deile/_bundled/") for name in wheel.namelist()} == set()
    shutil.rmtree(source)
    sh(UV, "venv", "--python", sys.executable, venv)
    sh(UV, "pip", "install", "--python", venv, *(tmp_path / "dist").glob("*.whl"))

    assert "Merged issue #1" in deile("demo")
    assert "broken" not in deile("plugins", "list")


@pytest.mark.soak
def test_a_git_url_runs_the_demo(source, venv, deile):
    sh(sys.executable, "-m", "venv", venv)
    sh(venv / "bin/pip", "install", "--no-compile", f"git+file://{source}")

    assert "Merged issue #1" in deile("demo")


@pytest.mark.soak
def test_a_global_install_outlives_the_one_that_made_it(source, venv, deile, online):
    sh(UV, "venv", "--python", sys.executable, venv)
    sh(UV, "pip", "install", "--python", venv, source)
    deile("--install", "--install-mode", "global")
    shutil.rmtree(venv)
    shutil.rmtree(source)

    assert "pipeline" in sh(online.home / ".local/bin/deile", "plugins", "list", env=online.env)


def test_the_core_alone_takes_plugins_from_where_it_came_from_and_gives_them_up(source, venv, deile, online):
    sh(UV, "venv", "--python", sys.executable, venv)
    sh(UV, "pip", "install", "--python", venv, source / "core")
    online.write({"script.jsonl": '{"text": "Played."}'})
    assert "replay" not in deile("plugins", "list")

    assert "Installed replay" in deile("plugins", "install", "replay")
    assert "Played." in deile("--model", "replay:script.jsonl", "Say it")
    deile("plugins", "uninstall", "replay")
    assert "replay" not in deile("plugins", "list")


@pytest.mark.soak
def test_installing_an_optional_worker_is_all_that_it_takes_to_route_to_it(source, venv, deile, online):
    sh(sys.executable, "-m", "venv", venv)
    sh(UV, "pip", "install", "--python", venv, source)
    online.commit({"a.txt": "a\n"})
    online.configure({"pipeline.dispatch_mode": "goose"})
    # git alone is on the PATH, so that no coding CLI of the user's is run.
    (venv / "bin/git").symlink_to(shutil.which("git"))
    bare = {
        "cwd": online.project,
        "env": online.env | {"PATH": str(venv / "bin")},
        "capture_output": True,
        "text": True,
    }

    def seen():
        listed, routed = (
            subprocess.run([venv / "bin/deile", *words], **bare) for words in (["workers"], ["solve", "x"])
        )
        return "goose" in listed.stdout, routed.stderr.partition(".")[0].partition(" on the")[0]

    assert seen() == (False, "error: There is no worker 'goose'")
    sh(venv / "bin/pip", "install", source / "plugins/workers/goose")
    assert seen() == (True, "error: The worker goose needs goose")
    sh(venv / "bin/pip", "uninstall", "--yes", "deile-plugin-goose")
    assert seen() == (False, "error: There is no worker 'goose'")


GATE = {
    "pyproject.toml": """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "acme-gate"
version = "1.0"
entry-points.deile.gate = "acme_gate"
""",
    "acme_gate.py": """
from deile.hookspecs import GateSpec, hookimpl

@hookimpl
def deile_gates():
    return [GateSpec("licence", command="test -f LICENSE")]
""",
}


@pytest.mark.soak
def test_plugins_that_a_reinstall_drops_stop_the_pipeline_until_they_are_restored(source, online, server, tmp_path):
    (tmp_path / "gate").mkdir()
    for name, text in GATE.items():
        (tmp_path / "gate" / name).write_text(text)
    for project, directory in ((source, "dist"), (tmp_path / "gate", "downloads")):
        sh(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / directory, cwd=project)
    shutil.rmtree(source)
    install = (UV, "tool", "install", "--python", sys.executable, *(tmp_path / "dist").glob("*.whl"))
    online.env |= {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    online.commit({"a.txt": "a\n"})
    online.configure({"pipeline.verify": ["true"], "pipeline.default_max_retries": 0})
    Model(server)

    def deile(*arguments):
        command = [tmp_path / "bin/deile", *arguments]
        return subprocess.run(command, cwd=online.project, env=online.env, capture_output=True, text=True)

    sh(*install, env=online.env)
    assert "Installed goose" in deile("plugins", "install", "goose").stdout
    assert "Installed gate" in deile("plugins", "install", *(tmp_path / "downloads").glob("*.whl")).stdout
    shutil.rmtree(tmp_path / "downloads")
    sh(*install, "--reinstall", env=online.env)

    stopped = deile("solve", "Add it")
    assert (stopped.returncode, "deile plugins sync" in stopped.stderr, server.requests) == (2, True, [])
    assert deile("plugins", "sync").stdout == "Installed gate, goose.\n"
    assert "goose" in deile("workers").stdout
    held = deile("solve", "Add it")
    assert (held.returncode, "Gate licence" in held.stderr) == (1, True)
    assert deile("plugins", "sync").stdout == "No plugin is missing.\n"
