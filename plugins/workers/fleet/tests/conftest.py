"""A project whose implementer is `toy`: a tiny coding CLI, with the adapter that a third party would write for it."""

import re
import shutil
import sys
from contextlib import contextmanager

import httpx
import pytest
from team import BUGGY, OLD_TEST, PRICES, VERIFY, Model, eventually

from deile.testing import Workspace

TOKEN = "a-shared-secret-for-tests"
TOY = """
import json, os, subprocess, sys, urllib.error, urllib.request

def say(**event):
    print(json.dumps(event), flush=True)

if sys.argv[1] == "--version":
    sys.exit(print("toy 1.2.3"))
session, resumed, model = sys.argv[1:]
file = os.path.join(os.environ["TOY_HOME"], session)
messages, total = json.load(open(file)) if resumed else ([], [0, 0])
messages.append({"role": "user", "content": sys.stdin.read()})
say(session=session)
key = os.environ.get("TOY_KEY") or open(os.path.join(os.environ["TOY_HOME"], "login")).read()
while True:
    json.dump([messages, total], open(file, "w"))
    body = json.dumps({"model": model, "messages": messages, "stream": True, "stream_options": {"include_usage": True}})
    request = urllib.request.Request(os.environ["TOY_URL"] + "/v1/chat/completions", body.encode())
    request.add_header("Authorization", "Bearer " + key)
    try:
        events = [json.loads(line[5:]) for line in urllib.request.urlopen(request) if line.startswith(b"data: {")]
    except urllib.error.HTTPError as error:
        sys.exit(say(status=error.code, headers=dict(error.headers)))  # With code 0, as some real ones do.
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    usage = events[-1].get("usage") or {"prompt_tokens": 0, "completion_tokens": 0}
    total = [total[0] + usage["prompt_tokens"], total[1] + usage["completion_tokens"]]
    text = "".join(delta.get("content") or "" for delta in deltas)
    asked = "".join(call["function"].get("arguments", "") for delta in deltas for call in delta.get("tool_calls", ()))
    if not asked:
        json.dump([messages + [{"role": "assistant", "content": text or "."}], total], open(file, "w"))
        sys.exit(say(answer=text, total=total))
    say(command=(command := json.loads(asked)["command"]))
    ran = subprocess.run(command, shell=True, capture_output=True, text=True)
    call = {"id": "c", "type": "function", "function": {"name": "sh", "arguments": asked}}
    messages.append({"role": "assistant", "tool_calls": [call]})
    messages.append({"role": "tool", "tool_call_id": "c", "content": ran.stdout + ran.stderr})
"""
ADAPTER = """
from deile.api import *

class Toy(Adapter):
    cumulative = True

    def command(self):
        launch, endpoint = self.launch, self.launch.endpoint
        variables = {"TOY_URL": endpoint.url, "TOY_KEY": endpoint.key} if endpoint else {}
        arguments = [launch.session, "yes" if launch.resumed else "", launch.model or "gpt-5.4"]
        return Invocation(arguments, variables | {"TOY_HOME": str(launch.home)})

    def read(self, event):
        match event:
            case {"session": session}:
                yield Began(session)
            case {"command": command}:
                yield ToolStarted("c", "sh", command)
            case {"status": status, "headers": headers}:
                yield ProviderError.from_http(status, "refused", headers=headers)
            case {"answer": text, "total": total}:
                yield from (Billed(Usage(*total)), Answered(text))

@hookimpl
def deile_workers():
    more = {"login": "~/.toy", "litter": (".toy-cache",), "config": ("TOY.md",)}
    program = Program(("toy",), "1.2.3", "make toy", apis=("chat",), **more)
    return [WorkerSpec("toy", "acme_toy:Toy", secrets=("TOY_KEY",), program=program)]
"""


