"""What was released keeps working, and what was stored still opens."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from shell import sh

from deile.testing import Say

HERE = Path(__file__).parent
INFRA = HERE.parent / "infra"


def test_the_public_surface_only_grows_and_never_by_accident():
    now = {*sh(sys.executable, "-c", "from surface import *; print(*surface(), sep='\\n')", cwd=INFRA).splitlines()}
    pinned = {*(HERE / "surface.txt").read_text().splitlines()}

    assert sorted(pinned - now) == [], "Programs depend on these."
    assert sorted(now - pinned) == [], "If these are meant to be offered for good, run `make surface`."


def test_the_first_format_of_the_store_opens_whole(workspace, server):
    def counts():
        with closing(sqlite3.connect(workspace.deile_home / "deile.db")) as store:
            tables = ("ledger", "bodies", "accounts", "local_issues", "local_comments")
            return [store.execute(f"SELECT count(*) FROM {table}").fetchone() for table in tables]

    workspace.commit({"README": "Read me."})
    with closing(sqlite3.connect(workspace.deile_home / "deile.db")) as store:
        store.executescript((HERE / "store-1.sql").read_text().replace("/sample/project", str(workspace.project)))
    before = counts()
    for words, expected in {
        "sessions list": "Remember marzipan",
        "issue show 1": "Add a file",
        "pipeline explain 1": "Merged",
        "cron list": "Water the plants",
    }.items():
        ran = workspace.deile(*words.split())
        assert (ran.code, expected in ran.stdout) == (0, True), ran.stdout + ran.stderr
    assert counts() == before
    assert sum(charge["micros"] for charge in workspace.ledger("charge")) == 27_275

    workspace.deile("memory", "add", "Another")
    with (
        closing(sqlite3.connect(workspace.deile_home / "deile.db")) as store,
        store,
    ):  # A scope is a digest of the path.
        store.execute("UPDATE memories SET scope = (SELECT scope FROM memories WHERE id = 2) WHERE id = 1")
    assert "almonds" in workspace.deile("memory", "list").stdout

    server.script(Say("Still here."))
    assert workspace.deile("--continue", "And now?").code == 0
    assert "Remember marzipan" in str(server.requests[0].body)
