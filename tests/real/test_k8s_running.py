"""The stack at work: its pods' real commands, under their own service accounts, on real Gitea."""

import re
import sys
import threading

import pytest
from cluster import kubectl
from office import client
from team import DONE, NOVA
from terminal import Terminal

pytestmark = pytest.mark.timeout(480)
PROBE = "id -u; cat /run/secrets/deile/*; ls /run/secrets/kubernetes.io; touch /usr/x; env"
PROBE += "; cat /etc/deile/skills/*/*; echo done > done.txt"


def check_costs(operator):
    """Each call that the server billed is in the pipeline's ledger."""
    billed = [request.billed.output_tokens for request in operator.server.requests if request.billed]
    charges = operator.ledger("charge")
    assert billed and len(charges) >= len(billed) and all(charge["micros"] for charge in charges)
    return charges, billed


def test_an_issue_wakes_a_worker_is_merged_and_leaves_its_cost(operator):
    (operator.workspace.deile_home / "DEILE.md").write_text("Always think of marzipan.")
    (skill := operator.workspace.deile_home / "skills" / "baking").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: baking\ndescription: On stollen.\n---\nKnead.")
    (skill.parents[1] / "personas").mkdir()
    (skill.parents[1] / "personas" / "reviewer.md").write_text("You review like a baker.")
    operator.workspace.env["OPENAI_API_KEY"] = "key-of-the-cluster"
    operator.model.on("implement", run=PROBE, summary="Added it.")
    with operator.cluster() as node:
        assert operator.replicas("deile-worker") == operator.replicas("deile-verifier") == 0
        number = operator.site.open_issue("Add a file", "Please.", [NOVA])
        operator.until(lambda: node.running("deile-worker"))
        assert operator.replicas("deile-worker") == 1
        operator.until(lambda: node.running("deile-verifier"))
        operator.until(lambda: DONE in operator.issue(number).labels)
        operator.until(lambda: not node.running("deile-worker") and not node.running("deile-verifier"))

        assert (operator.pull(number).state, operator.replicas("deile-worker")) == ("merged", 0)
        charges, billed = check_costs(operator)
        assert sorted(charge["usage"]["output_tokens"] for charge in charges) == sorted(billed)
        [seen] = [str(one.body) for one in operator.server.requests if one.body["messages"][-1]["role"] == "tool"]
        assert [
            word for word in ("marzipan", "stollen", "Knead", "10001", "Permission denied") if word not in seen
        ] == []
        assert "like a baker" in operator.model.briefs("pr_review")[0]
        assert "key-of-the-cluster" not in seen and "REDACTED" not in seen.upper()

        assert "is the leader." in operator.workspace.deile("k8s", "logs").stdout
        assert operator("status", "--check")["leader"] == operator.leader
        job = ("create", "job", "sweep", "--from=cronjob/deile-worker-cleanup", "-n", operator.namespace)
        assert operator.control.kubectl(*job).returncode == 0
        operator.until(lambda: operator.find("jobs")["sweep"]["status"].get("succeeded"))
        assert "Tasks removed: 0." in node.log("sweep")


@pytest.mark.soak
def test_losing_the_worker_and_then_the_leader_gives_one_pull_request_and_one_merge(operator):
    arrived, release = threading.Semaphore(0), threading.Event()

    def hold():
        arrived.release()
        release.wait(400)

    operator.model.on("implement", files={"done.txt": "done"}, summary="Added it.", before=hold)
    with operator.cluster() as node:
        try:
            number = operator.site.open_issue("Add a file", "Please.", [NOVA])
            assert arrived.acquire(timeout=120)
            node.lose(*node.running("deile-worker"))
            assert arrived.acquire(timeout=120)
            first = operator.leader
            node.lose(*node.running("deile-pipeline"))
            operator.until(lambda: operator.leader not in (first, None))
        finally:
            release.set()
        operator.until(lambda: DONE in operator.issue(number).labels and operator.ledger("pipeline.merged"))

    assert [pull.state for pull in operator.site.pulls().values()] == ["merged"]
    assert len(operator.ledger("pipeline.merged")) == 1 and operator.ledger("pipeline.setback") == []
    check_costs(operator)


@pytest.mark.soak
def test_workers_grow_with_the_queue_to_their_limit_and_no_pod_is_removed_while_it_has_a_task(operator):
    arrived, release = threading.Semaphore(0), threading.Event()
    operator.workspace.configure({"k8s.max_replicas": 2, "k8s.tasks_per_pod": 1, "k8s.idle_s": 0})
    operator.configure(max_parallel=3)
    operator.model.on(
        "implement", files={"done-$N.txt": "x"}, summary="Added.", before=lambda: (arrived.release(), release.wait(400))
    )
    with operator.cluster() as node:
        try:
            numbers = [operator.site.open_issue(f"Add file {name}", "Please.", [NOVA]) for name in "abc"]
            assert all(arrived.acquire(timeout=120) for _ in numbers)
            working = node.running("deile-worker")
            assert len(working) == 2
            assert operator("scale", "deile", "0")["plan"] == []
            release.wait(8)
            assert node.running("deile-worker") == working and operator.replicas("deile-worker") == 2
        finally:
            release.set()
        operator.until(lambda: all(DONE in operator.issue(number).labels for number in numbers))
        operator.until(lambda: not node.running("deile-worker"))

    assert len(operator.model.briefs("implement")) == 3
    charges, billed = check_costs(operator)
    assert len(charges) == len(billed)


