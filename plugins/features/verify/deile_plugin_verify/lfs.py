"""Replacing Git LFS pointers in a checkout by their content."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from deile.api import App
from deile.internal import Progress, find_program, temporary_directory
from deile_plugin_verify.git import IDENTITY, plain_git
from deile_plugin_verify.text import count

# The text of a Git LFS pointer file. The group is the hash of the real content.
_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize \d+\n")
_MAX_POINTER_BYTES = 200


def find_pointers(checkout: Path, files: Iterable[str]) -> dict[Path, bytes]:
    names = list(files)
    attributes = [checkout / name for name in names if name.rpartition("/")[2] == ".gitattributes"]
    if not any(_is_plain_file(path, checkout) and b"filter=lfs" in path.read_bytes() for path in attributes):
        return {}
    paths = [checkout / name for name in names]
    small = [path for path in paths if _is_plain_file(path, checkout) and path.stat().st_size < _MAX_POINTER_BYTES]
    contents = {path: path.read_bytes() for path in small}
    return {path: content for path, content in contents.items() if _POINTER.fullmatch(content)}


def _is_plain_file(path: Path, checkout: Path) -> bool:
    return Path(os.path.realpath(path)) == path and path.is_relative_to(checkout) and path.is_file()


async def replace_pointers(
    app: App, pointers: Mapping[Path, bytes], cache: Path, url: str, variables: Mapping[str, str], progress: Progress
) -> None:
    """Replaces Git LFS pointer files with their content, which is downloaded if needed.

    A file that cannot be fetched stays a pointer. The tests may not need it, and a test that does fails on the base
    too.
    """
    if not find_program("git-lfs", app.env.get("PATH")):
        progress("git-lfs is not installed, so LFS files stay pointers. Install it if tests need them.")
        return
    stores = [cache, *([Path(url, "lfs")] if url.startswith("/") else [])]
    missing = {pointer for pointer in pointers.values() if not _stored(pointer, stores)}
    if missing and url:
        progress(f"Fetching {count(len(missing), 'LFS file')}")
        await _download(app, missing, cache, url, variables)
    unavailable = 0
    for path, pointer in pointers.items():
        if content := _stored(pointer, stores):
            shutil.copyfile(content, path)
        else:
            unavailable += 1
    if unavailable:
        progress(f"Could not fetch {count(unavailable, 'LFS file')}. Tests see the pointer instead.")


def _stored(pointer: bytes, stores: Iterable[Path]) -> Path | None:
    oid = pointer.partition(b"sha256:")[2][:64].decode()
    paths = (store / "objects" / oid[:2] / oid[2:4] / oid for store in stores)
    return next((path for path in paths if path.is_file()), None)


async def _download(app: App, pointers: Iterable[bytes], cache: Path, url: str, variables: Mapping[str, str]) -> None:
    """From a repository that holds only the pointers, so that no file of a change can say where to connect."""
    if url.startswith("/"):
        upstream = await plain_git(app, Path(url)).attempt("config", "remote.origin.url")
        if not upstream.ok:
            return
        url = upstream.text.strip()
    with temporary_directory() as directory:
        git = plain_git(app, directory, {**variables, **IDENTITY})
        await git("init", "--quiet", "--template=")
        for index, pointer in enumerate(pointers):
            (directory / str(index)).write_bytes(pointer)
        await git("add", "--all", "--force")
        await git("commit", "--quiet", "--message", "Pointers")
        await git("remote", "add", "origin", url)
        await git.attempt("-c", f"lfs.storage={cache}", "lfs", "fetch", "origin", "HEAD")
