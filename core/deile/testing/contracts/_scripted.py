"""A contract brings its own model, so it works without `-p deile.testing.fixtures`."""

from collections.abc import Iterator

import pytest

from deile.testing._server import ModelServer


class Scripted:
    @pytest.fixture(name="scripted")
    def _scripted(self) -> Iterator[ModelServer]:
        with ModelServer() as server:
            yield server
        assert not server.rejected
