"""The store: migrations, and what it refuses."""

import sqlite3
from contextlib import closing

import pytest

NOTES = """
    import click
    from deile.api import with_app

    @hookimpl
    def deile_tables():
        return [Tables("notes", MIGRATIONS)]

    @hookimpl
    def deile_commands():
        return [CommandSpec("note", "acme_notes:note", "")]

    @click.command()
    @with_app
    async def note(app):
        await app.store.query("INSERT INTO notes (text) VALUES ('a note')")
        app.out.result({"rows": [tuple(row) for row in await app.store.query("SELECT * FROM notes")]})

    MIGRATIONS = """
FIRST = "CREATE TABLE notes (text TEXT);"
SECOND = "ALTER TABLE notes ADD mark TEXT DEFAULT 'a;b';"


@pytest.fixture
def note(workspace, add_plugin):
    def run(*migrations):
        add_plugin("notes", NOTES + repr(migrations))
        return workspace.deile("note", "--json")

    return run


def test_a_new_migration_keeps_the_rows(note):
    note(FIRST)

    assert note(FIRST, SECOND).result["rows"] == [["a note", "a;b"]] * 2


def test_a_migration_that_fails_leaves_the_store_as_it_was(note):
    note(FIRST)

    assert note(FIRST, f"{SECOND} NOT SQL;").code == 1
    assert note(FIRST).result["rows"] == [["a note"]] * 2


def test_a_store_from_a_newer_release_is_refused_untouched(workspace, note):
    note(FIRST, SECOND)
    before = (workspace.deile_home / "deile.db").read_bytes()
    ran = note(FIRST)

    assert (ran.code, "newer DEILE" in ran.stderr) == (2, True)
    assert (workspace.deile_home / "deile.db").read_bytes() == before


def test_a_file_that_is_no_database_is_named_and_kept(workspace, note):
    (workspace.deile_home / "deile.db").write_text("my shopping list " * 100)
    ran = note(FIRST)

    assert (ran.code, "deile.db" in ran.stderr, "Traceback" in ran.stderr) == (1, True, False)
    assert (workspace.deile_home / "deile.db").read_text() == "my shopping list " * 100


def test_processes_that_start_together_share_one_new_store(workspace, add_plugin):
    add_plugin("notes", NOTES + repr((FIRST,)))
    started = [workspace.start("note") for _ in range(6)]

    assert [process.communicate()[1] for process in started] == [""] * 6
    assert len(workspace.deile("note", "--json").result["rows"]) == 7


def test_the_ledger_is_private_and_only_grows(workspace):
    workspace.use_tools()
    path = workspace.deile_home / "deile.db"

    assert path.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(path)) as store:
        assert store.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        for change in ("DELETE FROM ledger", "UPDATE ledger SET data = '{}'"):
            with pytest.raises(sqlite3.IntegrityError, match="append only"):
                store.execute(change)


def test_a_backup_made_after_an_upgrade_can_be_restored_by_the_earlier_release(workspace, note, add_plugin):
    note(FIRST)
    add_plugin("notes", NOTES + repr((FIRST, SECOND)))
    backup = workspace.deile("backup", "--json").result["file"]
    note(FIRST, SECOND)

    add_plugin("notes", NOTES + repr((FIRST,)))
    assert workspace.deile("restore", backup).code == 0
    assert note(FIRST).result["rows"] == [["a note"]] * 2