class ToyProject:
    """`toy` runs the implement stage, and DEILE's own agent runs the others."""

    def __init__(self, workspace, server, root):
        self.workspace = workspace
        self.server = server
        self.model = Model(server)
        self.root = root
        (root / "bin").mkdir()
        (root / "bin" / "toy").write_text(f"#!{sys.executable} -IS\n{TOY}")
        (root / "bin" / "toy").chmod(0o755)
        # The PATH is replaced, so that none of the developer's own coding CLIs can be found.
        workspace.env |= {"PATH": f"{root / 'bin'}:{root / 'system'}", "OPENAI_API_KEY": "the-real-key-0123456789"}
        (root / "system").mkdir()
        for name in ["bash", "bwrap", "cat", "cp", "env", "git", "ln", "mkdir", "dirname", "sh", "sleep", "touch"]:
            if found := shutil.which(name):
                (root / "system" / name).symlink_to(found)
        (root / "system" / "python3").symlink_to(sys.executable)
        workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST})
        workspace.configure({"pipeline.verify": [VERIFY], "model.preferred": "openai:gpt-5.4"})
        workspace.configure({"model.catalog": PRICES})
        workspace.configure({"pipeline.dispatchers.implement": "toy", "pipeline.max_follow_ups": 0})

    def solve(self, what="Add it", *options):
        return self.workspace.deile("solve", "--json", what, *options)

    def log_in(self, *names):
        for name in set(names) - {"key"}:
            (self.workspace.home / name).mkdir()
            (self.workspace.home / name / "login").write_text(f"login-of-{name}")
        self.workspace.env["DEILE_CLI_TOY_ENV_TOY_URL"] = self.server.url
        self.workspace.configure(
            {"workers.profiles": {"toy": [name if name == "key" else f"~/{name}" for name in names]}}
        )

    def requests(self, stage="implement"):
        return [request for request in self.server.requests if request.prompt.startswith(f"Stage: {stage}")]

    def check_costs(self):
        """Assert that the caller's ledger has each billed call exactly once."""
        billed = sorted(request.billed.input_tokens for request in self.server.requests if request.billed)
        charges = [charge for charge in self.workspace.ledger("charge") if not charge["estimated"]]
        assert sorted(charge["usage"]["input_tokens"] for charge in charges) == billed

    def new_machine(self, name="remote"):
        """A workspace that stands for another machine, with its own home and its own API key."""
        other = Workspace(self.root / name, self.server)
        other.env |= {name: self.workspace.env[name] for name in ("PATH", "PYTHONPATH")}
        other.env |= {"OPENAI_API_KEY": "the-servers-key-0123456789", "DEILE_WORKER_BEARER_TOKEN": TOKEN}
        other.configure(
            {
                "worker.repos": ["*"],
                "model.preferred": "openai:gpt-5.4",
                "model.catalog": PRICES,
                "sandbox.mode": "on" if shutil.which("bwrap") else "off",
            }
        )
        return other

    @contextmanager
    def serving(self, kind, new_machine, port=0):
        """Start a server for `kind`, and send this project's work to it. The process gets `url` and `http`."""
        log = new_machine.home / f"{kind}.log"
        options = "worker", "serve", kind, "--json", "--port", str(port)
        with log.open("w") as file, new_machine.start(*options, stdout=file, stderr=file) as process:
            try:
                eventually(lambda: "Serving" in log.read_text() or process.poll() is not None)
                process.url = re.search(r"http://[\d.:]+\d|$", log.read_text())[0]
                assert process.url, log.read_text()
                self.workspace.env |= {f"DEILE_{kind.upper()}_WORKER_ENDPOINT": process.url}
                self.workspace.env |= {"DEILE_WORKER_BEARER_TOKEN": TOKEN}
                headers = {"Authorization": f"Bearer {TOKEN}"}
                with httpx.Client(base_url=f"{process.url}/v1", headers=headers, timeout=120) as process.http:
                    yield process
            finally:
                process.kill()
        assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def project(workspace, server, tmp_path, add_plugin):
    add_plugin("toy", ADAPTER)
    return ToyProject(workspace, server, tmp_path)
