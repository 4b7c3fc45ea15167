import os
import re
import runpy
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import pytest

from deile.testing import Workspace

HERE = Path(__file__).parent
KEY = "llama-key"

# A model this small cannot choose among real tools, so it gets one, whose result it cannot guess.
PLUGIN = '''
from deile.api import Tool
from deile.hookspecs import ToolSpec, hookimpl

DEILE_API = 1


class Weather(Tool):
    """Get the weather in a city."""

    city: str

    async def run(self, context):
        return f"It is 37 degrees in {self.city}."


@hookimpl
def deile_tools():
    return [ToolSpec("get_weather", "acme_weather:Weather", risk="read")]
'''


@dataclass
class Llama:
    port: int

    def get(self, path):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {KEY}"})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def counts(self):
        """The server's own totals: input tokens that were not in its cache, and output tokens."""
        totals = dict(re.findall(r"^llamacpp:(\w+) (\S+)$", self.get("/metrics")[1], re.MULTILINE))
        return float(totals["prompt_tokens_total"]), float(totals["tokens_predicted_total"])


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    installed = runpy.run_path(str(HERE / "install.py"))
    if not installed["MODEL"].exists():
        pytest.exit("Run `make test-llm`, which installs the server and the model.", 2)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        running = Llama(probe.getsockname()[1])
    home = tmp_path_factory.mktemp("llama")
    command = [installed["SERVER"], "--model", installed["MODEL"], "--chat-template-file", HERE / "chat.jinja"]
    command += f"--host 127.0.0.1 --port {running.port} --api-key {KEY} --offline --no-ui --metrics".split()
    command += ["--ctx-size", "2048", "--parallel", "1", "--threads", "1", "--temp", "0"]
    env = {"HOME": str(home), "PATH": os.environ["PATH"]}
    with (home / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, env=env) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionError):
                    if running.get("/health")[0] == 200:
                        break
                time.sleep(0.2)
            assert process.poll() is None, (home / "log").read_text()
            yield running
        finally:
            process.kill()


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def user(workspace, llama):
    """Has llama.cpp as `chat:smol`, `responses:smol` and `anthropic:smol`, and no tools."""
    url = f"http://127.0.0.1:{llama.port}"
    workspace.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "LLAMA_KEY": KEY}
    plugins = workspace.deile("plugins", "list", "--json").result["plugins"]
    endpoints = {api: {"url": f"{url}/v1", "key_variable": "LLAMA_KEY", "api": api} for api in ("chat", "responses")}
    workspace.configure(
        {
            "openai.endpoints": endpoints,
            "model.catalog": {f"{name}:smol": {"input": 0, "output": 0} for name in (*endpoints, "anthropic")},
            "plugins.disabled": [plugin["name"] for plugin in plugins if "tools" in plugin["provides"]],
            "model.max_output_tokens": 64,
            "model.max_retries": 0,
        }
    )
    return workspace


@pytest.fixture
def weather(user, add_plugin):
    add_plugin("weather", PLUGIN)
