"""The private git repository that holds one project's checkpoints: creating and repairing it, and its objects."""

import hashlib
import os
import shutil
import zlib
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from dataclasses import replace
from io import BytesIO
from pathlib import Path

from deile.api import Git
from deile.internal import write_atomically
from deile_plugin_undo.files import GENERATED_DIRECTORIES

PRUNED_FILE = "pruned"
_NO_CONVERSION_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding\n"
_CONFIG = """\
[core]
    compression = 1
    # A copy must be on the disk before its original is overwritten.
    fsync = objects
    fsyncMethod = batch
    quotePath = false
[index]
    version = 4
"""
_USER_EXCLUDES = ".git/info/exclude"
_ZLIB_HEADER = b"x"
_BATCH_BYTES = 32_000_000


def notes_name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


async def find_root(directory: Path, git: Git) -> Path | None:
    """The project whose checkpoints are in `directory`."""
    result = await git.attempt("config", "--null", "--file", str(directory / "config"), "core.excludesFile")
    excludes = os.fsdecode(result.stdout).rstrip("\0")
    return Path(excludes.removesuffix(f"/{_USER_EXCLUDES}")) if result.ok else None


class Repository:
    def __init__(self, directory: Path, root: Path, deile_home: Path, env: Mapping[str, str]) -> None:
        self.directory = directory
        self.notes = directory / "notes"
        """The snapshots' metadata, in files that are named by their content."""
        self.latest_notes = directory / "latest-notes"
        """The metadata of what is in the index."""
        self.scanned = directory / "scanned"
        """Its time is when the files that the user's repository tracks were last listed."""
        self.pruned = directory / PRUNED_FILE
        """Its time is that of the last pruning, and it holds the size that the copy of the current files had then."""
        self.holds_no_keys = directory / "masked"
        """Missing from a store that an earlier release filled, until its keys have been removed."""
        self.git = Git(directory, {**env, "GIT_DIR": str(directory)})
        self._root = root
        self._deile_home = deile_home
        self._checked = False

    async def open(self) -> None:
        """Make the repository usable. Call it while holding the store's lock."""
        for name in ("index.lock", "spare-index.lock"):  # Left by a process that was killed.
            (self.directory / name).unlink(missing_ok=True)
        if not self.directory.exists():
            self.directory.mkdir(parents=True, mode=0o700)
            self.holds_no_keys.touch()
            self.pruned.touch()
            await self._initialise()
        elif not self._looks_complete() or (not self._checked and self._has_damaged_object()):
            await self.repair()
        self._checked = True

    async def repair(self) -> None:
        """Remove whatever is damaged, and the index, so that the next snapshot copies the files anew."""
        for name in ("index", "spare-index", "HEAD", "config", self.latest_notes.name, self.scanned.name):
            (self.directory / name).unlink(missing_ok=True)
        await self._initialise()
        for file in self._loose_objects():
            if not _is_intact(file):
                file.unlink()
        for pack in self._packs():
            if not (await self.git.attempt("verify-pack", str(pack))).ok:
                _delete_pack(pack)
        for file in self.notes.iterdir():
            if file.name != notes_name(file.read_bytes()):
                file.unlink()

    def delete(self) -> None:
        shutil.rmtree(self.directory)

    def write_blob(self, data: bytes) -> str:
        """Store content that is in no file. Starting git for each would be too slow in a project with many keys."""
        stored = b"blob %d\0%b" % (len(data), data)
        name = hashlib.sha1(stored, usedforsecurity=False).hexdigest()
        if not self._loose_path(name).exists():
            write_atomically(self._loose_path(name), zlib.compress(stored))
        return name

    async def write_pack(self, contents: Collection[bytes]) -> None:
        """Store many blobs in one file. `update-index` writes a file for each, or a pack in quadratic time."""
        if contents:
            stream = b"".join(b"blob\ndata %d\n%b" % (len(data), data) for data in contents)
            # Otherwise glibc gives zlib's memory back after each blob, which doubles the time.
            git = replace(self.git, env={**self.git.env, "MALLOC_TRIM_THRESHOLD_": str(_BATCH_BYTES)})
            await git("fast-import", "--quiet", "--depth=0", stdin=stream)

    def has_loose_object(self, name: str) -> bool:
        return self._loose_path(name).exists()

    async def read_blobs(self, sizes: Mapping[str, int]) -> AsyncIterator[tuple[str, bytes]]:
        """Each of these objects' names with its content. `sizes` has the size of each."""
        batches: list[list[str]] = [[]]
        batch_bytes = 0
        for name, size in sizes.items():
            if batch_bytes > _BATCH_BYTES:
                batches.append([])
                batch_bytes = 0
            batches[-1].append(name)
            batch_bytes += size + 100
        for batch in batches:
            output = BytesIO((await self.git.attempt("cat-file", "--batch", stdin=_lines(batch))).stdout)
            for name in batch:
                output.readline()
                yield name, output.read(sizes[name] + 1)[:-1]

    async def objects(self) -> dict[str, tuple[str, int, int]]:
        """Each object's type, its size, and the bytes that it takes on disk."""
        columns = "--batch-check=%(objectname) %(objecttype) %(objectsize) %(objectsize:disk)"
        listing = await self.git("--no-replace-objects", "cat-file", "--batch-all-objects", "--unordered", columns)
        rows = [row for row in map(str.split, listing.splitlines()) if len(row) == 4]
        return {name: (kind, int(size), int(on_disk)) for name, kind, size, on_disk in rows}

    async def reachable(self, trees: Collection[str]) -> dict[str, str]:
        """The objects in these trees, each with one of its paths."""
        options = ("--objects", "--missing=allow-any", "--ignore-missing", "--stdin")
        listing = await self.git("rev-list", *options, stdin=_lines(trees))
        rows = (line.partition(" ") for line in listing.split("\n") if line)
        return {name: path for name, _, path in rows}

    def replacements(self) -> dict[str, str]:
        """The blobs in which an earlier release stored a key, each with the blob that git reads in its place."""
        return {ref.name: ref.read_text("ascii").strip() for ref in self.directory.glob("refs/replace/*")}

    def replace_blob(self, name: str, data: bytes) -> None:
        write_atomically(self.directory / "refs/replace" / name, f"{self.write_blob(data)}\n".encode())

    async def delete_objects_except(self, wanted: Collection[str]) -> None:
        """Git's own `gc` would keep a replaced blob, and compress every object again."""
        replacements = self.replacements()
        for name in replacements.keys() - wanted:
            (self.directory / "refs/replace" / name).unlink()
        kept = {replacements.get(name, name) for name in wanted}
        loose = {file.parent.name + file.name for file in self._loose_objects()}
        for name in loose - kept:
            self._loose_path(name).unlink()
        packed = (await self.objects()).keys() - (loose & kept)
        if packed <= kept:
            return
        old_packs = set(self._packs())
        prefix = self.directory / "objects/pack/pack"
        new_name = await self.git("pack-objects", "--quiet", "--window=0", str(prefix), stdin=_lines(packed & kept))
        for pack in old_packs - {Path(f"{prefix}-{new_name}.pack")}:
            _delete_pack(pack)

    def size(self) -> int:
        return sum(file.stat().st_size for file in (*self._loose_objects(), *self._packs(), *self.notes.iterdir()))

    async def _initialise(self) -> None:
        (self.directory / "info").mkdir(exist_ok=True)
        await self.git("init", "--quiet", "--bare", "--template=", "--object-format=sha1")
        with (self.directory / "config").open("a", encoding="utf-8") as config:
            config.write(_CONFIG)
        await self.git("config", "core.bare", "false")
        await self.git("config", "core.excludesFile", str(self._root / _USER_EXCLUDES))
        excludes = [f"{name}/" for name in GENERATED_DIRECTORIES]
        if self._deile_home.is_relative_to(self._root):
            excludes.append(f"/{self._deile_home.relative_to(self._root)}/")
        (self.directory / "info/attributes").write_text(_NO_CONVERSION_ATTRIBUTES, "utf-8")
        self.notes.mkdir(exist_ok=True)
        (self.directory / "info/exclude").write_bytes(os.fsencode("\n".join(excludes) + "\n"))

    def _looks_complete(self) -> bool:
        files = [self.directory / name for name in ("HEAD", "config", "info/attributes", "info/exclude")]
        directories = [self.notes, self.directory / "objects", self.directory / "refs"]
        return all(file.is_file() and file.stat().st_size for file in files) and all(map(Path.is_dir, directories))

    def _has_damaged_object(self) -> bool:
        """A quick look for what a power cut leaves. Git would not notice, and never writes an object a second time."""
        for file in self._loose_objects():
            with file.open("rb", buffering=0) as stream:
                if stream.read(1) != _ZLIB_HEADER:
                    return True
        return any(pack.stat().st_size == 0 for pack in self._packs())

    def _loose_objects(self) -> Iterator[Path]:
        return self.directory.glob("objects/??/*")

    def _loose_path(self, name: str) -> Path:
        return self.directory / "objects" / name[:2] / name[2:]

    def _packs(self) -> list[Path]:
        return list(self.directory.glob("objects/pack/*.pack"))


def _is_intact(loose_object: Path) -> bool:
    try:
        content = zlib.decompress(loose_object.read_bytes())
    except zlib.error:
        return False
    return hashlib.sha1(content, usedforsecurity=False).hexdigest() == loose_object.parent.name + loose_object.name


def _delete_pack(pack: Path) -> None:
    for file in pack.parent.glob(f"{pack.stem}.*"):
        file.unlink()


def _lines(names: Collection[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()
