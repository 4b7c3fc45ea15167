"""A snapshot of a directory: a git tree, and the metadata that a tree cannot store."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pydantic import BaseModel

# Git's status letters for a path that differs between two trees.
ADDED = "A"
DELETED = "D"
MODIFIED = "M"
TYPE_CHANGED = "T"

Diff = dict[str, str]
"""Each path that differs between two snapshots, with its status letter."""


class Snapshot(BaseModel, frozen=True):
    tree: str
    notes: str
    """The name of the file with its `Metadata`."""


@dataclass
class Metadata:
    modes: dict[str, int] = field(default_factory=dict)
    """The permissions of files for which git's default would be wrong."""
    skipped: set[str] = field(default_factory=set)
    """Files that exist but are not in the tree, because they are too large or unreadable."""
    masked: set[str] = field(default_factory=set)
    """Files that are stored with placeholders for their keys."""

    def overlay(self, source: Metadata, paths: Collection[str]) -> Metadata:
        """A copy in which `paths` have the metadata that they have in `source`."""
        modes = {path: mode for path, mode in self.modes.items() if path not in paths}
        modes |= {path: mode for path, mode in source.modes.items() if path in paths}
        skipped = self.skipped.difference(paths) | source.skipped.intersection(paths)
        return Metadata(modes, skipped, self.masked.difference(paths) | source.masked.intersection(paths))

    def dump(self) -> bytes:
        entries = [f"{mode:o} {path}" for path, mode in self.modes.items()]
        entries += [f"- {path}" for path in self.skipped]
        entries += [f"k {path}" for path in self.masked]
        return join_nul(sorted(entries))

    @classmethod
    def parse(cls, data: bytes) -> Metadata:
        metadata = cls()
        for entry in split_nul(os.fsdecode(data)):
            mode, path = entry.split(" ", 1)
            if mode == "-":
                metadata.skipped.add(path)
            elif mode == "k":
                metadata.masked.add(path)
            else:
                metadata.modes[path] = int(mode, 8)
        return metadata


def join_nul(entries: Iterable[str]) -> bytes:
    """Input for git's `-z` option."""
    return b"".join(os.fsencode(entry) + b"\0" for entry in entries)


def split_nul(output: str) -> list[str]:
    return output.split("\0")[:-1]
