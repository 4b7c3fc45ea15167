"""Listing a package in a requirements file, leaving the rest of the file as it is."""

import re
from pathlib import Path

from deile.api import write_atomically

_NAMED = r"(?P<name>[A-Za-z0-9][\w.-]*) *(?P<extras>\[[\w ,.-]*\])? *(?P<versions>[<>=!~][\w <>=!~.*+,-]*(?<! ))?"


def add(path: Path, requirement: str) -> bool:
    """Whether the file changed. A path or a URL is not listed, and a bare name does not replace a pinned one."""
    new = re.fullmatch(_NAMED, requirement)
    if not new or new["name"].endswith((".whl", ".zip", ".tar.gz")):
        return False
    before = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
    listed = re.finditer(rf"^\ufeff?{_NAMED}(?= *([;#@\\\r]|$))", before, re.MULTILINE)
    if old := next((old for old in listed if _normal(old["name"]) == _normal(new["name"])), None):
        merged = old["name"] + (new["extras"] or old["extras"] or "") + (new["versions"] or old["versions"] or "")
        end = max(old.end(group) for group in ("name", "extras", "versions"))
        after = before[: old.start("name")] + merged + before[end:]
    else:
        newline = "\r\n" if "\r\n" in before else "\n"
        after = before + (newline if before and not before.endswith("\n") else "") + requirement + newline
    if after != before:
        write_atomically(path, after.encode(errors="surrogateescape"))
    return after != before


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
