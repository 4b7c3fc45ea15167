"""Confining a program to the directories that it may write."""

import functools
import os
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from deile._contracts.errors import UsageError
from deile._system import landlock
from deile._system.paths import find_program
from deile._system.throwaway_home import throwaway_home

_EMPTY_FILE = Path(__file__).with_name("empty")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")


def _bwrap() -> str:
    return find_program("bwrap", os.environ.get("PATH")) or ""


@functools.cache
def backend() -> str | None:
    """The sandbox that works on this machine: "bubblewrap", "landlock" or None."""
    trial = [_bwrap(), "--ro-bind", "/", "/", "--proc", "/proc", "--unshare-all", "/bin/sh", "-c", ""]
    if _bwrap() and subprocess.run(trial, capture_output=True, check=False).returncode == 0:
        return "bubblewrap"
    return "landlock" if landlock.abi() >= landlock.OLDEST_ABI else None


@dataclass(frozen=True)
class Sandbox:
    """The limits on what a command may read, write and connect to. Get one from `App.sandbox`."""

    backend: str | None
    """Either "bubblewrap" or "landlock". With None, commands are not confined."""
    scratch: Path
    writable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    network: bool
    readable: tuple[Path, ...] = ()
    """Paths that stay readable even inside a hidden directory."""
    own_home: bool = False
    """Whether HOME is a temporary, writable stand-in for the user's."""

    def wrap(
        self, argv: Sequence[str], env: Mapping[str, str], variables: Mapping[str, str] | None = None
    ) -> tuple[list[str], dict[str, str]]:
        """The command line and the environment that run `argv` in the sandbox. `variables` override the rest."""
        inside = {**env, "TMPDIR": str(self.scratch)}
        if self.backend is None:
            return list(argv), {**inside, **(variables or {})}
        # Package managers fail on a cache that they cannot write.
        inside |= {"XDG_CACHE_HOME": f"{self.scratch}/cache", "npm_config_cache": f"{self.scratch}/cache/npm"}
        if self.own_home and (home := env.get("HOME")):
            inside["HOME"] = str(throwaway_home(Path(home), self.scratch, self.hidden))
        for name, value in (variables or {}).items():
            if name.startswith("LD_"):  # It must not affect bwrap itself, so set it only for the inner command.
                argv = ["env", f"{name}={value}", *argv]
            else:
                inside[name] = value
        return [*(self._landlock() if self.backend == "landlock" else self._bubblewrap()), "--", *argv], inside

    @property
    def _exposed(self) -> list[Path]:
        """The hidden paths that stay reachable. Landlock cannot hide a path inside a writable directory."""
        inside = [place for place in self.hidden if any(map(place.is_relative_to, self.writable))]
        return sorted(inside) if self.backend == "landlock" else []

    def _landlock(self) -> Iterator[str]:
        if not self.network and landlock.abi() < landlock.NETWORK_ABI:
            raise UsageError("sandbox.network is off, which this kernel's Landlock cannot enforce. Install bubblewrap.")
        # The launcher's arguments: n allows the network, rPATH reading, and wPATH writing.
        yield from (sys.executable, "-I", "-S", landlock.__file__, *(["n"] if self.network else []))
        yield from (f"r{path}" for path in _all_but(Path("/"), {*self.hidden, Path("/dev")}))
        yield from (f"r{path}" for path in self.readable)
        yield from (f"w{path}" for path in (self.scratch, *self.writable, *(f"/dev/{name}" for name in _DEVICES)))

    def _bubblewrap(self) -> Iterator[str]:
        yield from (_bwrap(), "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
        yield from ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent")
        if self.network:
            yield "--share-net"
        places = [*self.hidden, *self.readable, self.scratch, *self.writable]
        for path in sorted(places, key=lambda place: len(place.parts)):  # A deeper mount must come later to win.
            if path in self.readable:
                yield from ("--ro-bind-try", str(path), str(path))
            elif path not in self.hidden:  # Writable.
                yield from ("--bind-try", str(path), str(path))
            elif path.is_dir():  # From here on, hidden.
                yield from ("--tmpfs", str(path))
            elif any(map(path.is_relative_to, self.writable)):
                yield from ("--ro-bind", os.devnull, str(path))  # Unreadable, so that git never commits it as empty.
            else:
                yield from ("--ro-bind", str(_EMPTY_FILE), str(path))  # Some tools crash on an unreadable ~/.npmrc.
        for path in self.hidden:
            if path.is_dir():
                yield from ("--remount-ro", str(path))  # Otherwise a write would succeed, and be lost.


def _all_but(place: Path, hidden: Collection[Path]) -> Iterator[Path]:
    """The fewest paths that cover everything under `place` except what is hidden."""
    within = [path for path in hidden if path.is_relative_to(place)]
    if not within:
        yield place
    elif place not in within:
        with suppress(OSError):
            for child in place.iterdir():
                yield from _all_but(child, within)
