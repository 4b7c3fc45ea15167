"""A process's state, its log, and a collector that is absent or dead."""

import json
import socket
import stat
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from team import eventually

from deile.api import Usage
from deile.testing import Say, call


def ask(path, line):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        connection.sendall(line)
        return connection.makefile().read()


def log_of(workspace):
    return [json.loads(line) for line in (workspace.deile_home / "logs/deile.jsonl").read_text().splitlines()]


def test_a_process_shows_what_it_does_and_leaves_nothing_when_killed(workspace, server):
    release = threading.Event()
    server.script(Say("", [call("list_files")], usage=Usage(100, 7)), Say("Done.", before=release.wait))
    with tempfile.TemporaryDirectory() as short:
        workspace.env["DEILE_RUNTIME_DIR"], directory = short, Path(short)
        with workspace.start("Look around") as process:
            try:
                eventually(lambda: len(server.requests) == 2)
                [entry] = json.loads((directory / "registry.json").read_text())["instances"]
                file, endpoint = Path(entry["state_file"]), Path(entry["endpoint"].removeprefix("unix://"))
                answers = [ask(endpoint, line) for line in (b"FLUSH\n", b"status\r\n", b"METRICS\n", b"RUN\n")]
                state, mode = json.loads(file.read_text()), stat.S_IMODE(endpoint.stat().st_mode)
                eventually(lambda: json.loads(file.read_text())["last_heartbeat_at"] > state["last_heartbeat_at"])
                shown = workspace.deile("ps").stdout
            finally:
                process.kill()
                release.set()
        after, left = workspace.deile("ps", "--json").result["processes"], [path.name for path in directory.iterdir()]

    assert (state["schema_version"], state["pid"], state["role"], mode) == (1, process.pid, "cli", 0o600)
    assert state["current_action"]["kind"] == "llm_call" and json.loads(answers[1])["stats"] == state["stats"]
    assert [state["stats"][name] for name in ("tokens_in", "tokens_out", "tool_calls")] == [100, 7, 1]
    assert "deile_tokens_total{" in answers[2] and answers[3].startswith("ERROR")
    assert entry["instance_id"] in shown and (after, left) == ([], ["registry.json"])


def test_when_it_is_off_the_sdk_is_not_imported(workspace, server):
    server.script(Say("Hi.", repeat=True))
    workspace.env["PYTHONPROFILEIMPORTTIME"] = "1"
    plain = workspace.deile("Hello there").stderr
    workspace.env |= {"DEILE_OTLP_ENDPOINT": "http://127.0.0.1:9", "DEILE_OBSERVABILITY_DISABLED": "true"}
    disabled = workspace.deile("Hello there").stderr

    assert "deile_plugin_otel" in plain
    assert not any(name in plain + disabled for name in ("opentelemetry", "prometheus_client", "textual"))


def test_a_collector_that_never_answers_delays_no_step_and_the_log_has_the_trace(workspace, server):
    """The exporter connects during the first step, and would wait far longer than the test's timeout."""
    with socket.create_server(("127.0.0.1", 0)) as collector:
        workspace.env |= {"OTEL_BSP_SCHEDULE_DELAY": "1", "OTEL_EXPORTER_OTLP_TIMEOUT": "9999"}
        workspace.env["OTEL_EXPORTER_OTLP_ENDPOINT"], held = f"http://127.0.0.1:{collector.getsockname()[1]}", []
        look = [call("list_files")]
        server.script(Say("", look), Say("", look, before=lambda: held.append(collector.accept()[0])), Say("Done."))
        ran = workspace.deile("Find the zebra")
        assert held[0].recv(100).startswith(b"POST /v1/traces")
        held[0].close()
    lines = log_of(workspace)

    assert (ran.code, ran.stdout) == (0, "Done.\n") and "export" not in ran.stderr
    assert {line["span"] for line in lines} == {"deile.turn", "deile.llm.call", "deile.tool.list_files"}
    assert [len(trace) for trace in {line["trace_id"] for line in lines}] == [32] and "zebra" not in str(lines)


def test_the_exit_does_not_wait_for_a_collector_that_refuses(workspace, server):
    """Waiting for it would take far longer than the test's timeout."""
    with socket.socket() as collector:
        collector.bind(("127.0.0.1", 0))
        workspace.env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "9999"
        workspace.configure({"otlp.endpoint": f"http://127.0.0.1:{collector.getsockname()[1]}", "otlp.flush_s": 9999})
        server.script(Say("Done."))
        ran = workspace.deile("Say that you are done")

    assert (ran.code, ran.stdout) == (0, "Done.\n") and "export" not in ran.stderr


def test_a_collector_that_takes_no_metrics_still_gets_the_traces(workspace, server):
    answered, refused_metrics = [], threading.Event()

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path == "/v1/traces" and b"deile.turn" in body:
                refused_metrics.wait(60)
                time.sleep(0.3)
                answered.append(body)
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()
            if self.path == "/v1/metrics":
                refused_metrics.set()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=(0.02,), daemon=True).start()
        workspace.configure({"otlp.endpoint": f"http://127.0.0.1:{collector.server_port}", "otlp.flush_s": 60})
        server.script(Say("Done."))
        code, answered_before_exit = workspace.deile("Say that you are done").code, len(answered)
        collector.shutdown()

    assert (code, answered_before_exit) == (0, 1)


def test_a_collector_whose_first_answer_comes_during_the_exit_gets_everything(workspace, server):
    """It answers only once the exit has begun, as a distant collector does when the command is short."""
    answered, is_exiting = [], threading.Event()

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if b"deile." in body:
                is_exiting.set()
                time.sleep(0.3)
                answered.append(self.path)
            is_exiting.wait(60)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=(0.02,), daemon=True).start()
        workspace.configure({"otlp.endpoint": f"http://127.0.0.1:{collector.server_port}", "otlp.flush_s": 120})
        server.script(Say("Done."))
        code, answered_before_exit = workspace.deile("Say that you are done").code, sorted(answered)
        collector.shutdown()

    assert (code, answered_before_exit) == (0, ["/v1/metrics", "/v1/traces"])


def test_the_log_is_rotated(workspace):
    workspace.configure({"logging.max_size_mb": 0.001, "logging.backup_count": 2})
    workspace.use_tools(*(call("read_file", file_path=f"{number}.txt") for number in range(30)))
    files = sorted((workspace.deile_home / "logs").glob("deile.jsonl.*"))

    assert [file.name for file in files] == ["deile.jsonl.1", "deile.jsonl.2"]
    assert all(json.loads(line)["span"] for file in files for line in file.read_text().splitlines())
