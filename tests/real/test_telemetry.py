"""A pipeline and a worker on another machine, as rotel and promtool see them."""

import json
import re
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from office import Office, client, free_port
from team import NOVA, eventually

from deile.testing import Fail, Workspace

INFRA = Path(__file__).parents[2] / "infra"
ROTEL = "rotel==0.0.1a15"
TOKEN, SECRET, PROMPT = "a-shared-secret-for-tests", "sk-planted-0123456789abcdefghij", "zebra-marmalade"
SPANS = """deile.turn deile.llm.call deile.tool.bash_execute pipeline.dispatch_request deile.dispatch git.commit
git.push forge.pr_open forge.pr_review"""
METRICS = """tokens.total cost.usd.total errors.total turn.duration_ms tool.duration_ms dispatch.total git.push.total
dispatch.failed.total dispatch.duration_ms dispatch.tool_burst.total forge.pr_review.total"""


@pytest.fixture
def rotel(tmp_path):
    uv, log = Path(sys.executable).with_name("uv"), tmp_path / "rotel.log"
    subprocess.run([uv, "pip", "install", "-q", "--python", sys.executable, "--target", tmp_path, ROTEL], check=True)
    grpc, http = (f"127.0.0.1:{free_port()}" for _ in range(2))
    options = f"""start --otlp-grpc-endpoint {grpc} --otlp-http-endpoint {http} --exporter blackhole
    --debug-log traces --debug-log metrics --debug-log-verbosity detailed"""

    def listens():
        with suppress(OSError), socket.create_connection(http.split(":")):
            return True

    with (
        log.open("w") as file,
        subprocess.Popen([tmp_path / "rotel/rotel-agent", *options.split()], stdout=file) as run,
    ):
        try:
            eventually(listens)
            yield SimpleNamespace(grpc=grpc, http=f"http://{http}", seen=log.read_text)
        finally:
            run.kill()


@pytest.fixture
def promtool(tmp_path, needs):
    """Debian's. Installing the package would start a server."""
    needs("apt-get")
    subprocess.run("apt-get download -qq prometheus && dpkg -x *.deb .", shell=True, cwd=tmp_path, check=True)

    def run(*words, stdin=""):
        ran = subprocess.run([tmp_path / "usr/bin/promtool", *words], input=stdin, text=True, capture_output=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr

    return run


@contextmanager
def merge_with_a_remote_worker(office, folder, ours, theirs):
    """Yields both processes' metrics, after one issue has merged and another has hit a rejected key."""
    far = Workspace(folder / "far", office.server)
    far.configure({"worker.repos": ["*"], "model.preferred": "openai:gpt-5.4"})
    for workspace, variables in ((office.workspace, ours), (far, theirs)):
        workspace.env |= {"DEILE_WORKER_BEARER_TOKEN": TOKEN, "OPENAI_API_KEY": SECRET, "DEILE_OTLP_FLUSH_S": "30"}
        workspace.env |= variables
    office.model.on("implement", run=f"echo {PROMPT} {SECRET}; touch done", summary=f"{PROMPT} {SECRET}")
    office.model.on("classify", "Refused", step=Fail(401, f"{PROMPT} {SECRET}"))
    with office.running("worker", "serve", "deile", "--port", "0", workspace=far) as worker:
        office.workspace.env["DEILE_DEILE_WORKER_ENDPOINT"] = worker.address
        with office.daemon() as daemon, client(worker.address, TOKEN) as http:
            office.workspace.open_issue(f"Add {PROMPT}", f"With {SECRET}", NOVA)
            eventually(lambda: office.merges)
            office.queue("Refused")
            eventually(lambda: 'error="auth"' in daemon.reader.get("metrics").text)
            yield daemon.reader.get("metrics").text, http.get("metrics").text
            for process in (daemon, worker):
                process.terminate()
                process.wait(60)


def spans_in(seen):
    spans = []
    for batch in seen.split("ResourceSpans #")[1:]:
        service = re.search(r"service.name: \W*(?:Str\w*\W+)?(\w+)", batch)[1]
        for text in batch.split("ResourceMetrics #")[0].split("Span #")[1:]:
            fields = dict(re.findall(r"^ *(Trace ID|Parent ID|ID|Name) *: *(\S*)", text, re.MULTILINE))
            spans.append(fields | {"service": service, "text": text})
    return spans


def test_one_trace_crosses_two_processes_and_holds_no_secret_and_no_prompt(workspace, server, rotel, tmp_path):
    ours = {"DEILE_OTLP_ENDPOINT": rotel.http, "DEILE_OTLP_SERVICE_NAME": "near"}
    theirs = {"OTEL_EXPORTER_OTLP_ENDPOINT": rotel.grpc, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    with merge_with_a_remote_worker(Office(workspace, server), tmp_path, ours, theirs | {"OTEL_SERVICE_NAME": "far"}):
        pass
    eventually(lambda: all(f"deile.{name}" in rotel.seen() for name in METRICS.split()), 20)
    eventually(lambda: set(SPANS.split()) <= {span["Name"] for span in spans_in(rotel.seen())}, 20)
    spans = {span["ID"]: span for span in spans_in(rotel.seen())}
    chain = [span for span in spans.values() if span["Name"] == "deile.tool.bash_execute"]
    while parent := spans.get(chain[-1].get("Parent ID")):
        chain.append(parent)

    assert [(span["service"], span["Name"]) for span in chain] == [
        ("far", "deile.tool.bash_execute"),
        ("far", "deile.turn"),
        ("far", "deile.dispatch"),
        ("near", "deile.dispatch"),
        ("near", "pipeline.dispatch_request"),
        ("near", "pipeline.item"),
    ]
    [trace] = {span["Trace ID"] for span in chain}
    logs = [home / "logs/deile.jsonl" for home in (workspace.deile_home, tmp_path / "far/home/.deile")]
    assert all(trace in log.read_text() for log in logs)
    assert all(
        key in rotel.seen() for key in ("vcs.ref.head.name", "gen_ai.request.model", "gen_ai.usage.input_tokens")
    )
    everything = rotel.seen() + "".join(log.read_text() for log in logs)
    assert [planted for planted in (SECRET, PROMPT, TOKEN) if planted in everything] == []


def test_all_that_the_dashboard_and_the_rules_name_is_exported(workspace, server, promtool, tmp_path):
    with merge_with_a_remote_worker(Office(workspace, server), tmp_path, {}, {}) as texts:
        for text in texts:
            promtool("check", "metrics", stdin=text)
    rules, panels = (
        INFRA / "prometheus-rules.yaml",
        json.loads((INFRA / "grafana-dashboard.json").read_text())["panels"],
    )
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    as_rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": as_rules}]}))
    promtool("check", "rules", rules, tmp_path / "panels.yaml")
    promtool("test", "rules", Path(__file__).with_name("alerts.yaml"))
    used, exported = rules.read_text() + "\n".join(queries), "".join(texts)
    named = set(re.findall(r"deile_\w+", used))

    assert len(named) > 10 and named <= set(re.findall(r"^deile_\w+", exported, re.MULTILINE))
    assert all(f'{label}="' in exported for by in re.findall(r"by \((.*?)\)", used) for label in by.split(", "))
    assert all(pair in exported for pair in re.findall(r'\w+="\w+"', used))
