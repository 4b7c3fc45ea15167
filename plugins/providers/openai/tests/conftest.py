import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

import pytest

from deile.testing.contracts._line import Line


@pytest.fixture
def line(workspace, monkeypatch):
    """`line("provider:model", NAME="value")` loads a provider in this process, with only these variables added."""
    monkeypatch.chdir(workspace.project)

    def connect(model, **variables):
        os.environ.update(variables)
        return Line(model)

    with patch.dict(os.environ, HOME=str(workspace.home), PYTEST_CURRENT_TEST="", clear=True):
        yield connect


class Canned(ThreadingHTTPServer):
    """Answers with fixed bytes, to reproduce quirks of particular servers that the scripted model does not have."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.asked = {}, []

    def answer(self, path, body, status=200, kind="application/json"):
        text = body if isinstance(body, str) else json.dumps(body)
        self.answers.setdefault(path, []).append((status, kind, text.encode()))

    def stream(self, path, *events):
        self.answer(path, "".join(f"data: {json.dumps(event)}\n\n" for event in events), kind="text/event-stream")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.asked.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        self.do_GET()

    def do_GET(self):
        status, kind, body = (self.server.answers.get(self.path) or [(404, "text/plain", b"not found")]).pop(0)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def canned():
    with Canned() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
