"""The command line that confines a program with Landlock."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deile._sandbox.sandbox import Sandbox

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")


def command(sandbox: Sandbox) -> Iterator[str]:
    yield from (sys.executable, "-I", "-S", str(Path(__file__).with_name("landlock_launcher.py")))
    if sandbox.network == "all":
        yield "n"
    elif sandbox.gateway:
        yield f"s{sandbox.gateway.supervisor}"
    hidden = {*sandbox.hidden, Path("/dev")}
    for top in (Path("/"), *sandbox.readable):
        yield from (f"r{path}" for path in _all_but(top, hidden))
    yield from (f"w{path}" for path in (sandbox.scratch, *sandbox.writable, *(f"/dev/{name}" for name in _DEVICES)))
    yield "--"


def _all_but(top: Path, hidden: Collection[Path]) -> Iterator[Path]:
    """The fewest paths that cover everything under `top` except what is hidden."""
    within = [path for path in hidden if path.is_relative_to(top)]
    if not within:
        yield top
    elif top not in within:
        with suppress(OSError):
            for child in top.iterdir():
                yield from _all_but(child, within)
