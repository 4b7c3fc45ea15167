"""Pausing, the report, and backups."""

import sqlite3
import stat
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from team import BUGGY, eventually

from deile.testing import Say, call

pytestmark = pytest.mark.slow


@pytest.mark.soak
def test_a_pause_stops_a_worker_and_all_spending_and_the_work_resumes_afterwards(office):
    office.model.on("implement", "Slow", run="echo half > half.txt; sleep 600", summary="Done.")
    office.queue("Slow")
    with office.daemon() as daemon:
        eventually(lambda: list(office.workspace.deile_home.glob("pipeline/*/1/implement/half.txt")))
        good = (settings := office.workspace.deile_home / "settings.json").read_text()
        settings.write_text("{ half a change")
        office("pause")
        settings.write_text(good)
        eventually(lambda: not daemon.reader.get("pipeline-status").json()["in_flight"])
        office.queue("Add it")
        calls, ticks = len(office.server.requests), daemon.reader.get("pipeline-status").json()["ticks"]
        turn, solved = office.workspace.deile("Say hello"), office.workspace.deile("pipeline", "status")
        eventually(lambda: daemon.reader.get("pipeline-status").json()["ticks"] > ticks + 3)
        assert (len(office.server.requests), turn.code) == (calls, 3)
        assert "deile unpause" in turn.stderr and "deile unpause" in solved.stdout

        office.model.on("implement", run="touch done-$N.txt", summary="Done.")
        office.server.script(Say('```json\n{"summary": "Done."}\n```', when="interrupted"))
        office("unpause")
        eventually(lambda: office.merges == 2)

    assert "half.txt" in office.workspace.git("ls-files")
    assert office.workspace.ledger("pipeline.setback") == office.workspace.ledger("pipeline.blocked") == []


def test_solve_is_refused_while_paused_and_works_afterwards(office):
    office("pause")
    ran = office.workspace.deile("solve", "Add it")
    assert (ran.code, office.server.requests) == (3, []), ran.stderr
    office("unpause")

    assert office.workspace.deile("solve", "1").code == 0


@pytest.mark.soak
def test_the_report_counts_merges_interruptions_costs_and_dispatches(office):
    office.run("Add it")
    first = sum(charge["micros"] for charge in office.workspace.ledger("charge"))
    office.age(24 * 7)
    office.model.on("implement", "Hard", files={"calc.py": "broken("}, summary="Done.")
    office.model.on("implement", "Hard", "SyntaxError", files={"calc.py": BUGGY, "ok": ""}, summary="Done.")
    office.run("Vague export", "Stuck call", "Hard")
    report = office("report", "--weeks", "2")
    [worker] = report["workers"]

    assert [(week["merges"], week["interruptions"]) for week in report["weeks"]] == [(1, 0), (1, 2)]
    assert report["weeks"][0]["usd_per_merge"] == first / 1e6
    stages = {row["stage"]: row["dispatches"] for row in report["stages"]}
    assert stages == {"classify": 4, "refine": 1, "acceptance": 3, "implement": 4, "pr_review": 2}
    assert (worker["worker"], worker["success_rate"]) == ("deile", pytest.approx(13 / 14))


@pytest.mark.soak
def test_backups_of_a_busy_pipeline_are_consistent_and_can_be_restored(office, tmp_path):
    office.queue("One", "Two", "Three")
    (office.workspace.deile_home / "skills").mkdir()
    (office.workspace.deile_home / "skills" / "gone").symlink_to("nowhere")
    with office.daemon():
        files = [Path(office("backup")["file"])]
        while office.merges < 3:
            files.append(Path(office("backup")["file"]))
        last, spent = Path(office("backup")["file"]), office("cost")["cost_usd"]
        refused = office.workspace.deile("restore", str(files[0]))
        assert (refused.code, office.merges) == (1, 3) and "deile ps" in refused.stderr
    for file in files:
        with tarfile.open(file) as archive:
            archive.extractall(tmp_path / file.name, filter="data")
        with closing(sqlite3.connect(tmp_path / file.name / "deile.db")) as store:
            assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

    displaced = office("restore", str(files[0]))["before"]
    assert office.merges < 3
    office("restore", displaced)
    assert office.merges == 3
    for file in office.workspace.deile_home.glob("deile.db*"):
        file.write_bytes(b"damaged" * 1000)
    (office.workspace.deile_home / "settings.json").write_text("{")
    office("restore", str(last))
    office.run("Four")

    assert office.merges == 4 and office("cost")["cost_usd"] > spent
    assert stat.S_IMODE(last.stat().st_mode) == 0o600


@pytest.mark.soak
def test_a_restore_repeats_no_merge(office):
    office.queue("One")
    file = office("backup")["file"]
    office.run()
    merged = office.workspace.git("rev-parse", "main")
    office("restore", file)
    office.workspace.deile("pipeline", "run", "--until-idle")

    assert office.workspace.git("rev-parse", "main") == merged


def test_a_backup_that_is_truncated_invalid_or_newer_changes_nothing(office, tmp_path):
    office.queue("One")
    whole = Path(office("backup")["file"])
    (tmp_path / "cut").write_bytes(whole.read_bytes()[:-200])
    (tmp_path / "text").write_text("Hello")
    with tarfile.open(whole) as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "deile.db")) as store, store:
        store.execute("UPDATE versions SET version = 99")
    with tarfile.open(tmp_path / "newer", "w:gz") as archive:
        archive.add(tmp_path / "deile.db", "deile.db")
    office.queue("Two")
    runs = [office.workspace.deile("restore", str(tmp_path / name)) for name in ("cut", "text", "newer")]

    assert [ran.code for ran in runs] == [2, 2, 2] and "newer DEILE" in runs[2].stderr
    assert office.workspace.deile("backup", str(whole)).code == 2
    assert len(office("issue", "list")["issues"]) == 2


@pytest.mark.soak
def test_after_a_restore_an_issue_does_not_inherit_the_work_of_one_that_had_its_number(office):
    office.model.on("implement", "Stuck", files={"half.txt": "x"}, blocked="No key.", summary="Half.")
    file = office("backup")["file"]
    office.run("Stuck call")
    office("restore", file)
    office.run("Add it")

    assert office.workspace.git("ls-files").split() == ["calc.py", "done-1.txt", "test_old.py"]


def test_a_schedule_that_a_pause_stops_runs_afterwards(office):
    office.server.script(Say("", [call("list_files")], when="Tidy", before=lambda: office("pause")), Say("Tidied."))
    office("cron", "add", "in 1 second", "Tidy up")
    time.sleep(1)
    office.workspace.deile("cron", "run", "--once")
    office("unpause")
    office("cron", "run", "--once")

    assert [run["status"] for run in office.workspace.ledger("cron.ran")] == ["started", "limit", "started", "done"]
