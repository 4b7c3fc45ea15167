"""A DEILE_HOME that the first release wrote opens whole, and its unfinished issues continue to their merges.

`format_1/make_fixture.py` made the fixture with that release. It left one issue at each point of the pipeline.
"""

import re
import sqlite3
from contextlib import closing

import pytest
from format_1 import saved_home
from team import FIXED, Model, opens

from deile.testing import Say

pytestmark = pytest.mark.slow

MERGED, MERGED_BUT_OPEN, AWAITING_APPROVAL, APPROVED, BLOCKED = 1, 2, 3, 4, 5
IMPLEMENTED, DELIVERED, PROVEN, REVIEWED, HALF_IMPLEMENTED = 6, 7, 8, 9, 10
AWAITING_ANSWER, AWAITING_ISSUE, NEW = 11, 12, 13
KEPT_TABLES = ("ledger", "bodies", "accounts", "memories", "local_issues", "local_pulls", "local_comments")


@pytest.fixture
def deile(workspace):
    """Restores the fixture. Runs a command that must succeed."""
    saved_home.restore(workspace)

    def run(*arguments):
        ran = workspace.deile(*map(str, arguments))
        assert ran.code == 0, ran.stdout + ran.stderr
        return ran

    return run


def query(workspace, sql):
    with closing(sqlite3.connect(workspace.deile_home / "deile.db")) as store:
        return store.execute(sql).fetchall()


def issues_in(briefs):
    return sorted(int(re.search(r"^## Issue #(\d+)", brief, re.MULTILINE)[1]) for brief in briefs)


def test_sessions_memories_costs_and_checkpoints_open_whole(deile, workspace, server):
    columns = {
        table: ", ".join(name for _, name, *_ in query(workspace, f"PRAGMA table_info({table})"))
        for table in KEPT_TABLES
    }
    before = {table: set(query(workspace, f"SELECT {names} FROM {table}")) for table, names in columns.items()}

    assert "Note down marzipan" in deile("sessions", "list").stdout
    assert "The cake needs almonds" in deile("memory", "search", "almonds").stdout
    assert "Water the plants" in deile("cron", "list").stdout
    assert deile("pipeline", "explain", "--json", MERGED).result["cost_usd"] == 0.01855
    assert deile("cost", "--json", "--days", 36500).result["cost_usd"] == 0.671602
    assert query(workspace, "PRAGMA integrity_check") == [("ok",)]
    for table, names in columns.items():
        assert before[table] <= set(query(workspace, f"SELECT {names} FROM {table}")), table

    assert "+marzipan" in deile("diff").stdout
    deile("undo")
    assert (workspace.project / "notes.txt").read_text() == "notes\n"

    server.script(Say("Still here."))
    assert deile("--continue", "And now?").stdout == "Still here.\n"
    assert "It is noted." in str(server.requests[0].body)


def test_each_unfinished_issue_merges_without_being_implemented_again(deile, workspace, server):
    model = Model(server)
    asks = {ask["kind"]: ask for ask in deile("inbox", "list", "--json").result["asks"]}
    assert {kind: ask["id"] for kind, ask in asks.items()} == {
        "merge": f"{AWAITING_APPROVAL}.{workspace.git('rev-parse', f'auto/issue-{AWAITING_APPROVAL}')[:10]}",
        "blocked": f"{BLOCKED}.b11",
        "question": f"{AWAITING_ANSWER}.q11",
    }
    assert "needs your approval. It changes protected paths: guarded-fix.txt.\n" in asks["merge"]["text"]
    assert deile("pipeline", "explain", "--json", BLOCKED).result["phase"] == "blocked"
    deile("inbox", "answer", asks["blocked"]["id"], "retry")
    deile("inbox", "answer", asks["question"]["id"], "Down")

    first_run = deile("pipeline", "run", "--until-idle", "--json").result
    assert sorted(map(int, first_run["waiting"])) == [AWAITING_APPROVAL, AWAITING_ISSUE]
    deile("inbox", "answer", asks["merge"]["id"], "approve")
    second_run = deile("pipeline", "run", "--until-idle", "--json").result

    assert sorted(first_run["finished"] + second_run["finished"]) == list(range(MERGED_BUT_OPEN, NEW + 1))
    assert deile("issue", "list", "--json").result["issues"] == []
    assert [merge["broken"] for merge in workspace.ledger("pipeline.merged")] == [None] * NEW
    assert workspace.ledger("pipeline.setback") == []
    assert (workspace.project / "calc.py").read_text() == FIXED

    assert issues_in(model.briefs("implement")) == [HALF_IMPLEMENTED, AWAITING_ANSWER, AWAITING_ISSUE, NEW]
    assert issues_in(model.briefs("classify")) == [AWAITING_ANSWER, AWAITING_ISSUE, NEW]
    assert not {APPROVED, REVIEWED, AWAITING_APPROVAL} & set(issues_in(model.briefs("pr_review")))
    # The interrupted implementer resumed in its own clone, and in its own session.
    assert (workspace.project / "half.txt").read_text() == "first half\n"
    [resumed] = [request for request in server.requests if opens(request) and request.results]
    assert issues_in([resumed.prompt]) == [HALF_IMPLEMENTED]
