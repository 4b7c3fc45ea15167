"""The core's tables, and the numbered migrations of every owner of tables."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence

from deile._contracts.errors import UsageError
from deile.hookspecs import Tables

CORE = Tables(
    "core",
    (
        """
        CREATE TABLE ledger (
            id INTEGER PRIMARY KEY,
            at TEXT NOT NULL,
            kind TEXT NOT NULL,
            version INTEGER NOT NULL,
            session TEXT,
            subject TEXT,
            data TEXT NOT NULL
        );
        CREATE INDEX ledger_by_kind ON ledger (kind, at);
        CREATE INDEX ledger_by_session ON ledger (session, kind) WHERE session IS NOT NULL;
        CREATE INDEX ledger_by_subject ON ledger (subject, kind) WHERE subject IS NOT NULL;
        CREATE TRIGGER ledger_no_update BEFORE UPDATE ON ledger BEGIN SELECT RAISE(ABORT, 'append only'); END;
        CREATE TRIGGER ledger_no_delete BEFORE DELETE ON ledger BEGIN SELECT RAISE(ABORT, 'append only'); END;
        CREATE TABLE bodies (id INTEGER PRIMARY KEY REFERENCES ledger (id), data TEXT NOT NULL);
        CREATE TABLE accounts (name TEXT PRIMARY KEY, micros INTEGER NOT NULL) WITHOUT ROWID;
        CREATE TABLE holds (id TEXT PRIMARY KEY, owner TEXT NOT NULL, data TEXT NOT NULL) WITHOUT ROWID;
        """,
        # Each statement is a round trip to the store's thread. These triggers make an atomic update one statement.
        """
        CREATE VIEW entries AS SELECT ledger.*, bodies.data AS body FROM ledger LEFT JOIN bodies USING (id);
        CREATE TRIGGER append INSTEAD OF INSERT ON entries BEGIN
            INSERT INTO ledger VALUES (NULL, new.at, new.kind, new.version, new.session, new.subject, new.data);
            INSERT INTO bodies SELECT last_insert_rowid(), new.body WHERE new.body IS NOT NULL;
        END;
        CREATE VIEW charges AS SELECT *, NULL AS hold, NULL AS accounts FROM entries WHERE kind = 'charge';
        CREATE TRIGGER settle INSTEAD OF INSERT ON charges BEGIN
            DELETE FROM holds WHERE id = new.hold;
            INSERT INTO ledger VALUES (NULL, new.at, new.kind, new.version, new.session, new.subject, new.data);
            INSERT INTO accounts SELECT value, coalesce(json_extract(new.data, '$.micros'), 0)
                FROM json_each(new.accounts) WHERE true
                ON CONFLICT (name) DO UPDATE SET micros = micros + excluded.micros;
        END;
        """,
    ),
)


def pending(declared: Sequence[Tables], versions: Mapping[str, int], path: str) -> list[str]:
    """The statements that bring a store from `versions` up to date."""
    statements = []
    for tables in declared:
        stored, latest = versions.get(tables.name, 0), len(tables.migrations)
        if stored > latest:
            raise UsageError(
                f"{path} was written by a newer DEILE (its '{tables.name}' tables are at version {stored}, and this"
                f" release knows {latest}). It was left as it is. Upgrade DEILE, or choose another DEILE_HOME."
            )
        if stored < latest:
            statements += [statement for script in tables.migrations[stored:] for statement in _split(script)]
            name = tables.name.replace("'", "''")
            statements.append(f"INSERT OR REPLACE INTO versions VALUES ('{name}', {latest})")
    if statements:
        statements.insert(0, "CREATE TABLE IF NOT EXISTS versions (name TEXT PRIMARY KEY, version INTEGER NOT NULL)")
    return statements


def _split(script: str) -> Iterator[str]:
    # executescript() would commit the transaction that makes a migration all or nothing.
    statement = ""
    for piece in script.split(";"):
        statement += piece + ";"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    if statement:
        yield statement
