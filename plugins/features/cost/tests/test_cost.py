import csv
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from deile.api import Usage
from deile.testing import Say, answer

COLUMNS = "timestamp, provider_id, model_id, session_id, prompt_tokens, completion_tokens, cached_tokens, cost_usd"


def earlier(workspace, rows, columns=COLUMNS):
    path = workspace.deile_home / "db/usage.db"
    path.parent.mkdir()
    with closing(sqlite3.connect(path, isolation_level=None)) as store:
        store.execute("PRAGMA journal_mode = WAL")
        store.execute(f"CREATE TABLE usage_records ({columns})")
        store.executemany(f"INSERT INTO usage_records VALUES ({', '.join('?' * len(rows[0]))})", rows)
    return path


def ago(**time):
    return (datetime.now(UTC) - timedelta(**time)).timestamp()


def test_spending_is_summed_by_each_kind_of_group(workspace, server):
    workspace.commit({"a": "a"})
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


def test_the_earlier_usage_is_imported_once_and_left_untouched(workspace):
    rows = [(ago(minutes=5), "openai", "m", "s1", 10, 5, 0, 0.25), (ago(days=400), "openai", "m", "s0", 10, 5, 0, 1.5)]
    path = earlier(workspace, rows)
    before = path.read_bytes()

    assert workspace.deile("cost", "--json").result["cost_usd"] == 0.25
    assert workspace.deile("cost", "--json", "--days", "500").result["cost_usd"] == 1.75
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_the_rate_is_the_last_hour_and_the_forecast_goes_at_the_last_weeks_pace(workspace):
    calls = [(ago(seconds=1), 7), (ago(days=40), 100)]
    earlier(workspace, [(at, "openai", "m", "s", 1, 1, 0, usd) for at, usd in calls])
    result, now = workspace.deile("cost", "--json").result, datetime.now(UTC)
    end = (now.replace(day=1, hour=0, minute=0, second=0) + timedelta(32)).replace(day=1)

    assert result["usd_per_hour"] == 7
    assert result["forecast_usd"] == pytest.approx(7 + (end - now) / timedelta(1), abs=0.01)


def test_an_unknown_price_is_never_shown_as_zero_and_csv_holds_no_formula(workspace):
    earlier(workspace, [(datetime.now(UTC).isoformat(), "openai", "m", '=1+1,"x"', 10, 5, None, 0)])
    [row] = csv.DictReader(workspace.deile("cost", "--csv", "--by", "session").stdout.splitlines())

    assert (row["session"], row["cost_usd"], row["input_tokens"]) == ('\'=1+1,"x"', "unknown", "10")
    assert "$0" not in workspace.deile("cost").stdout


def test_an_earlier_file_of_another_shape_is_named_and_nothing_is_imported(workspace):
    earlier(workspace, [("m", 1.0)], "model_id, cost_usd")
    ran = workspace.deile("cost", "--json")

    assert (ran.code, ran.result["rows"]) == (0, [])
    assert "column timestamp" in ran.stderr


def test_an_empty_report_names_what_it_covered(workspace):
    assert (
        workspace.deile("cost", "--days", "1", "--session", "s1").stdout == "Nothing was spent today in session s1.\n"
    )
