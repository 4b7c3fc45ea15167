"""A plugin of each kind, from `deile plugins new` to the installed product."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from shell import sh
from team import BUGGY, OLD_TEST, VERIFY, Model

KINDS = ("provider", "tool", "command", "skill", "forge", "worker", "toolchain", "resolver")
BIN = Path(sys.executable).parent


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_each_kind_installs_passes_its_contract_works_and_can_be_published(source, online, server, tmp_path):
    venv, folders = tmp_path / "venv", [online.home / f"my{kind}-deile" for kind in KINDS]
    sh(BIN / "uv", "venv", "--python", sys.executable, venv)
    sh(BIN / "uv", "pip", "install", "--compile-bytecode", "--python", venv, source, "pip", "pytest")

    def deile(line):
        return sh(venv / "bin/deile", *shlex.split(line), cwd=online.project, env=online.env)

    for kind in KINDS:
        sh(venv / "bin/deile", "plugins", "new", kind, f"My{kind}", cwd=online.home, env=online.env)
    for folder in folders:
        sh(BIN / "ruff", "check", "--no-cache", "--extend-select", "E,I,B", ".", cwd=folder)
        sh(BIN / "ruff", "format", "--no-cache", "--diff", ".", cwd=folder)
        sh(BIN / "hatchling", "build", cwd=folder)
    sh(BIN / "twine", "check", "--strict", *online.home.glob("*/dist/*"))
    sh(venv / "bin/pip", "install", "--no-index", *online.home.glob("*/dist/*.whl"))
    sh(
        BIN / "mypy",
        "--strict",
        "--python-executable",
        venv / "bin/python",
        *online.home.glob("*/*_deile"),
        cwd=tmp_path,
    )
    for folder in folders:
        assert " passed" in sh(venv / "bin/pytest", "-q", "--basetemp", tmp_path / "contracts", cwd=folder)

    model = Model(server)
    model.on("implement", files={"done.txt": "x"}, summary="Added.")
    online.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST})
    online.env |= {"MYPROVIDER_API_KEY": "the-providers-key", "MYPROVIDER_BASE_URL": f"{server.url}/v1"}
    online.configure({"pipeline.verify": [VERIFY], "forge.kind": "myforge"})
    deile("pipeline route implement worker myworker")
    deile("settings set myresolver.triage_model myprovider:large")

    assert "Hello, Ada" in deile("mycommand Ada") and "myskill" in deile("skills list")
    assert "Merged" in deile("solve 'Add a file'") and (online.project / "done.txt").exists()
    assert "Read each file before" in model.briefs("implement")[0] and server.requests[0].model == "large"
    assert any('"mytool"' in json.dumps(request.body) for request in server.requests)
