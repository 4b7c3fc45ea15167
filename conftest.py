import os
import shutil
import sys
import textwrap

import pytest
import warm

from deile.testing import Workspace


@pytest.fixture(scope="session")
def warm_start():
    with warm.starter() as start:
        yield start


@pytest.fixture(autouse=True)
def _start_warm(request, monkeypatch):
    """The tests against real components always start cold."""
    if sys.platform == "linux" and request.path.parent.name not in ("real", "real_clis", "soak", "llm"):
        monkeypatch.setattr(Workspace, "start", request.getfixturevalue("warm_start"))


@pytest.fixture
def needs():
    """`needs("bwrap")` skips the test on a machine without that program. In CI it fails instead."""

    def check(program):
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")

    return check


@pytest.fixture
def add_plugin(workspace, tmp_path):
    """Put a one-module plugin where Python finds it, as pip would."""
    site = tmp_path / "site"
    workspace.env["PYTHONPATH"] = str(site)

    def add(name, source):
        info = site / f"acme_{name}-1.0.dist-info"
        info.mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: acme-{name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[deile]\n{name} = acme_{name}\n")
        (site / f"acme_{name}.py").write_text("from deile.hookspecs import *\n" + textwrap.dedent(source))

    return add
