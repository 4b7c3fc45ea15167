"""A project whose workers are real coding CLIs, and a scripted model that calls each CLI's own tools."""

import json
import re
import sys
from pathlib import Path

import clis
from team import BUGGY, OLD_TEST, VERIFY

from deile.api import Usage
from deile.testing import Say, call

MODELS = {
    "claude": "anthropic:claude-sonnet-4-6",
    "codex": "openai:gpt-5.5",
    "opencode": "openai:gpt-5.4",
    "qwen": "deepseek:deepseek-v4-flash",
    "goose": "openrouter:qwen/qwen3-coder",
    "aider": "openai:gpt-5.4-mini",
    "acp": "gemini:gemini-2.5-flash",
}
KEYS = {
    name: f"dummy-{name.lower()}-0123456789" for name in ("ANTHROPIC", "OPENAI", "DEEPSEEK", "OPENROUTER", "GOOGLE")
}
ANSWERS = {
    "classify": {"verdict": "clear", "type": "feature", "reason": "Clear."},
    "implement": {"summary": "Added it."},
    "acceptance": {},
    "pr_review": {"verdict": "approve"},
    "follow_ups": {"issues": []},
}
LOGIN = "dummy-login-0123456789"
USAGE = Usage(1000, 50)
_SHELL_TOOLS = {
    "Bash": "command",
    "exec_command": "cmd",
    "bash": "command",
    "run_shell_command": "command",
    "shell": "command",
    "bash_execute": "command",
}


def stage_of(request):
    """The stage of the latest brief in a request. CLIs wrap the brief in text of their own."""
    found = re.findall(r"Stage: (\w+)\\n", json.dumps(request.body))
    return found[-1] if found else None


def shell(request, command):
    """A reply that runs the command with whichever shell tool the CLI offers.

    aider has no shell tool, so it gets an edit that creates the file to which the command writes.
    """
    offered = json.dumps(request.body.get("tools", ()))
    tool = next((name for name in _SHELL_TOOLS if f'"name": "{name}"' in offered), None)
    if not tool:
        name = re.search(r"> ([\w.]+)", command)[1]
        edit = f"{name}\n```\n<<<<<<< SEARCH\n=======\ndone\n>>>>>>> REPLACE\n```\n\n"
        return Say(edit + final("implement").text, usage=USAGE)
    arguments = {_SHELL_TOOLS[tool]: command}
    if tool in ("bash", "run_shell_command"):
        arguments["description"] = "Do it"
    return Say("", [call(tool, **arguments)], usage=USAGE)


def final(stage):
    """The reply that ends a stage successfully."""
    return Say(f"```json\n{json.dumps(ANSWERS[stage])}\n```", usage=USAGE)


def add_optional(workspace, site, *kinds):
    """Enable plugins that are not bundled. A development install has their modules, but not their entry points."""
    for kind in kinds:
        info = site / f"deile_plugin_{kind}-2.0.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: deile-plugin-{kind}\nVersion: 2.0.0\n")
        (info / "entry_points.txt").write_text(f"[deile]\n{kind} = deile_plugin_{kind}\n")
    workspace.env["PYTHONPATH"] = str(site)


class Crew:
    """A project whose workers are real coding CLIs.

    Each request in the `implement` stage gets the next item of `steps`: a shell command, a reply, or a function that
    takes the request and returns one of those.
    """

    scripted_stage = "implement"
    """The stage in which `steps` are played."""

    def __init__(self, workspace, server, tmp_path):
        self.workspace = workspace
        self.server = server
        self.steps = ["echo done > done.txt"]
        add_optional(workspace, tmp_path / "site", *clis.KINDS[1:])
        workspace.env |= {"PATH": f"{clis.path()}:{Path(sys.executable).parent}"}
        workspace.env |= {f"{name}_API_KEY": key for name, key in KEYS.items()}
        workspace.env |= dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), server.url)
        workspace.env |= {"DEEPSEEK_BASE_URL": f"{server.url}/v1", "OPENROUTER_BASE_URL": f"{server.url}/api/v1"}
        workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST})
        workspace.configure({"pipeline.verify": [VERIFY], "model.preferred": "openai:gpt-5.4-nano"})
        workspace.configure({"pipeline.max_follow_ups": 0, "sandbox.mode": "on"})
        server.script(self._reply)

    def _reply(self, request):
        stage = stage_of(request)
        if stage != self.scripted_stage or not self.steps:
            return final(stage) if stage else Say("Fine.", usage=USAGE)
        step = self.steps[0]
        if not getattr(step, "repeat", False):
            del self.steps[0]
        step = step(request) if callable(step) else step
        return shell(request, step) if isinstance(step, str) else step

    def assign(self, kind, *stages):
        for stage in stages:
            self.workspace.configure({f"pipeline.dispatchers.{stage}": kind, f"pipeline.models.{stage}": MODELS[kind]})

    def log_in(self, kind):
        """Create a login profile whose settings point at the scripted server, in place of the CLI's vendor."""
        url = self.server.url
        directory = self.workspace.home / f"{kind}-login"
        directory.mkdir()
        provider = {"npm": "@ai-sdk/openai-compatible", "models": {"deepseek-v4-flash": {}}}
        provider["options"] = {"baseURL": f"{url}/v1", "apiKey": LOGIN}
        variables = {
            "claude": {"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_OAUTH_TOKEN": LOGIN},
            "codex": {"LOGIN": LOGIN},
            "opencode": {"OPENCODE_CONFIG_CONTENT": json.dumps({"provider": {"own": provider}})},
            "qwen": {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": LOGIN},
            "goose": {"GOOSE_PROVIDER": "openai", "OPENAI_HOST": url, "OPENAI_API_KEY": LOGIN},
            "acp": {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": LOGIN},
        }
        self.workspace.env |= {f"DEILE_CLI_{kind.upper()}_ENV_{name}": value for name, value in variables[kind].items()}
        codex_provider = f'name = "own"\nbase_url = "{url}/v1"\nenv_key = "LOGIN"\n'
        (directory / "config.toml").write_text(f'model_provider = "own"\n[model_providers.own]\n{codex_provider}')
        method = {"acp": "gemini-api-key", "qwen": "openai"}.get(kind)
        if method:
            (directory / "settings.json").write_text(json.dumps({"security": {"auth": {"selectedType": method}}}))
        if kind in ("codex", "opencode"):  # The address is in the CLI's own settings, which DEILE does not read.
            self.workspace.configure({"sandbox.allowed_hosts": [url]})
        if kind == "opencode":
            self.workspace.configure({"pipeline.models.implement": "own/deepseek-v4-flash"})
        self.workspace.configure({"workers.profiles": {kind: [str(directory)]}})

    def solve(self, what="Add a file"):
        return self.workspace.deile("solve", "--json", what)

    def requests(self, stage):
        return [request for request in self.server.requests if stage_of(request) == stage]

    def check_costs(self):
        """Assert that each billed call is in the ledger once, with exact token counts. Return the total cost."""
        billed = [request.billed for request in self.server.requests if request.billed]
        charges = self.workspace.ledger("charge")
        assert [charge["estimated"] for charge in charges] == [False] * len(billed)
        for count in ("input_tokens", "output_tokens"):
            assert sum(charge["usage"][count] for charge in charges) == sum(getattr(usage, count) for usage in billed)
        return sum(charge["micros"] for charge in charges)
