import os
import shutil
import subprocess
from pathlib import Path

import pytest
from cluster.control import ControlPlane
from cluster.operator import Operator
from sites.gitea_fixtures import gitea, gitea_site  # noqa: F401

ROOT = Path(__file__).parents[2]


@pytest.fixture
def online(workspace):
    """The workspace, with this machine's way to its package index."""
    wanted = ("PIP_", "UV_", "SSL_", "REQUESTS_CA", "HTTP_PROXY", "HTTPS_PROXY")
    workspace.env |= {name: value for name, value in os.environ.items() if name.upper().startswith(wanted)}
    workspace.env["NO_PROXY"] = "127.0.0.1"
    return workspace


@pytest.fixture
def source(tmp_path):
    """A git repository of this work tree as it stands."""
    copy = tmp_path / "source"
    shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    who = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for arguments in (("init",), ("add", "--all"), (*who, "commit", "--message", "DEILE")):
        subprocess.run(["git", *arguments], cwd=copy, check=True, capture_output=True)
    return copy


@pytest.fixture(scope="session")
def control(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


@pytest.fixture
def operator(workspace, server, gitea_site, control):  # noqa: F811
    return Operator(workspace, server, gitea_site, control)
