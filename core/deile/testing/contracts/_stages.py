"""What the pipeline relies on in a worker, and in a plugin that routes stages."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import pytest

from deile.testing._script import Fail, Say, call
from deile.testing._server import ModelServer, Received
from deile.testing._workspace import Workspace
from deile.testing.contracts._scripted import ScriptedModelFixture

_ANSWERS = {
    "classify": {"verdict": "clear", "type": "feature", "reason": "Clear."},
    "acceptance": {"untestable": "It only adds a file."},
    "implement": {"summary": "Added it."},
    "pr_review": {"verdict": "approve"},
    "follow_ups": {"issues": []},
}


class _PipelineContract(ScriptedModelFixture):
    name: ClassVar[str]

    @pytest.fixture(name="user")
    def _user(self, tmp_path: Path, scripted: ModelServer) -> Workspace:
        user = Workspace(tmp_path / "user", scripted)
        user.commit({"README": "Read me.\n"})
        user.configure({"pipeline.verify": ["test -f README"], "model.preferred": "openai:gpt-5.4"})
        return user

    def _answer_each_stage(self, scripted: ModelServer) -> None:
        def reply(request: Received) -> Say:
            stage = re.findall(r"Stage: (\w+)", json.dumps(request.body))[-1]
            if stage == "implement" and not request.results:
                return Say("", [call("write_file", file_path="added.txt", content="Added.\n")])
            return Say(f"```json\n{json.dumps(_ANSWERS[stage])}\n```")

        scripted.script(reply)


class WorkerContract(_PipelineContract):
    """Subclass it under a name that starts with `Test`, with the worker's `name`.

    The worker gets only the stages that need no tools, since the script cannot know its tools. It uses an OpenAI model.
    """

    def environment(self, url: str) -> Mapping[str, str]:
        """Any other environment variables that the worker needs. The scripted server is at `url`."""
        return {}

    @pytest.fixture(autouse=True)
    def _assigned(self, user: Workspace, scripted: ModelServer) -> None:
        user.env |= self.environment(scripted.url)
        user.configure({f"pipeline.dispatchers.{stage}": self.name for stage in ("classify", "pr_review")})

    def test_its_answers_lead_to_a_merge_and_each_call_is_charged_once(
        self, user: Workspace, scripted: ModelServer
    ) -> None:
        self._answer_each_stage(scripted)
        ran = user.deile("solve", "Add a file")
        assert ran.code == 0, ran.stdout + ran.stderr
        worker_stages = {
            record["stage"] for record in user.ledger("pipeline.dispatched") if record["worker"] == self.name
        }
        assert worker_stages >= {"classify", "pr_review"}
        assert len(user.ledger("charge")) == len(scripted.requests)

    def test_a_refused_key_is_reported_as_an_auth_failure(self, user: Workspace, scripted: ModelServer) -> None:
        scripted.script(Fail(401, "That key is wrong", repeat=True))
        assert user.deile("solve", "Add a file").code != 0
        assert [record["failure"] for record in user.ledger("pipeline.returned")][:1] == ["auth"]

    def test_it_makes_no_call_that_would_exceed_the_cap(self, user: Workspace, scripted: ModelServer) -> None:
        user.configure({"pipeline.issue_cost_cap_usd": 0.000001})
        assert (user.deile("solve", "Add a file").code, scripted.requests) == (3, [])


class ResolverContract(_PipelineContract):
    """Subclass it under a name that starts with `Test`, with the plugin's `name`."""

    settings: ClassVar[Mapping[str, object]] = {}
    """Settings with which the plugin changes the route of at least one stage."""

    def test_it_loads_and_its_routes_are_stable_and_differ_from_the_defaults(self, user: Workspace) -> None:
        user.configure(self.settings)
        plugins = {plugin["name"]: plugin for plugin in user.deile("plugins", "list", "--json").result["plugins"]}
        assert (plugins[self.name]["loaded"], plugins[self.name]["problems"]) == (True, [])
        first, second = (user.deile("pipeline", "matrix", "--json") for _ in range(2))
        assert (first.code, first.result) == (0, second.result), first.stderr
        user.configure({"plugins.disabled": [self.name]})
        assert user.deile("pipeline", "matrix", "--json").result["rows"] != first.result["rows"]

    def test_an_issue_merges_on_its_routes(self, user: Workspace, scripted: ModelServer) -> None:
        user.configure(self.settings)
        self._answer_each_stage(scripted)
        ran = user.deile("solve", "Add a file")
        assert ran.code == 0, ran.stdout + ran.stderr
