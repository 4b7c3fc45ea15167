"""Adds a package to a requirements file, leaving the rest of the file unchanged."""

import re
from pathlib import Path

from deile.internal import write_atomically

_REQUIREMENT = r"(?P<name>[A-Za-z0-9][\w.-]*) *(?P<extras>\[[\w ,.-]*\])? *(?P<versions>[<>=!~][\w <>=!~.*+,-]*(?<! ))?"


def add(path: Path, requirement: str) -> bool:
    """Add or update the requirement, and return whether the file changed.

    A path or a URL is not added, and a bare name does not remove a version pin.
    """
    new = re.fullmatch(_REQUIREMENT, requirement)
    if not new or new["name"].endswith((".whl", ".zip", ".tar.gz")):
        return False
    before = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
    listed = re.finditer(rf"^\ufeff?{_REQUIREMENT}(?= *([;#@\\\r]|$))", before, re.MULTILINE)
    old = next((entry for entry in listed if _normalise(entry["name"]) == _normalise(new["name"])), None)
    if old:
        merged = old["name"] + (new["extras"] or old["extras"] or "") + (new["versions"] or old["versions"] or "")
        end = max(old.end(group) for group in ("name", "extras", "versions"))
        after = before[: old.start("name")] + merged + before[end:]
    else:
        newline = "\r\n" if "\r\n" in before else "\n"
        separator = newline if before and not before.endswith("\n") else ""
        after = before + separator + requirement + newline
    if after != before:
        write_atomically(path, after.encode(errors="surrogateescape"))
    return after != before


def _normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
