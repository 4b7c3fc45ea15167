"""How one process finds another. `deile ps` and the pipeline both rely on it."""

import asyncio
import fcntl

import pytest

from deile.internal import Catalog, Runtime
from deile_support.process_file import ProcessFile


@pytest.fixture
def process_file(tmp_path, monkeypatch):
    monkeypatch.setenv("DEILE_HOME", str(tmp_path))
    return ProcessFile(Runtime(Catalog((), ())), tmp_path / "run/one.json", "one")


def test_the_file_counts_only_while_its_process_is_registered(process_file):
    async def while_registered():
        async with process_file.register({"pid": 1}):
            process_file.remove_if_ended()
            return process_file.read()

    assert process_file.read() is None
    assert asyncio.run(while_registered()) == {"pid": 1}
    assert process_file.path.exists() and process_file.read() is None


def test_a_killed_process_is_cleaned_up_even_while_another_process_checks_on_it(process_file, tmp_path):
    async def register():
        async with process_file.register({"pid": 1}):
            return next((tmp_path / "leases").iterdir())

    lock_file = asyncio.run(register())
    socket = process_file.path.with_suffix(".sock")
    socket.touch()
    with lock_file.open("w") as other_check:  # A killed process leaves its lock file behind.
        fcntl.flock(other_check, fcntl.LOCK_SH)
        assert process_file.read() is None
        process_file.remove_if_ended(socket)

    assert [*(tmp_path / "run").iterdir(), *(tmp_path / "leases").iterdir()] == []
