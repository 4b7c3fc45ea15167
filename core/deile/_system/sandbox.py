"""Confining a program to the folders that it may write."""

import functools
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@functools.cache
def backend() -> str | None:
    """What can confine a program on this machine, found by trying."""
    trial = ["bwrap", "--ro-bind", "/", "/", "--proc", "/proc", "--unshare-all", "true"]
    if shutil.which("bwrap") and subprocess.run(trial, capture_output=True, check=False).returncode == 0:
        return "bubblewrap"
    return None


@dataclass(frozen=True)
class Sandbox:
    """Made by `App.sandbox`."""

    backend: str | None
    """None where nothing confines the program."""
    scratch: Path
    writable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    network: bool

    def wrap(self, argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The command line and the environment that run `argv` inside."""
        inside = {**env, "TMPDIR": str(self.scratch)}
        if self.backend is None:
            return list(argv), inside
        # Package managers fail on a cache that they cannot write.
        inside |= {"XDG_CACHE_HOME": f"{self.scratch}/cache", "npm_config_cache": f"{self.scratch}/cache/npm"}
        return [*self._bubblewrap(), "--", *argv], inside

    def _bubblewrap(self) -> Iterator[str]:
        yield from ("bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
        yield from ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent")
        if self.network:
            yield "--share-net"
        places = [*self.hidden, self.scratch, *self.writable]
        for path in sorted(places, key=lambda place: len(place.parts)):  # A deeper mount must come later to win.
            if path not in self.hidden:
                yield from ("--bind-try", str(path), str(path))
            elif path.is_dir():
                yield from ("--tmpfs", str(path))
            else:
                yield from ("--ro-bind", os.devnull, str(path))
