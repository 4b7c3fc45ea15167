"""Real coding CLIs against the scripted model. `python tests/clis.py pytest ...` cuts them off from the network."""

import socket

import pytest
from crew import Crew


@pytest.fixture
def crew(workspace, server, tmp_path):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("These tests run only where there is no network: use `make test-real`.")
    return Crew(workspace, server, tmp_path)
