"""Gives a contract its own scripted model, so that it works without `-p deile.testing.fixtures`."""

from collections.abc import Iterator

import pytest

from deile.testing._server import ModelServer


class ScriptedModelFixture:
    @pytest.fixture(name="scripted")
    def _scripted(self) -> Iterator[ModelServer]:
        with ModelServer() as server:
            yield server
        assert not server.rejected
