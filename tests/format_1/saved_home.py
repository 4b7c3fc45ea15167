"""Saving a project with its DEILE_HOME, and restoring both at another path.

`store.sql` is a dump of the database. `files.tar.xz` holds the other files: the repository, the pipeline's mirror and
clones, and the checkpoints. Whatever depends on the project's path is saved as if the project were `/sample/project`.
"""

import hashlib
import io
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

STORE = Path(__file__).with_name("store.sql")
FILES = Path(__file__).with_name("files.tar.xz")
SAMPLE_ROOT = Path("/sample")
NOT_SAVED = ("deile.db*", "*.sample", "leases/*")


def names_from_path(root):
    """The root, and the digests by which format 1 names the pipeline's and the checkpoints' directories."""
    project = root / "project"
    pipeline = hashlib.sha256(f"local:{project}".encode()).hexdigest()[:16]
    checkpoints = hashlib.sha256(bytes(project)).hexdigest()[:24]
    return str(root), pipeline, checkpoints


def memory_scope(project):
    return str(int.from_bytes(hashlib.sha256(bytes(project)).digest()[:10]))


def relocate(content, old_root, new_root):
    for old, new in zip(names_from_path(old_root), names_from_path(new_root), strict=True):
        content = content.replace(old.encode(), new.encode())
    return content


def move_memories(store, old_project, new_project):
    """Rows are deleted and inserted, not updated, so that the triggers keep the search index current."""
    old_scope, new_scope = memory_scope(old_project), memory_scope(new_project)
    rows = store.execute("SELECT * FROM memories WHERE scope = ?", [old_scope]).fetchall()
    store.execute("DELETE FROM memories WHERE scope = ?", [old_scope])
    for number, _, *rest in rows:
        store.execute("INSERT INTO memories VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", [number, new_scope, *rest])
    store.commit()


def save(workspace):
    root = workspace.project.parent
    with closing(sqlite3.connect(workspace.deile_home / "deile.db")) as store:
        move_memories(store, workspace.project, SAMPLE_ROOT / "project")
        # The search index is restored from the tables behind it. Its own rows cannot be inserted.
        statements = [line for line in store.iterdump() if not line.startswith('INSERT INTO "memory_words" ')]
    dump = "\n".join(["-- Written by the first release, through make_fixture.py. Never edit it.", *statements])
    STORE.write_bytes(relocate(f"{dump}\n".encode(), root, SAMPLE_ROOT))

    with tarfile.open(FILES, "w:xz") as archive:
        for path in sorted([*workspace.project.rglob("*"), *workspace.deile_home.rglob("*")]):
            if any(path.match(pattern) for pattern in NOT_SAVED):
                continue
            member = tarfile.TarInfo(relocate(bytes(path.relative_to(root)), root, SAMPLE_ROOT).decode())
            member.mode = path.stat().st_mode & 0o777
            if path.is_dir():
                member.type = tarfile.DIRTYPE
                archive.addfile(member)
            else:
                content = relocate(path.read_bytes(), root, SAMPLE_ROOT)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def restore(workspace):
    root = workspace.project.parent
    with tarfile.open(FILES) as archive:
        for member in archive:
            path = root / relocate(member.name.encode(), SAMPLE_ROOT, root).decode()
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
            else:
                path.write_bytes(relocate(archive.extractfile(member).read(), SAMPLE_ROOT, root))
                path.chmod(member.mode)

    database = workspace.deile_home / "deile.db"
    with closing(sqlite3.connect(database)) as store:
        store.executescript(relocate(STORE.read_bytes(), SAMPLE_ROOT, root).decode())
    with closing(sqlite3.connect(database)) as store:  # Only a new connection sees the dump's virtual table.
        move_memories(store, SAMPLE_ROOT / "project", workspace.project)
