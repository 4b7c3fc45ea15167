"""Snapshots of a folder, in a git store of their own. The user's index, branches and stash are never written."""

from __future__ import annotations

import asyncio
import hashlib
import os
import stat
import tempfile
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from pydantic import BaseModel

from deile.api import App, DeileError, Git, LeaseHeld, write_atomically

LARGEST_FILE = 50_000_000
_MOST_NEW_FILES = 200_000
_MOST_NEW_BYTES = 2_000_000_000
_EXACT_BYTES = "* -text -eol -filter -ident -working-tree-encoding\n"
_LITTER = ("node_modules/", ".venv/", "__pycache__/", ".mypy_cache/", ".pytest_cache/", ".ruff_cache/", ".tox/")
_CONFIG = {"core.bare": "false", "core.compression": "1", "core.quotePath": "false", "index.version": "4"}


class Snapshot(BaseModel, frozen=True):
    tree: str
    notes: str
    """Names its `Notes`."""


@dataclass
class Notes:
    """What a git tree cannot hold."""

    modes: dict[str, int] = field(default_factory=dict)
    """Permissions other than those that git gives a file."""
    left_out: set[str] = field(default_factory=set)
    """Files that exist but are too large or cannot be read."""

    def dump(self) -> bytes:
        entries = [*(f"{mode:o} {path}" for path, mode in self.modes.items()), *(f"- {path}" for path in self.left_out)]
        return joined(sorted(entries))

    @classmethod
    def parse(cls, data: bytes) -> Notes:
        pairs = [entry.split(" ", 1) for entry in parts(os.fsdecode(data))]
        modes = {path: int(mode, 8) for mode, path in pairs if mode != "-"}
        return cls(modes, {path for mode, path in pairs if mode == "-"})


