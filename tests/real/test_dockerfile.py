"""No container engine runs here, so the Dockerfile is linted, and its steps are run under another root."""

import os
import re
import sys
from pathlib import Path

import clis
import pytest
import shell

DOCKERFILE = Path(__file__).parents[2] / "infra" / "Dockerfile"
pytestmark = pytest.mark.timeout(1800)


def sh(command, **options):
    return shell.sh("sh", "-c", command, **options)


def step(stage, root):
    found = re.search(rf"^FROM \S+ AS {stage}\n.*?^RUN (.*?[^\\])\n", DOCKERFILE.read_text(), re.MULTILINE | re.DOTALL)
    return re.sub(r"/(opt|tmp)/", rf"{root}/\1/", found[1])


def test_hadolint_finds_nothing():
    sh(f"{Path(sys.executable).with_name('hadolint')} {DOCKERFILE}")


@pytest.mark.soak
def test_the_build_stage_installs_deile_with_every_adapter(source, online, tmp_path):
    sh(step("build", tmp_path), cwd=source, env=online.env | {"PIP_NO_COMPILE": "0"})
    rendered = sh(f"{tmp_path}/opt/deile/bin/deile k8s render", cwd=online.project, env=online.env)

    assert [kind for kind in clis.KINDS if f"name: {kind}-worker-cleanup" not in rendered] == []


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.soak] * (kind != "codex")) for kind in clis.KINDS]
)
def test_a_workers_stage_puts_its_cli_on_the_path(kind, online, tmp_path):
    clis.runtimes()
    env = os.environ | {"PATH": f"{clis.RUNTIMES}/bin:{online.env['PATH']}"}
    env["npm_config_userconfig"] = str(Path.home() / ".npmrc")  # It may name this machine's way to the registry.
    sh(step(kind, tmp_path), cwd=tmp_path, env=env)

    found = [(tmp_path / "opt/cli/bin" / name).resolve() for name in clis.program(kind).binaries]
    assert any(path.is_file() and path.is_relative_to(tmp_path / "opt") for path in found)


@pytest.mark.soak
def test_debian_has_the_packages_of_the_runtime_stage(tmp_path):
    (tmp_path / "partial").mkdir()
    apt = f"apt-get -o Dir::State::Lists={tmp_path} -o Dir::Cache={tmp_path} -o Debug::NoLocking=1"
    update, install, *_ = step("runtime", tmp_path).replace("apt-get", apt).replace("\\\n", "").split("&&")

    assert "tini" in sh(f"{update} && {install} --simulate")
