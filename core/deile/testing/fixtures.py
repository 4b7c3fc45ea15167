"""Fixtures for pytest. Load them with `-p deile.testing.fixtures`."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from deile.testing import ModelServer, Workspace


@pytest.fixture
def server() -> Iterator[ModelServer]:
    """A scripted model. The test fails if a request was one that the real service would refuse."""
    with ModelServer() as running:
        yield running
    assert not running.rejected


@pytest.fixture
def workspace(tmp_path: Path, server: ModelServer) -> Workspace:
    """An empty project directory and home, with `server` as the model."""
    return Workspace(tmp_path, server)
