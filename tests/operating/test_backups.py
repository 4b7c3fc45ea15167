"""Timed backups, and noticing a full disk."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from team import eventually

from deile.testing import Say


def timed(workspace):
    return sorted(workspace.deile_home.glob("backups/timed-*.tar.gz"))


def test_a_session_makes_a_backup_when_one_is_due_and_only_the_latest_are_kept(workspace, server):
    server.script(Say("Noted.", repeat=True))
    workspace.deile("About marzipan")
    assert timed(workspace) == []

    (workspace.deile_home / "backups").mkdir()
    old = [workspace.deile_home / f"backups/timed-2020010{day}.tar.gz" for day in range(1, 8)]
    by_hand = workspace.deile_home / "backups/deile-20100101.tar.gz"
    for file in (*old, by_hand):
        file.touch()
        os.utime(file, (0, 0))
    workspace.deile("Again")
    workspace.deile("And again")
    *rest, new = timed(workspace)
    assert (rest, by_hand.exists()) == (old[1:], True)

    for file in workspace.deile_home.glob("deile.db*"):
        file.unlink()
    assert workspace.deile("restore", str(new)).code == 0
    assert "About marzipan" in workspace.deile("sessions", "list").stdout


def test_the_daemon_makes_timed_backups(office):
    office.workspace.configure({"backup.interval_hours": 1e-6, "backup.keep": 2})
    office.server.script(Say("Noted.", when="Hello"))
    office("Hello")
    from_session = set(timed(office.workspace))
    with office.daemon():
        eventually(lambda: len(set(timed(office.workspace)) - from_session) >= 2)

    assert len(timed(office.workspace)) == 2


@pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap mounts the small disk")
@pytest.mark.parametrize(("megabytes", "state", "text"), [(4, "fail", "is full"), (200, "warn", "is nearly full")])
def test_doctor_notices_a_full_disk(workspace, megabytes, state, text):
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(megabytes * 10**6), "--tmpfs", workspace.deile_home]
    command = [*small_disk, sys.executable, "-m", "deile", "doctor", "--json"]
    ran = subprocess.run(command, cwd=workspace.project, env=workspace.env, capture_output=True, text=True, check=False)
    [row] = [row for row in json.loads(ran.stdout.splitlines()[-1])["checks"] if row["name"] == "disk"]

    assert (row["state"], text in row["detail"]) == (state, True), row
