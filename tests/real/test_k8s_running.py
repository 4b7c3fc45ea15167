"""The stack at work: its pods' real commands, under their own service accounts, on real Gitea."""

import threading

import pytest
from office import client
from team import DONE, NOVA

pytestmark = pytest.mark.timeout(480)
PROBE = "id -u; cat /run/secrets/deile/*; ls /run/secrets/kubernetes.io; touch /usr/x; env; echo done > done.txt"


def check_costs(operator):
    """Each call that the server billed is in the pipeline's ledger."""
    billed = [request.billed.output_tokens for request in operator.server.requests if request.billed]
    charges = operator.ledger("charge")
    assert billed and len(charges) >= len(billed) and all(charge["micros"] for charge in charges)
    return charges, billed


def test_an_issue_wakes_a_worker_is_merged_and_leaves_its_cost(operator):
    (operator.workspace.deile_home / "DEILE.md").write_text("Always think of marzipan.")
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
        assert "marzipan" in seen and "10001" in seen and "Permission denied" in seen
        assert "key-of-the-cluster" not in seen and "REDACTED" not in seen.upper()

        assert "leads." in operator.workspace.deile("k8s", "logs").stdout
        assert operator("status", "--check")["leader"] == operator.leader
        job = ("create", "job", "sweep", "--from=cronjob/deile-worker-cleanup", "-n", operator.namespace)
        assert operator.control.kubectl(*job).returncode == 0
        operator.until(lambda: operator.find("jobs")["sweep"]["status"].get("succeeded"))
        assert "Tasks removed: 0." in node.log("sweep")


def test_losing_the_worker_and_then_the_leader_gives_one_pull_request_and_one_merge(operator):
    arrived, go_on = threading.Semaphore(0), threading.Event()

    def hold():
        arrived.release()
        go_on.wait(400)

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
            go_on.set()
        operator.until(lambda: DONE in operator.issue(number).labels)

    assert [pull.state for pull in operator.site.pulls().values()] == ["merged"]
    assert len(operator.ledger("pipeline.merged")) == 1 and operator.ledger("pipeline.setback") == []
    check_costs(operator)


@pytest.mark.soak
def test_workers_grow_with_the_queue_to_their_limit_and_none_goes_under_a_task(operator):
    arrived, go_on = threading.Semaphore(0), threading.Event()
    operator.workspace.configure({"k8s.max_replicas": 2, "k8s.tasks_per_pod": 1, "k8s.idle_s": 0})
    operator.configure(max_parallel=3)
    operator.model.on(
        "implement", files={"done-$N.txt": "x"}, summary="Added.", before=lambda: (arrived.release(), go_on.wait(400))
    )
    with operator.cluster() as node:
        try:
            numbers = [operator.site.open_issue(f"Add file {name}", "Please.", [NOVA]) for name in "abc"]
            assert all(arrived.acquire(timeout=120) for _ in numbers)
            working = node.running("deile-worker")
            assert len(working) == 2
            assert "when they are idle" in operator("scale", "deile", "0")["text"]
            go_on.wait(8)
            assert node.running("deile-worker") == working and operator.replicas("deile-worker") == 2
        finally:
            go_on.set()
        operator.until(lambda: all(DONE in operator.issue(number).labels for number in numbers))
        operator.until(lambda: not node.running("deile-worker"))

    assert len(operator.model.briefs("implement")) == 3
    charges, billed = check_costs(operator)
    assert len(charges) == len(billed)


@pytest.mark.soak
def test_a_leader_that_loses_the_lease_stops_acting_and_the_monitor_misses_one_that_is_gone(operator):
    with operator.cluster() as node:
        [leader], taken = node.running("deile-pipeline"), {"holderIdentity": "another", "leaseDurationSeconds": 3600}
        operator.control.call("PATCH", "leases", operator.namespace, "deile-pipeline", {"spec": taken})
        operator.until(lambda: "another leads. Waiting." in leader.log.read_text())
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