def joined(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def parts(text: str) -> list[str]:
    return text.split("\0")[:-1]


def _with(git: Git, **places: Path) -> Git:
    return replace(git, env={**git.env, **{name: str(place) for name, place in places.items()}})


async def _ignored(git: Git, paths: Collection[str]) -> set[str]:
    done = await git.attempt("check-ignore", "--no-index", "--stdin", "-z", stdin=joined(f"./{p}" for p in paths))
    return {path.removeprefix("./") for path in parts(os.fsdecode(done.stdout))}


class Vault:
    def __init__(self, app: App, root: Path) -> None:
        self.app, self.root = app, root
        self.key = f"checkpoints {hashlib.sha256(os.fsencode(root)).hexdigest()[:24]}"
        self.folder = app.home.joinpath(*self.key.split())
        env = {name: value for name, value in app.env.items() if not name.startswith("GIT_")}
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        self.git = Git(root, env | {"GIT_DIR": str(self.folder), "GIT_WORK_TREE": str(root)})
        self.umask = os.umask(0o077)
        os.umask(self.umask)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Everything else here needs this: sessions in one folder share an index."""
        with ExitStack() as exits:
            while True:
                try:
                    exits.enter_context(self.app.lease(self.key, held="A checkpoint is being taken."))
                    break
                except LeaseHeld:
                    await asyncio.sleep(0.05)
            (self.folder / "index.lock").unlink(missing_ok=True)  # Left by a process that was killed.
            if not (self.folder / "notes").exists():
                await self._create()
            yield

    async def spare_index(self, snapshot: Snapshot | None) -> Git:
        """Git with another index, which holds the snapshot or nothing."""
        (self.folder / "spare-index.lock").unlink(missing_ok=True)
        git = _with(self.git, GIT_INDEX_FILE=self.folder / "spare-index")
        await git("read-tree", snapshot.tree if snapshot else "--empty")
        return git

    def notes(self, snapshot: Snapshot) -> Notes:
        try:
            return Notes.parse((self.folder / "notes" / snapshot.notes).read_bytes())
        except FileNotFoundError:
            raise DeileError(f"That checkpoint is no longer in {self.folder}.") from None

    async def snapshot(self, named: Collection[str] = ()) -> Snapshot:
        """Every file that is not ignored, and the `named` ones even if they are."""
        first = not (self.folder / "index").exists()
        touched, new = await asyncio.gather(self.git("diff-files", "--name-only", "-z"), self._untracked())
        return await self._record({*parts(touched), *new, *named, *(await self._forced() if first else ())})

    async def amend(self, snapshot: Snapshot, paths: Collection[str]) -> Snapshot:
        """The snapshot with those of these paths that it lacks, as they are now."""
        await self.git("read-tree", "--reset", snapshot.tree)
        held = await self.git("--literal-pathspecs", "ls-files", "-z", "--", *paths)
        return await self._record(set(paths).difference(parts(held)), self.notes(snapshot))

    async def ignored(self, paths: Collection[str]) -> set[str]:
        return await _ignored(self.git, paths)

    async def ignored_in(self, snapshot: Snapshot, paths: Collection[str]) -> set[str]:
        """Those that the snapshot's own ignore files hide."""
        git = await self.spare_index(snapshot)
        rules = await git("ls-files", "-z", "--", ":(glob)**/.gitignore")
        with tempfile.TemporaryDirectory() as folder:
            git = _with(replace(git, folder=Path(folder)), GIT_WORK_TREE=Path(folder))
            await git("checkout-index", "-z", "--stdin", stdin=os.fsencode(rules))
            return await _ignored(git, paths)

    async def bare_folders(self) -> tuple[str, ...]:
        """Folders of which the latest snapshot holds no file. The walk is bounded, for one may be full of litter."""
        if self._is_home:
            return ()
        found = parts(await self.git("ls-files", "--others", "--directory", "--exclude-standard", "-z"))
        walks = (islice(os.walk(self.root / path), 100) for path in found if path.endswith("/"))
        return tuple(os.path.relpath(folder, self.root) for walk in walks for folder, _, _ in walk)

    async def blobs(self, snapshot: Snapshot) -> dict[str, str]:
        entries = (entry.split("\t", 1) for entry in parts(await self.git("ls-tree", "-r", "-z", snapshot.tree)))
        return {path: about.split()[2] for about, path in entries}

    async def net(self, spans: Sequence[tuple[Snapshot, Snapshot]]) -> tuple[str, str]:
        """Two trees of only the paths that changed within these spans: as each first was, and as it was left."""
        first: dict[str, str] = {}
        last: dict[str, str] = {}
        for old, new in spans:
            left_out = self.notes(old).left_out | self.notes(new).left_out
            fields = parts(await self.git("diff-tree", "-r", "--raw", "-z", old.tree, new.tree))
            for about, path in zip(fields[::2], fields[1::2], strict=True):
                if path not in left_out:
                    old_mode, new_mode, old_blob, new_blob, _ = about[1:].split()
                    first.setdefault(path, f"{old_mode} {old_blob}")
                    last[path] = f"{new_mode} {new_blob}"
        return await self._tree(first), await self._tree(last)

    async def changes(self, old: Snapshot, new: Snapshot) -> dict[str, str]:
        """Each path that differs, with git's letter for it: A, M, D or T."""
        before, after = self.notes(old), self.notes(new)
        fields = parts(await self.git("diff-tree", "-r", "--name-status", "-z", old.tree, new.tree))
        changed = {path: "M" for path, _ in before.modes.items() ^ after.modes.items()}
        changed |= dict(zip(fields[1::2], fields[::2], strict=True))
        return {path: letter for path, letter in sorted(changed.items()) if path not in before.left_out}

    @property
    def _is_home(self) -> bool:
        return Path.home().resolve().is_relative_to(self.root)

    async def _tree(self, entries: Mapping[str, str]) -> str:
        git = await self.spare_index(None)
        present = (f"{entry}\t{path}" for path, entry in entries.items() if not entry.startswith("000000"))
        await git("update-index", "-z", "--index-info", stdin=joined(present))
        return await git("write-tree")

    async def _create(self) -> None:
        (self.folder / "info").mkdir(parents=True, exist_ok=True, mode=0o700)
        await self.git("init", "--quiet", "--template=")
        for key, value in {**_CONFIG, "core.excludesFile": str(self.root / ".git/info/exclude")}.items():
            await self.git("config", key, value)
        home = [f"/{self.app.home.relative_to(self.root)}/"] if self.app.home.is_relative_to(self.root) else []
        (self.folder / "info/attributes").write_text(_EXACT_BYTES, "utf-8")
        (self.folder / "info/exclude").write_bytes(os.fsencode("\n".join([*_LITTER, *home, ""])))
        (self.folder / "notes").mkdir()

    async def _untracked(self) -> list[str]:
        if self._is_home:
            self.app.out.warn("In your home folder, undo covers only the files that tools name, not what commands do.")
            return []
        return await self.git.untracked()

    async def _forced(self) -> list[str]:
        """Files that the user's repository tracks although they are ignored."""
        folder = self.root / ".git"
        if folder.is_file():  # A linked worktree or a submodule.
            folder = self.root / os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip()
        theirs = _with(self.git, GIT_INDEX_FILE=folder / "index")
        done = await theirs.attempt("ls-files", "-ci", "--exclude-standard", "-z")
        return parts(os.fsdecode(done.stdout)) if done.ok else []

    async def _record(self, paths: Collection[str], notes: Notes | None = None) -> Snapshot:
        latest = self.folder / "latest-notes"
        notes = notes or Notes.parse(latest.read_bytes() if latest.exists() else b"")
        paths = {*paths, *notes.left_out}
        sizes = {path: size for path in paths if (size := self._inspect(path, notes)) is not None}
        if len(sizes) > _MOST_NEW_FILES or sum(sizes.values()) > _MOST_NEW_BYTES:
            raise DeileError(f"{self.root} has over 200,000 files or 2 GB to copy. List the bulk in a .gitignore.")
        data = notes.dump()
        if not (kept := self.folder / "notes" / hashlib.sha256(data).hexdigest()[:32]).exists():
            write_atomically(kept, data)
        if not latest.exists() or latest.read_bytes() != data:
            write_atomically(latest, data)
        if gone := paths - sizes.keys():
            await self.git("update-index", "--force-remove", "-z", "--stdin", stdin=joined(gone))
        if sizes:
            packed = ("-c", "core.bigFileThreshold=1") if len(sizes) > 1000 else ()  # One pack, not a file each.
            add = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
            await self.git(*packed, *add, stdin=joined(sorted(sizes)))
        return Snapshot(tree=await self.git("write-tree"), notes=kept.name)

    def _inspect(self, path: str, notes: Notes) -> int | None:
        """Bring a path's notes up to date. Returns its size if it can be stored."""
        notes.modes.pop(path, None)
        notes.left_out.discard(path)
        place = self.root / path
        try:
            status = place.lstat()
        except OSError:
            return None
        if "/" in path and place.parent.resolve() != place.parent:
            return None  # Its folder has become a link.
        if not stat.S_ISREG(status.st_mode):
            return 0 if stat.S_ISLNK(status.st_mode) else None
        if status.st_size > LARGEST_FILE or not os.access(place, os.R_OK):
            notes.left_out.add(path)
            return None
        mode = stat.S_IMODE(status.st_mode)
        if mode != (0o777 if mode & stat.S_IXUSR else 0o666) & ~self.umask:
            notes.modes[path] = mode
        return status.st_size
