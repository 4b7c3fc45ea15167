"""A project on the local forge with a scripted model, and helpers to operate its pipeline."""

import json
import re
import socket
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
from team import BUGGY, NOVA, OLD_TEST, VERIFY, Model, eventually

QUESTION = {"text": "Which format?", "options": ["CSV", "JSON"], "recommended": "CSV"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def client(address, token):
    return httpx.Client(base_url=f"{address}/v1", headers={"Authorization": f"Bearer {token}"}, timeout=60)


class Office:
    """An issue with `Vague` in its title gets a question, and one with `Stuck` is blocked. All others merge."""

    def __init__(self, workspace, server):
        self.workspace = workspace
        self.server = server
        self.model = Model(server)
        workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST})
        workspace.configure({"pipeline.verify": [VERIFY], "model.preferred": "openai:gpt-5.4", "monitor.port": 0})
        workspace.configure({"pipeline.status_port": 0, "pipeline.poll_interval": 0.2, "pipeline.max_follow_ups": 0})
        self.model.on("classify", "Vague", verdict="vague", type="feature", reason="Unclear.")
        self.model.on("refine", "Vague", question=QUESTION)
        self.model.on("implement", "Stuck", blocked="There is no key for the API.", summary="Nothing.")
        for stage, answer in {"classify": {"verdict": "clear", "type": "feature"}, "refine": {}}.items():
            self.model.on(stage, "The answer is", **answer)

    def __call__(self, *words):
        """Run a `deile` command that must succeed, and return its JSON result."""
        ran = self.workspace.deile("--json", *words)
        assert ran.code == 0, ran.stdout[-2000:] + ran.stderr
        return ran.result

    def queue(self, *titles):
        return [self.workspace.open_issue(title, "", NOVA) for title in titles]

    def run(self, *titles):
        self.queue(*titles)
        self("pipeline", "run", "--until-idle")

    @property
    def merges(self):
        return len(self.workspace.ledger("pipeline.merged"))

    def age(self, hours):
        """Simulate the passing of time, by moving the ledger's records and the daemon's start into the past."""
        for file in self.workspace.deile_home.glob("pipeline/*/process.json"):
            process_info = json.loads(file.read_text())
            file.with_suffix(".new").write_text(
                json.dumps(process_info | {"began": process_info["began"] - hours * 3600})
            )
            file.with_suffix(".new").replace(file)
        with closing(sqlite3.connect(self.workspace.deile_home / "deile.db", timeout=30)) as store:
            # A trigger keeps the ledger append-only, so it is dropped for this update and then created again.
            [[create_trigger]] = store.execute("SELECT sql FROM sqlite_master WHERE name = 'ledger_no_update'")
            earlier = f"strftime('%Y-%m-%dT%H:%M:%S', substr(at, 1, 19), '-{hours} hours') || substr(at, 20)"
            store.executescript(
                f"BEGIN; DROP TRIGGER ledger_no_update; UPDATE ledger SET at = {earlier}; {create_trigger}; END"
            )

    @contextmanager
    def running(self, *words, workspace=None):
        """Start a server, and yield its process once it has printed its `address`."""
        log = self.workspace.home / f"{words[0]}.log"
        start = (workspace or self.workspace).start
        with log.open("w") as file, start("--json", *words, stdout=file, stderr=file) as process:
            try:
                url = eventually(lambda: re.search(r"http://[\d.:]+\d", log.read_text()) or process.poll() is not None)
                assert process.poll() is None, log.read_text()
                process.address = url[0]
                process.log = log
                yield process
            finally:
                process.kill()
        assert "Traceback" not in log.read_text(), log.read_text()

    @contextmanager
    def daemon(self):
        """Start the pipeline's daemon. Its process gets an HTTP client for each token: `reader` and `admin`."""
        with self.running("pipeline", "run") as process:
            directory = Path(self("pipeline", "status")["folder"])
            process.tokens = [(directory / name).read_text() for name in ("token", "admin-token")]
            with (
                client(process.address, process.tokens[0]) as process.reader,
                client(process.address, process.tokens[1]) as process.admin,
            ):
                yield process
