"""Storing a change's files as their `filter` attribute demands, such as encrypted or as an LFS pointer.

Clones have no filter but that of LFS. So a worker sees files as they are stored, and commits its own in plain text.
"""

import hashlib
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import Git, GitError, one_line, scratch_folder
from deile_plugin_pipeline.steps.job import Halt, Job
from deile_plugin_pipeline.steps.lfs import LfsObjects, pointer_to
from deile_plugin_pipeline.user_git import UserGit

_LFS = "lfs"


@dataclass(frozen=True)
class TreeEntry:
    mode: str
    blob: str


@dataclass(frozen=True)
class CleanFilters:
    job: Job
    user: UserGit
    lfs: LfsObjects

    async def store(self, commit: str, parents: Sequence[str], clone: Path) -> str | None:
        """The commit's tree, with its new and changed files filtered.

        None if no commit since `parents` touches a filtered file. Otherwise those commits must not be pushed.
        """
        git = self.job.mirror.git
        options = ("--format=", "--name-only", "-z", "--no-renames", "--diff-merges=separate", "--root")
        touched = set((await git("log", *options, commit, "--not", *parents)).split("\0"))
        touched |= set((await git("diff", "--name-only", "-z", "--no-renames", parents[0], commit)).split("\0"))
        touched.discard("")
        if not (filters := await self._filters(commit, touched)):
            return None
        files, earlier = await _files(git, commit), [await _files(git, parent) for parent in parents]
        already_stored = await self._already_stored(earlier, {files[path].blob for path in filters if path in files})
        entries = []
        for path, name in sorted(filters.items()):
            old = [tree[path].blob for tree in earlier if path in tree]
            if not (file := files.get(path)) or file.blob in old or (name, file.blob) in already_stored:
                continue
            if name == _LFS:
                blob = await self._as_pointer(path, file.blob, old, clone)
            else:
                blob = await self._cleaned(path, name, file.blob, old, touched)
            entries.append(f"{file.mode} {blob}\t{path}\0")
        with scratch_folder() as scratch:
            indexed = await _with_index(git, commit, scratch)
            await indexed("update-index", "-z", "--index-info", stdin=os.fsencode("".join(entries)))
            return await indexed("write-tree")

    async def _filters(self, commit: str, paths: Collection[str]) -> dict[str, str]:
        """Each path's filter. A change can take a file out of LFS, but not out of any other filter."""
        on_base, in_change = await self._attributes(self.job.base, paths), await self._attributes(commit, paths)
        users = await _check_attributes(self.user.git, paths) if self.user.checkout else {}
        filters = {path: name for path, name in users.items() if path not in on_base} | in_change
        for source in (on_base, users):
            filters |= {path: name for path, name in source.items() if name != _LFS}
        return filters

    async def _attributes(self, commit: str, paths: Collection[str]) -> dict[str, str]:
        with scratch_folder() as scratch:
            return await _check_attributes(await _with_index(self.job.mirror.git, commit, scratch), paths, "--cached")

    async def _already_stored(self, trees: list[dict[str, TreeEntry]], blobs: set[str]) -> set[tuple[str, str]]:
        """Filters with blobs that went through them before. A file that was only moved or copied has such a blob."""
        origins = {(path, file.blob) for tree in trees for path, file in tree.items() if file.blob in blobs}
        filters = await self._filters(self.job.base, {path for path, _ in origins}) if origins else {}
        return {(filters[path], blob) for path, blob in origins if path in filters}

    async def _as_pointer(self, path: str, blob: str, old: list[str], clone: Path) -> str:
        git = self.job.mirror.git
        if not (content := await _content(git, "blob", blob)):
            return blob  # LFS leaves an empty file as it is.
        if old:
            before = await _content(git, "blob", old[0])
            if content == pointer_to(hashlib.sha256(before).hexdigest(), len(before)):
                return old[0]  # It was committed without LFS, and nobody but `git add` has changed it.
        return await git("hash-object", "-w", "--stdin", stdin=await self.lfs.pointer(path, content, clone))

    async def _cleaned(self, path: str, name: str, blob: str, old: list[str], touched: Collection[str]) -> str:
        """The filter runs as in the user's own `git add`: in their checkout, where their key and scripts are."""

        def hold(cause: str, remedy: str) -> Halt:
            return Halt(
                f"{path} must be stored through the git filter `{name}`, but {cause}. Nothing was pushed. {remedy}"
            )

        by_hand = f"Commit the file yourself, and remove or restore it in {self.job.folder / 'implement'}."
        clean, process, smudge = (
            self.user.config.get(f"filter.{name}.{key}", "") for key in ("clean", "process", "smudge")
        )
        if not (self.user.checkout and (clean or process)):
            raise hold(
                "that is not set up here", "Set it up in the checkout that DEILE runs in, as by `git-crypt unlock`."
            )
        if (await _check_attributes(self.user.git, [path])).get(path) != name:
            raise hold("your checkout has no such rule", "If the rule is right, add it to .git/info/attributes.")
        words = re.findall(r"[\w./-]+", f"{clean} {process} {smudge}")
        if scripts := [changed for changed in touched if any(f"/{word}".endswith(f"/{changed}") for word in words)]:
            raise hold(f"the change edits {min(scripts)}, which the filter runs", by_hand)
        git, mirror = self.user.on_mirror, self.job.mirror.git
        strict = ("-c", f"filter.{name}.required=true", "-c", "core.autocrlf=false")
        content = await _content(mirror, "blob", blob)
        try:
            if old and (smudge or process):
                readable = await _content(git, "--filters", f"--path={path}", old[0], options=strict)
                if readable == content:
                    return old[0]
                if readable != await _content(mirror, "blob", old[0]):
                    raise hold("the implementer changed it having seen only its stored form", by_hand)
            cleaned = await git(*strict, "hash-object", "-w", "--stdin", f"--path={path}", stdin=content)
        except GitError as error:
            cause = one_line(str(error).partition(" failed: ")[2] or str(error), 300)
            raise hold(f"the filter fails ({cause})", "Fix or unlock the filter.") from error
        if content and await mirror("cat-file", "-s", cleaned) == "0":
            raise hold("the filter printed nothing", "Fix or unlock the filter.")
        return cleaned


async def _with_index(git: Git, commit: str, scratch: Path) -> Git:
    indexed = replace(git, env={**git.env, "GIT_INDEX_FILE": str(scratch / "index")})
    await indexed("read-tree", commit)
    return indexed


async def _check_attributes(git: Git, paths: Collection[str], *options: str) -> dict[str, str]:
    listed = await git("check-attr", *options, "-z", "--stdin", "filter", stdin=os.fsencode("\0".join(paths)))
    fields = listed.split("\0")
    values = zip(fields[::3], fields[2::3], strict=False)
    return {path: name for path, name in values if name not in ("unspecified", "unset", "set", "")}


async def _files(git: Git, commit: str) -> dict[str, TreeEntry]:
    """Regular files only: git filters neither links nor submodules."""
    files = {}
    for line in (await git("ls-tree", "-r", "-z", commit)).split("\0"):
        if line.startswith("100"):
            mode, _, blob, path = line.replace("\t", " ", 1).split(" ", 3)
            files[path] = TreeEntry(mode, blob)
    return files


async def _content(git: Git, *arguments: str, options: Sequence[str] = ()) -> bytes:
    done = await git.attempt(*options, "cat-file", *arguments)
    if done.dropped or not done.ok:
        raise GitError(f"git cat-file failed: {done.stderr.decode(errors='replace') or 'the file is too large'}")
    return done.stdout
