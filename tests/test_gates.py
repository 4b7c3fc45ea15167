"""Merge gates that a plugin declares."""

import shutil

import pytest
from sites.github import GitHubSite
from team import NOVA, Team

from deile.testing import Say


@pytest.fixture
def team(workspace, server, tmp_path):
    yield Team(workspace, server, site := GitHubSite(tmp_path / "forge"))
    site.stop()


def test_a_plugins_gate_holds_a_merge(team, add_plugin):
    add_plugin("licence", '@hookimpl\ndef deile_gates():\n    return [GateSpec("licence", command="test -f LICENSE")]')
    team.configure(default_max_retries=0)
    team.site.open_issue("Add it", "", [NOVA])

    assert "Gate licence: `test -f LICENSE` exits 1, and it fails on the base too" in team.run()["waiting"]["1"]
    assert team.unmoved


@pytest.mark.parametrize("source", ["@hookimpl\ndef deile_gates():\n    raise KeyError", "raise KeyError"])
def test_a_plugin_that_may_hold_a_gate_cannot_fail_open(team, add_plugin, source):
    add_plugin("licence", source)
    team.site.open_issue("Add it", "", [NOVA])

    assert "'licence'" in team.run(code=2)["text"]
    assert team.server.requests == []


def test_a_gate_that_is_no_longer_installed_stops_the_pipeline_until_it_is_forgotten(team, add_plugin):
    """tests/real/test_install.py reinstalls DEILE, and restores the plugin."""
    workspace = team.workspace
    add_plugin("licence", '@hookimpl\ndef deile_gates():\n    return [GateSpec("licence", command="false")]')
    workspace.deile("config")
    shutil.rmtree(workspace.env["PYTHONPATH"])
    team.site.open_issue("Add it", "", [NOVA])

    assert "'licence' is missing" in team.run(code=2)["text"]
    assert team.server.requests == []
    doctor = workspace.deile("doctor")
    assert (doctor.code, "deile plugins sync" in doctor.stdout) == (1, True)
    team.server.script(Say("Hi.", when="Say hi"))
    assert "deile plugins sync" in workspace.deile("Say hi").stderr
    assert "Where it came from is not known" in workspace.deile("plugins", "sync").stderr

    assert workspace.deile("plugins", "uninstall", "licence").code == 0
    assert "licence" not in workspace.deile("plugins", "list").stdout


def test_a_broken_record_of_plugins_stops_the_pipeline(team):
    (team.workspace.deile_home / "plugins.json").write_text('{"licence": ')

    assert "plugins.json is not valid JSON" in team.run(code=2)["text"]
