"""Real components from conda-forge, installed into .cache on first use."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

CACHE = (Path(__file__).parents[1] / ".cache").resolve()


def programs(name, *packages):
    """The folder of their programs. With nothing to install them with, the test is skipped; but in CI it fails."""
    prefix, ready = CACHE / name, CACHE / name / "-".join(["ready", *packages])
    CACHE.mkdir(exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ready.exists():
            if not (manager := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)):
                (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} needs micromamba, mamba or conda.")
            shutil.rmtree(prefix, ignore_errors=True)
            command = [manager, "create", "-yq", "-p", prefix, "--override-channels", "-c", "conda-forge", *packages]
            subprocess.run(command, stdin=subprocess.DEVNULL, check=True)
            ready.touch()
    return prefix / "bin"
