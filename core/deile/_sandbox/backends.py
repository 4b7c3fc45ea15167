"""Finds out which sandbox works on this machine, and why a better one does not."""

import functools
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from deile._system.paths import find_program

Backend = Literal["bubblewrap", "landlock", "seatbelt"]

_APPARMOR_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_ERRORS = re.compile(r"setting up uid map: Permission denied|loopback: Failed RTM_NEWADDR")
_APPARMOR = (
    "bubblewrap is installed, but AppArmor forbids it to create user namespaces. Give it a profile: write"
    " `abi <abi/4.0>, profile bwrap {path} flags=(unconfined) {{ userns, }}` to /etc/apparmor.d/bwrap, and run"
    " `sudo apparmor_parser -r /etc/apparmor.d/bwrap`."
)
_NO_NAMESPACES = (
    "bubblewrap is installed, but this system does not let it create namespaces ({error}). In a container, allow user"
    " namespaces in its seccomp profile. Elsewhere, check the sysctls user.max_user_namespaces and"
    " kernel.unprivileged_userns_clone."
)


@dataclass(frozen=True)
class SandboxSupport:
    backend: Backend | None
    remedy: str = ""
    """Why this machine has no better sandbox, and what to do about it."""
    filters_network: bool = True
    """Whether commands can have a loopback and the proxy. If not, they have all of the network or none of it."""
    needs_probe: bool = False
    """Whether Seatbelt is there, and would be used once `deile sandbox status` has passed."""


def program(name: str) -> str:
    return find_program(name, os.environ.get("PATH")) or ""


def sandbox_support(deile_home: Path) -> SandboxSupport:
    if sys.platform == "darwin":
        return _macos_support(deile_home)
    return _linux_support()


def record_seatbelt_probe(deile_home: Path, *, passed: bool) -> None:
    if passed:
        _probe_record(deile_home).touch()
    else:
        _probe_record(deile_home).unlink(missing_ok=True)


def _probe_record(deile_home: Path) -> Path:
    """A new major version of macOS must pass the probe again."""
    return deile_home / f"seatbelt-works-on-{os.uname().release.partition('.')[0]}"


def _macos_support(deile_home: Path) -> SandboxSupport:
    if not program("sandbox-exec"):
        return SandboxSupport(None, "sandbox-exec, which is part of macOS, is not on the PATH. Add /usr/bin to it.")
    if _probe_record(deile_home).exists():
        return SandboxSupport("seatbelt")
    remedy = "On macOS, DEILE uses the system's sandbox only after testing it. Run `deile sandbox status`."
    return SandboxSupport(None, remedy, needs_probe=True)


@functools.cache
def _linux_support() -> SandboxSupport:
    if not (remedy := _bubblewrap_problem()):
        return SandboxSupport("bubblewrap")
    from deile._sandbox import landlock_launcher as landlock

    if landlock.abi() < landlock.OLDEST_ABI or not landlock.system_calls():
        return SandboxSupport(None, remedy)
    return SandboxSupport("landlock", remedy, filters_network=landlock.can_filter_connections())


def _bubblewrap_problem() -> str:
    if not (bwrap := program("bwrap")):
        return "Install bubblewrap, for example with `sudo apt install bubblewrap`."
    if not program("nsenter"):
        return "bubblewrap is installed, but DEILE also needs nsenter. Install util-linux."
    argv = [bwrap, "--ro-bind", "/", "/", "--proc", "/proc", "--unshare-user", "--unshare-all", "/bin/sh", "-c", ""]
    trial = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if trial.returncode == 0:
        return ""
    error = " ".join(trial.stderr.decode(errors="replace").split())[:200] or f"exit code {trial.returncode}"
    is_apparmor = bool(_APPARMOR_ERRORS.search(error))
    with suppress(OSError):
        is_apparmor = _APPARMOR_RESTRICTION.read_text("ascii").strip() == "1"
    return _APPARMOR.format(path=Path(bwrap).resolve()) if is_apparmor else _NO_NAMESPACES.format(error=error)
