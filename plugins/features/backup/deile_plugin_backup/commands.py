"""`deile backup` and `deile restore`."""

import asyncio
import shutil
import sqlite3
import tarfile
import tempfile
import zlib
from contextlib import closing
from pathlib import Path

import click

from deile.api import App, DeileError, UsageError, with_app
from deile.internal import Runtime, Store, without_settings
from deile_plugin_backup.archive import STORE_FILE, USER_FILES, save


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path, dir_okay=False))
@with_app
async def backup(app: App, file: Path | None) -> None:
    """Save the store, and your settings, instructions, skills and personas, without stopping anything.

    FILE is a new .tar.gz, by default in DEILE_HOME/backups. Keys in .env, logins, clones and checkpoints are left out.
    """
    if file and file.exists():
        raise UsageError(f"{file} exists already. Name a new file.")
    # Create the store if it is missing. An existing store is not queried, because that would migrate it.
    if not app.store.path.exists():
        await app.store.query("SELECT 1")
    with closing(sqlite3.connect(app.store.path, check_same_thread=False)) as store:
        file = await asyncio.to_thread(save, app.home, store, file)
    app.out.result({"file": str(file)}, str(file))


@click.command()
@click.argument("file", type=click.Path(path_type=Path, exists=True, dir_okay=False))
@without_settings
@with_app
async def restore(app: App, file: Path) -> None:
    """Restore a backup, after backing up the current state. No other DEILE process may be using the store.

    To restore your project's files instead, use `deile undo`.
    """
    app.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=app.home) as folder:
        unpacked = Path(folder)
        _unpack(app.store, file, unpacked)
        previous_backup = _replace_state(app.runtime, unpacked)
    text = f"Restored {file}." + (f" The previous state is saved in {previous_backup}." if previous_backup else "")
    app.out.result({"text": text, "before": previous_backup and str(previous_backup)}, text)


def _unpack(store: Store, file: Path, folder: Path) -> None:
    """Extract a backup into `folder`, and check that its store is intact and readable by this release."""
    try:
        with tarfile.open(file) as archive:
            archive.extractall(folder, filter="data")
        with closing(sqlite3.connect(folder / STORE_FILE)) as connection:
            if (verdict := connection.execute("PRAGMA integrity_check").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict)
            versions = dict(connection.execute("SELECT name, version FROM versions"))
    except (EOFError, sqlite3.Error, tarfile.TarError, zlib.error) as error:
        reason = str(error).partition(":\n")[0]
        raise UsageError(f"{file} is not a whole backup of DEILE ({reason}). Nothing was changed.") from None
    store.check_readable(versions, str(file))


def _replace_state(runtime: Runtime, unpacked: Path) -> Path | None:
    """Replace the store and the user's files with the unpacked ones. Returns the backup of the old state, if any."""
    existed = runtime.store.path.exists()
    previous_backup = None
    runtime.store.path.touch(0o600)
    with closing(sqlite3.connect(runtime.store.path, timeout=1, isolation_level=None)) as store:
        try:
            # Each open connection holds a shared lock, so this fails while there is one, and then keeps new ones out.
            store.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            previous_backup = save(runtime.home, store) if existed else None
            with closing(sqlite3.connect(unpacked / STORE_FILE)) as saved:
                saved.backup(store)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise DeileError(
                    f"Nothing was restored: {error}. Stop the processes that `deile ps` lists, and try again."
                ) from None
            # The current store is corrupt, so SQLite cannot write into it. Replace its files instead.
            previous_backup = save(runtime.home, store=None)
            for path in runtime.home.glob(f"{STORE_FILE}*"):
                path.unlink()
            (unpacked / STORE_FILE).chmod(0o600)
            (unpacked / STORE_FILE).replace(runtime.store.path)
    for path in filter(Path.exists, (unpacked / name for name in USER_FILES)):
        if path.is_dir():
            shutil.copytree(path, runtime.home / path.name, dirs_exist_ok=True)
        else:
            path.replace((runtime.home / path.name).resolve())
    return previous_backup
