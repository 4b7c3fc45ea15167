"""A forge for a repository on this machine. Issues and pull requests live in the store."""

from deile.hookspecs import ForgeSpec, Tables, hookimpl

DEILE_API = 1

_CREATE_TABLES = """
CREATE TABLE local_issues (
    repo TEXT NOT NULL,
    number INTEGER NOT NULL,
    title TEXT NOT NULL,
    body TEXT NOT NULL,
    labels TEXT NOT NULL,
    author TEXT NOT NULL,
    open INTEGER NOT NULL DEFAULT 1,
    PRIMARY KEY (repo, number)
);
CREATE TABLE local_pulls (
    repo TEXT NOT NULL,
    number INTEGER NOT NULL,
    branch TEXT NOT NULL,
    base TEXT NOT NULL,
    head TEXT NOT NULL,
    title TEXT NOT NULL,
    body TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'open',
    merge_commit TEXT,
    PRIMARY KEY (repo, number)
);
CREATE INDEX local_pulls_by_branch ON local_pulls (repo, branch, number);
CREATE TABLE local_comments (
    id INTEGER PRIMARY KEY,
    repo TEXT NOT NULL,
    target TEXT NOT NULL,
    key TEXT,
    author TEXT NOT NULL,
    body TEXT NOT NULL,
    at TEXT NOT NULL,
    UNIQUE (repo, target, key)
);
"""


_ADD_UPDATE_TIMES = """
ALTER TABLE local_issues ADD COLUMN key TEXT;
ALTER TABLE local_issues ADD COLUMN assignees TEXT NOT NULL DEFAULT '[]';
ALTER TABLE local_issues ADD COLUMN updated TEXT NOT NULL DEFAULT '1970-01-01T00:00:00+00:00';
ALTER TABLE local_pulls ADD COLUMN labels TEXT NOT NULL DEFAULT '[]';
ALTER TABLE local_pulls ADD COLUMN updated TEXT NOT NULL DEFAULT '1970-01-01T00:00:00+00:00';
CREATE INDEX local_issues_by_time ON local_issues (repo, updated);
CREATE INDEX local_pulls_by_time ON local_pulls (repo, updated);
"""


@hookimpl
def deile_forges() -> list[ForgeSpec]:
    return [ForgeSpec("local", "deile_plugin_local.forge:LocalForge", fallback=True)]


@hookimpl
def deile_tables() -> list[Tables]:
    return [Tables("local", (_CREATE_TABLES, _ADD_UPDATE_TIMES))]
