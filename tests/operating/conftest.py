"""A project on the local forge with its daemon, and a service that receives notifications."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from office import Office


@pytest.fixture
def office(workspace, server):
    return Office(workspace, server)


@pytest.fixture
def service():
    """An HTTP server. It records each request in `received`, and answers with the next of `statuses`, or 200."""
    received, statuses = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            received.append(SimpleNamespace(path=self.path, token=self.headers["Authorization"], body=body))
            self.send_response(statuses.pop(0) if statuses else 200)
            self.end_headers()
            self.wfile.write(b'{"message_id": "77"}')

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.02,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{http.server_port}", received=received, statuses=statuses)
        http.shutdown()


@pytest.fixture
def notices(workspace, service):
    """Gives the texts that have reached the user's Slack."""
    workspace.env["DEILE_NOTIFY_WEBHOOK"] = f"{service.url}/hook"
    return lambda: [request.body["text"] for request in service.received]
