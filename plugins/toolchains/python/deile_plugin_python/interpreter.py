"""Finds an installed Python that the project accepts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from deile.api import ProjectDirectory, RequiredTool

HOW_TO_GET = "Install it with your system's package manager, or from https://www.python.org/downloads/."
_MINOR_VERSIONS = range(6, 21)
_PROBE_SCRIPT = (
    "import importlib.util, sys; "
    "print('found', '%d.%d.%d' % sys.version_info[:3], bool(importlib.util.find_spec('pytest')), sys.executable)"
)


@dataclass(frozen=True)
class Interpreter:
    program: str
    """The name or path that commands use to start it."""
    tools: tuple[RequiredTool, ...]
    path: str = ""
    """Unlike a version manager's shim, this is the same Python in every directory. Empty if it is not installed."""
    version: str = ""
    has_pytest: bool = False


def choose_interpreter(project: ProjectDirectory, accepted: SpecifierSet) -> Interpreter:
    """Prefers the version in .python-version, then `python3`, then the accepted version nearest to `python3`."""
    pinned = re.match(r"\s*3\.(\d+)", project.read(".python-version"))
    default = _on_path(project, "python3")
    default_minor = int(default.version.split(".")[1]) if default else 12
    minors = [minor for minor in _MINOR_VERSIONS if _oldest_accepted(minor, accepted)]
    minors.sort(key=lambda minor: (abs(minor - default_minor), -minor))
    preferred = [int(pinned[1])] if pinned else []

    for minor in dict.fromkeys([*preferred, default_minor, *minors]):
        if default and minor == default_minor and default.version in accepted:
            return default
        for candidate in _installed(project, minor):
            if candidate.version in accepted:
                return candidate
    if not (accepted and minors):
        return default or Interpreter("python3", (RequiredTool("python3", HOW_TO_GET),))
    return _missing(minors[0], accepted, default)


def _oldest_accepted(minor: int, accepted: SpecifierSet) -> str:
    """The oldest accepted release of Python 3.`minor`. Empty if there is none."""
    versions = (f"3.{minor}.{patch}" for patch in range(100))
    return next((version for version in versions if version in accepted), "")


def _missing(minor: int, accepted: SpecifierSet, default: Interpreter | None) -> Interpreter:
    """An interpreter that is not installed, with instructions for installing it."""
    program = f"python3.{minor}"
    oldest = _oldest_accepted(minor, accepted)
    installed = f", and `python3` is {default.version}" if default else ""
    how_to_get = (
        f"The project requires Python {accepted}{installed}. "
        f"Install it with `uv python install 3.{minor}`, or from https://www.python.org/downloads/."
    )
    return Interpreter(program, (RequiredTool(program, how_to_get, minimum_version=oldest),))


def _on_path(project: ProjectDirectory, program: str) -> Interpreter | None:
    found = re.search(r"^found (\S+) (\w+) (.+)$", project.probe(program, "-E", "-c", _PROBE_SCRIPT) or "", re.M)
    if not found:
        return None
    version, has_pytest, path = found.groups()
    tools = (RequiredTool(program, HOW_TO_GET),)
    return Interpreter(program, tools, path=path, version=version, has_pytest=has_pytest == "True")


def _installed(project: ProjectDirectory, minor: int) -> Iterator[Interpreter]:
    if found := _on_path(project, f"python3.{minor}"):
        yield found
    # pyenv's shim for a version fails unless that version is the selected one.
    root = (project.probe("pyenv", "root") or "").strip()
    versions = re.findall(rf"^3\.{minor}\.\d+$", project.probe("pyenv", "versions", "--bare") or "", re.M)
    for version in reversed(versions):
        path = f"{root}/versions/{version}/bin/python3"
        yield Interpreter(path, (), path, version)
