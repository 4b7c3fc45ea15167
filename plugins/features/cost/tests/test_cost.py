import csv
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from team import PRICES

from deile.api import Usage
from deile.testing import Say, answer


def add_record(workspace, kind, data, *, age=timedelta(), session=None):
    """Write a record straight into the ledger, with a time in the past."""
    store_file = workspace.deile_home / "deile.db"
    if not store_file.exists():
        workspace.deile("cost")
    at = (datetime.now(UTC) - age).isoformat(timespec="milliseconds")
    with closing(sqlite3.connect(store_file)) as store, store:
        store.execute("INSERT INTO ledger VALUES (NULL, ?, ?, 1, ?, NULL, ?)", (at, kind, session, json.dumps(data)))


def add_charge(workspace, usd, *, age=timedelta(), session="s"):
    usage = {"input_tokens": 10, "output_tokens": 5, "cached_tokens": 0, "cache_write_tokens": 0}
    micros = None if usd is None else round(usd * 1_000_000)
    charge = {"provider": "openai", "model": "m", "usage": usage, "micros": micros, "estimated": False}
    add_record(workspace, "charge", charge, age=age, session=session)


def test_spending_is_summed_by_each_kind_of_group(workspace, server):
    workspace.commit({"a": "a"})
    workspace.configure({"model.catalog": PRICES})
    server.script(answer("classify", verdict="vague", type="bug"), Say("Hi.", usage=Usage(1000, 100), repeat=True))
    solved = workspace.deile("solve", "--json", "--model", "openai:gpt-5.4-nano", "It is broken").result["cost_usd"]
    session = workspace.deile("--json", "--model", "openai:gpt-5.4", "Say hi").result["session_id"]

    def by(group):
        return {row[group]: row["cost_usd"] for row in workspace.deile("cost", "--json", "--by", group).result["rows"]}

    assert by("model") == {"openai:gpt-5.4": 0.004, "openai:gpt-5.4-nano": solved}
    stages = by("stage")
    assert (stages.pop("(no stage)"), stages.keys()) == (0.004, {"classify", "refine"})
    assert sum(stages.values()) == pytest.approx(solved)
    assert by("session")[session] == 0.004
    assert [cost for issue, cost in by("issue").items() if issue.endswith("#1")] == [solved]
    assert by("provider") == {"openai": pytest.approx(0.004 + solved)}
    assert "█" in workspace.deile("--cost").stdout


def test_charges_that_an_earlier_release_imported_still_count_on_their_own_days(workspace):
    add_charge(workspace, 0.25, age=timedelta(minutes=5))
    add_charge(workspace, 1.5, age=timedelta(days=400))
    add_record(workspace, "cost.imported", {"calls": 2})

    assert workspace.deile("cost", "--json").result["cost_usd"] == 0.25
    assert workspace.deile("cost", "--json", "--days", "500").result["cost_usd"] == 1.75


def test_the_rate_covers_the_last_hour_and_the_forecast_uses_the_last_week(workspace):
    add_charge(workspace, 7, age=timedelta(seconds=1))
    add_charge(workspace, 100, age=timedelta(days=40))
    result = workspace.deile("cost", "--json").result
    now = datetime.now(UTC)
    end = (now.replace(day=1, hour=0, minute=0, second=0) + timedelta(32)).replace(day=1)

    assert result["usd_per_hour"] == 7
    assert result["forecast_usd"] == pytest.approx(7 + (end - now) / timedelta(1), abs=0.01)


def test_an_unknown_price_is_never_shown_as_zero_and_csv_holds_no_formula(workspace):
    add_charge(workspace, None, session='=1+1,"x"')
    [row] = csv.DictReader(workspace.deile("cost", "--csv", "--by", "session").stdout.splitlines())

    assert (row["session"], row["cost_usd"], row["input_tokens"]) == ('\'=1+1,"x"', "unknown", "10")
    assert "$0" not in workspace.deile("cost").stdout


def test_an_empty_report_names_what_it_covered(workspace):
    assert (
        workspace.deile("cost", "--days", "1", "--session", "s1").stdout == "Nothing was spent today in session s1.\n"
    )
