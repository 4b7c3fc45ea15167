"""Checkouts that run no hook and no download, whatever the user's git settings say."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from deile.api import App, Git
from deile_support.git_config import git_config_variables

SUBMODULE_MODE = "160000"
_PATHS_PER_COMMAND = 25  # So that their contents fit in the output that `Git` keeps.
_CONFIG = {
    "core.hooksPath": os.devnull,
    "core.autocrlf": "false",
    "core.quotePath": "false",
    "color.ui": "false",
    "commit.gpgSign": "false",
    "diff.noprefix": "false",
    "diff.mnemonicPrefix": "false",
    "gc.auto": "0",
    "log.showSignature": "false",
    "maintenance.auto": "false",
    "safe.bareRepository": "all",
    "submodule.recurse": "false",
}
IDENTITY = {f"GIT_{role}_{part}": "DEILE" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


@dataclass(frozen=True)
class TrackedFile:
    mode: str
    hash: str


def plain_git(app: App, directory: Path, variables: Mapping[str, str] | None = None) -> Git:
    env = {**app.env, **(variables or {}), "GIT_LFS_SKIP_SMUDGE": "1"}
    return Git(directory, env | git_config_variables(env, _CONFIG.items()))


async def fetch_checkout(app: App, source: Path, commit: str, directory: Path, *, history: bool) -> Git:
    """Fetching checks every hash, and is the one thing that git promises is safe on an untrusted repository."""
    directory.mkdir(parents=True, exist_ok=True)
    git = plain_git(app, directory)
    await git("init", "--quiet", "--template=", f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}")
    extent = ("--tags", "--update-shallow") if history else ("--no-tags", "--depth=1")
    await git("-c", "protocol.version=2", "fetch", "--quiet", *extent, str(source), commit)
    await git("checkout", "--quiet", "--detach", commit)
    return git


async def read_blobs(git: Git, tree: str, paths: Sequence[str], max_bytes: int) -> dict[str, bytes]:
    """The contents of those of `paths` that are regular files in a commit or tree, and no larger than `max_bytes`."""
    if not paths:
        return {}
    wanted = set(paths)
    contents = {}
    for start in range(0, len(paths), _PATHS_PER_COMMAND):
        listing = await git("--literal-pathspecs", "ls-tree", "-lz", tree, "--", *paths[start:][:_PATHS_PER_COMMAND])
        blobs = []
        for line in listing.split("\0")[:-1]:
            details, _, path = line.partition("\t")
            mode, _, hash, size = details.split()
            if path in wanted and mode.startswith("100") and int(size) <= max_bytes:
                blobs.append((path, hash, int(size)))
        hashes = "".join(f"{hash}\n" for _, hash, _ in blobs)
        output = BytesIO((await git.attempt("cat-file", "--batch", stdin=hashes.encode())).stdout)
        for path, _, length in blobs:
            output.readline()
            contents[path] = output.read(length + 1)[:-1]
    return contents


async def tracked_files(git: Git) -> dict[str, TrackedFile]:
    tracked = {}
    for line in (await git("ls-files", "--stage", "-z")).split("\0")[:-1]:
        details, _, path = line.partition("\t")
        mode, hash, _ = details.split()
        tracked[path] = TrackedFile(mode, hash)
    return tracked
