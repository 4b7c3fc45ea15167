"""`deile sandbox status`, and machines on which a sandbox is missing or untried."""

import json

import pytest

pytestmark = pytest.mark.slow

NO_LANDLOCK = "import deile._sandbox.landlock_launcher as launcher\nlauncher.abi = lambda: {}"


@pytest.fixture
def machine(workspace, tmp_path):
    """Run some Python at DEILE's start, which stands in for a kernel or a system that is not at hand."""

    def pretend(source):
        (tmp_path / "site").mkdir()
        (tmp_path / "site" / "sitecustomize.py").write_text(source)
        workspace.env["PYTHONPATH"] = str(tmp_path / "site")

    return pretend


@pytest.fixture
def apparmor(install, machine):
    """As on Ubuntu 24.04, but without Landlock either."""
    install("bwrap", "echo 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1")
    machine(NO_LANDLOCK.format(0))


def test_status_tells_the_truth_when_nothing_confines(workspace):
    workspace.configure({"sandbox.mode": "off"})
    ran = workspace.deile("sandbox", "status", "--json")

    assert (ran.code, ran.result["backend"]) == (1, None)
    assert all(check["can"] for check in ran.result["checks"] if "variable" not in check["action"])


@pytest.mark.parametrize("network", [True, False])
def test_status_expects_what_the_settings_ask_for(workspace, backend, network):
    workspace.configure({"sandbox.writable": ["/var/tmp"], "sandbox.network": network})
    ran = workspace.deile("sandbox", "status")

    assert (ran.code, "cannot write anywhere else" in ran.stdout) == (0, True)
    assert ("can connect to an allowed port" in ran.stdout) == network


@pytest.mark.soak
def test_without_a_sandbox_solve_refuses_with_the_true_cause_and_the_demo_runs(workspace, server, apparmor, solve):
    ran, _ = solve("true")

    assert (ran.code, server.requests) == (2, [])
    for text in (ran.stderr, workspace.deile("doctor").stdout, workspace.deile("sandbox", "status").stdout):
        assert ("AppArmor" in text, "apparmor_parser" in text, "Install bubblewrap" in text) == (True, True, False)
    assert workspace.deile("demo").code == 0


@pytest.mark.soak
def test_in_a_terminal_solve_asks_once(workspace, apparmor, solve, terminal):
    solve("true")
    for answer, code in (("", 2), ("y", 0)):
        screen = terminal("--yes", "solve", "Add done.txt")
        screen.until("[y/N]")
        screen.type(answer)
        assert screen.exit_code() == code, screen.text

    assert json.loads((workspace.deile_home / "settings.json").read_text())["sandbox"]["mode"] == "off"


def test_a_landlock_that_cannot_filter_the_network_does_not_count_for_workers(workspace, install, machine, solve):
    install("bwrap", "exit 1")
    machine(NO_LANDLOCK.format(3))
    ran, _ = solve("true")

    assert (ran.code, "Before Linux 6.7" in ran.stderr) == (2, True)


def test_seatbelt_is_not_used_unless_it_passes_the_probe(workspace, install, machine, solve):
    install("sandbox-exec", 'while [ "$1" != -- ]; do shift; done; shift; exec "$@"')  # It confines nothing.
    install("netstat", "echo 'tcp4  0  0  127.0.0.1.5432  *.*  LISTEN'")
    machine(
        "import types, deile._sandbox.backends as backends\nbackends.sys = types.SimpleNamespace(platform='darwin')"
    )
    status = workspace.deile("sandbox", "status")
    ran, _ = solve("true")

    assert (status.code, "Seatbelt failed this test" in status.stdout) == (1, True)
    assert (ran.code, "Run `deile sandbox status`" in " ".join(ran.stderr.split())) == (2, True)
