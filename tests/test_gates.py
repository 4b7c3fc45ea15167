"""Merge gates that a plugin declares."""

import pytest
from sites.github import GitHubSite
from team import NOVA, Team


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