@pytest.mark.soak
def test_a_leader_that_loses_the_lease_stops_acting_and_the_monitor_reports_a_missing_pipeline(operator):
    with operator.cluster() as node:
        [leader], taken = node.running("deile-pipeline"), {"holderIdentity": "another", "leaseDurationSeconds": 3600}
        operator.control.call("PATCH", "leases", operator.namespace, "deile-pipeline", {"spec": taken})
        operator.until(lambda: "another is the leader. Waiting." in leader.log.read_text())
        assert "has lost the Lease" in leader.log.read_text()
        number = operator.site.open_issue("Add a file", "Please.", [NOVA])
        threading.Event().wait(5)
        assert operator.issue(number).labels == {NOVA} and operator.server.requests == []

        operator.control.call(
            "PATCH", "leases", operator.namespace, "deile-pipeline", {"spec": {"holderIdentity": None}}
        )
        operator.until(lambda: DONE in operator.issue(number).labels)

        operator("scale", "pipeline", "0")
        operator.until(lambda: not node.running("deile-pipeline") and operator.leader is None)
        [monitor] = node.running("deile-monitor")
        token = (monitor.folder / "variables" / "DEILE_MONITOR_TOKEN").read_text()
        with client(f"http://{monitor.address}:8769", token) as http:
            http.post("command", json={"command": "force-tick"}).raise_for_status()
            operator.until(lambda: "pod:deile-pipeline" in http.get("monitor-status").text)


@pytest.mark.soak
def test_an_image_that_cannot_be_pulled_is_reported_and_costs_no_attempt(operator):
    operator.workspace.configure({"k8s.start_s": 8})
    with operator.cluster() as node:
        node.unpullable.add("deile-worker")
        number = operator.site.open_issue("Add a file", "Please.", [NOVA])
        operator.until(lambda: "ImagePullBackOff" in node.log("deile-pipeline"))

        def note():  # Between two tries the pod is replaced, and a new one is at first only pending.
            return {row["name"]: row["note"] for row in operator("status")["rows"]}["deile-worker"]

        operator.until(lambda: note() == "ImagePullBackOff")
        node.unpullable.clear()
        operator.until(lambda: DONE in operator.issue(number).labels)

    assert operator.ledger("pipeline.setback") == []


@pytest.mark.soak
def test_the_panel_changes_a_route_that_outlasts_up_and_a_restart_and_clone_sends_a_copy(operator, tmp_path, request):
    workspace = operator.workspace
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "kubectl").write_text(f'#!/bin/sh\nexec {sys.executable} -I {kubectl.__file__} "$@"\n')
    (tmp_path / "bin" / "kubectl").chmod(0o755)
    with operator.cluster() as node:
        [pipeline], [shell] = node.running("deile-pipeline"), node.running("deile-shell")
        workspace.env |= {"PATH": f"{tmp_path}/bin:{workspace.env['PATH']}", "DEILE_K8S_NAMESPACE": "elsewhere"}
        workspace.env |= {"POD_ADDRESS": pipeline.address, "POD_FOLDER": str(shell.folder)}
        request.addfinalizer(
            (panel := Terminal(workspace, "k8s", "panel", "-n", operator.namespace, columns=130)).close
        )
        for keys, then in [
            ("", "The pipeline runs"),
            ("k", pipeline.name),
            ("d", "follow_ups"),
            ("\x1b[B\x1b[B\x1b[B\x1b[C\x1b[C\r", "Model for implement"),
            ("openai:gpt-5.4-mini\r", "implement +deile +openai:gpt-5.4-mini"),
        ]:
            panel.press(keys)
            panel.wait(lambda shown, then=then: re.search(then, shown))
        workspace.env["DEILE_K8S_NAMESPACE"] = operator.namespace
        operator("clone", operator.site.path)
        assert (shell.folder / "home" / operator.site.name / "calc.py").exists()

        assert operator("up")["plan"] == []
        operator("restart")
        operator.until(lambda: operator.leader not in (None, pipeline.name))
        number = operator.site.open_issue("Add a file", "Please.", [NOVA])
        operator.until(lambda: DONE in operator.issue(number).labels)

    assert {one.body["model"] for one in operator.server.requests if "Stage: implement" in one.prompt} == {
        "gpt-5.4-mini"
    }


@pytest.mark.soak
def test_a_stage_whose_worker_was_removed_takes_its_fallback(operator):
    operator.configure(dispatchers__implement="claude", fallback=["deile"])
    operator("up")
    operator("worker", "uninstall", "claude")
    with operator.cluster() as node:
        number = operator.site.open_issue("Add a file", "Please.", [NOVA])
        operator.until(lambda: DONE in operator.issue(number).labels)

    assert "The cluster has no claude" in node.log("deile-pipeline")
