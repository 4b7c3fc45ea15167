"""Passing a change's files through their git clean filters, which may encrypt them or replace them by LFS pointers.

Every filter except LFS is turned off in clones. A worker therefore sees existing files in their stored form, and
commits new content unfiltered. Delivery applies the filters afterwards.
"""

import hashlib
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import Git
from deile.internal import GitError, one_line, temporary_directory
from deile_plugin_pipeline.state.values import BlockReason
from deile_plugin_pipeline.steps.errors import Halt
from deile_plugin_pipeline.steps.job import Job
from deile_plugin_pipeline.steps.lfs import LfsObjects, pointer_to
from deile_plugin_pipeline.steps.working_clone import WorkingClone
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

    async def filtered_tree(self, commit: str, parents: Sequence[str], clone: Path) -> str | None:
        """The commit's tree, with its new and changed files filtered.

        None if no commit since `parents` touches a filtered file. If one does, those commits hold unfiltered content
        and must not be pushed.
        """
        git = self.job.mirror.git
        options = ("--format=", "--name-only", "-z", "--no-renames", "--diff-merges=separate", "--root")
        touched = set((await git("log", *options, commit, "--not", *parents)).split("\0"))
        touched |= set((await git("diff", "--name-only", "-z", "--no-renames", parents[0], commit)).split("\0"))
        touched.discard("")
        filters = await self._filters(commit, touched)
        if not filters:
            return None
        files = await _files(git, commit)
        parent_trees = [await _files(git, parent) for parent in parents]
        already_stored = await self._already_stored(
            parent_trees, {files[path].blob for path in filters if path in files}
        )
        entries = []
        for path, name in sorted(filters.items()):
            old_blobs = [tree[path].blob for tree in parent_trees if path in tree]
            file = files.get(path)
            if not file or file.blob in old_blobs or (name, file.blob) in already_stored:
                continue
            if name == _LFS:
                blob = await self._as_pointer(path, file.blob, old_blobs, clone)
            else:
                blob = await self._apply_filter(path, name, file.blob, old_blobs, touched)
            entries.append(f"{file.mode} {blob}\t{path}\0")
        with temporary_directory() as scratch:
            indexed = await _with_index(git, commit, scratch)
            await indexed("update-index", "-z", "--index-info", stdin=os.fsencode("".join(entries)))
            return await indexed("write-tree")

    async def _filters(self, commit: str, paths: Collection[str]) -> dict[str, str]:
        """The name of each path's filter. A change can take a file out of LFS, but not out of any other filter."""
        on_base = await self._attributes(self.job.base, paths)
        in_change = await self._attributes(commit, paths)
        in_users_checkout = await _check_attributes(self.user.git, paths) if self.user.checkout else {}
        filters = {path: name for path, name in in_users_checkout.items() if path not in on_base} | in_change
        for source in (on_base, in_users_checkout):
            filters |= {path: name for path, name in source.items() if name != _LFS}
        return filters

    async def _attributes(self, commit: str, paths: Collection[str]) -> dict[str, str]:
        with temporary_directory() as scratch:
            return await _check_attributes(await _with_index(self.job.mirror.git, commit, scratch), paths, "--cached")

    async def _already_stored(self, trees: list[dict[str, TreeEntry]], blobs: set[str]) -> set[tuple[str, str]]:
        """Pairs of a filter and a blob that has already passed through it, as when a file is only moved or copied."""
        origins = {(path, file.blob) for tree in trees for path, file in tree.items() if file.blob in blobs}
        filters = await self._filters(self.job.base, {path for path, _ in origins}) if origins else {}
        return {(filters[path], blob) for path, blob in origins if path in filters}

    async def _as_pointer(self, path: str, blob: str, old_blobs: list[str], clone: Path) -> str:
        git = self.job.mirror.git
        if not (content := await _content(git, "blob", blob)):
            return blob  # LFS leaves an empty file as it is.
        if old_blobs:
            before = await _content(git, "blob", old_blobs[0])
            if content == pointer_to(hashlib.sha256(before).hexdigest(), len(before)):
                return old_blobs[0]  # The file was committed without LFS, and only `git add` has changed it since.
        return await git("hash-object", "-w", "--stdin", stdin=await self.lfs.pointer(path, content, clone))

    async def _apply_filter(
        self, path: str, name: str, blob: str, old_blobs: list[str], touched: Collection[str]
    ) -> str:
        """The filter runs as in the user's own `git add`: in their checkout, where their key and scripts are."""

        def halt(cause: str, remedy: str) -> Halt:
            text = f"{path} must be stored through the git filter `{name}`, but {cause}. Nothing was pushed. {remedy}"
            return Halt(BlockReason.CANNOT_COMMIT, text)

        by_hand = f"Commit the file yourself, and remove or restore it in {WorkingClone(self.job).path}."
        clean, process, smudge = (
            self.user.config.get(f"filter.{name}.{key}", "") for key in ("clean", "process", "smudge")
        )
        if not (self.user.checkout and (clean or process)):
            raise halt(
                "that filter is not set up here",
                "Set it up in the checkout that DEILE runs in, for example with `git-crypt unlock`.",
            )
        if (await _check_attributes(self.user.git, [path])).get(path) != name:
            raise halt("your checkout has no such rule", "If the rule is right, add it to .git/info/attributes.")
        words = re.findall(r"[\w./-]+", f"{clean} {process} {smudge}")
        scripts = [changed for changed in touched if any(f"/{word}".endswith(f"/{changed}") for word in words)]
        if scripts:
            raise halt(f"the change edits {min(scripts)}, which the filter runs", by_hand)
        git = self.user.on_mirror
        mirror = self.job.mirror.git
        strict = ("-c", f"filter.{name}.required=true", "-c", "core.autocrlf=false")
        content = await _content(mirror, "blob", blob)
        try:
            if old_blobs and (smudge or process):
                readable = await _content(git, "--filters", f"--path={path}", old_blobs[0], options=strict)
                if readable == content:
                    return old_blobs[0]
                if readable != await _content(mirror, "blob", old_blobs[0]):
                    raise halt("the implementer changed it having seen only its stored form", by_hand)
            cleaned = await git(*strict, "hash-object", "-w", "--stdin", f"--path={path}", stdin=content)
        except GitError as error:
            cause = one_line(str(error).partition(" failed: ")[2] or str(error), 300)
            raise halt(f"the filter fails ({cause})", "Fix or unlock the filter.") from error
        if content and await mirror("cat-file", "-s", cleaned) == "0":
            raise halt("the filter printed nothing", "Fix or unlock the filter.")
        return cleaned


async def _with_index(git: Git, commit: str, scratch: Path) -> Git:
    indexed = replace(git, env={**git.env, "GIT_INDEX_FILE": str(scratch / "index")})
    await indexed("read-tree", commit)
    return indexed


async def _check_attributes(git: Git, paths: Collection[str], *options: str) -> dict[str, str]:
    output = await git("check-attr", *options, "-z", "--stdin", "filter", stdin=os.fsencode("\0".join(paths)))
    fields = output.split("\0")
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
    result = await git.attempt(*options, "cat-file", *arguments)
    if result.dropped or not result.ok:
        raise GitError(f"git cat-file failed: {result.stderr.decode(errors='replace') or 'the file is too large'}")
    return result.stdout
