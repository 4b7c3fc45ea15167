"""The standard test suites for tool, command and skill plugins. They run the real `deile` command."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import pytest

from deile.testing._script import call
from deile.testing._workspace import Workspace


class _NamedContract:
    name: ClassVar[str]

    @pytest.fixture(name="user")
    def _user(self, tmp_path: Path) -> Workspace:
        """The fixture `user`: the temporary home directory and project of a user who runs DEILE."""
        return Workspace(tmp_path / "user")

    def _check_declared(self, user: Workspace, kind: str) -> None:
        plugins = user.deile("plugins", "list", "--json").result["plugins"]
        assert {plugin["name"]: plugin["problems"] for plugin in plugins if plugin["problems"]} == {}
        assert any(self.name in plugin["provides"].get(kind, ()) for plugin in plugins), "Is the plugin installed?"


class ToolContract(_NamedContract):
    """Subclass it under a name that starts with `Test`, with the tool's `name` and `arguments`."""

    def arguments(self, workspace: Workspace) -> Mapping[str, object]:
        """Put what the tool needs into the workspace, and return the arguments of a call that succeeds."""
        raise NotImplementedError

    def test_it_is_declared(self, user: Workspace) -> None:
        self._check_declared(user, "tools")

    def test_a_call_gives_text(self, user: Workspace) -> None:
        (result,) = user.use_tools(call(self.name, **self.arguments(user)))
        assert result["ok"] and result["text"].strip(), result["text"]

    def test_arguments_of_the_wrong_type_fail_the_call_and_not_the_turn(self, user: Workspace) -> None:
        names = self.arguments(user)
        if not names:
            pytest.skip("it takes no arguments")
        (result,) = user.use_tools(call(self.name, **{name: [[{"wrong": None}]] for name in names}))
        assert not result["ok"]

    def test_a_deny_rule_stops_it(self, user: Workspace) -> None:
        user.configure({"permissions.deny": [self.name]})
        (result,) = user.use_tools(call(self.name, **self.arguments(user)))
        assert not result["ok"]


class CommandContract(_NamedContract):
    """Subclass it under a name that starts with `Test`, with the command's `name`."""

    arguments: ClassVar[Sequence[str]] = ()
    """Arguments with which the command succeeds in an empty project."""

    def test_it_is_declared_and_has_help(self, user: Workspace) -> None:
        self._check_declared(user, "commands")
        assert self.name in user.deile("--help").stdout
        assert user.deile(self.name, "--help").code == 0

    def test_it_prints_plain_text_and_json(self, user: Workspace) -> None:
        plain = user.deile(self.name, *self.arguments)
        ran = user.deile(self.name, *self.arguments, "--json")
        assert (plain.code, ran.code) == (0, 0), plain.stderr + ran.stderr
        assert plain.stdout.strip() and "\x1b" not in plain.stdout
        assert [json.loads(line)["type"] for line in ran.stdout.splitlines()][-1] == "result"

    def test_an_unknown_option_is_a_usage_error(self, user: Workspace) -> None:
        ran = user.deile(self.name, *self.arguments, "--no-such-option")
        assert (ran.code, ran.stdout) == (2, "")


class SkillContract(_NamedContract):
    """Subclass it under a name that starts with `Test`, with the skill's `name`."""

    def test_it_is_declared_and_well_formed(self, user: Workspace) -> None:
        self._check_declared(user, "skills")
        ran = user.deile("skills", "list")
        assert self.name in ran.stdout
        assert ran.stderr == ""

    def test_the_model_can_read_it(self, user: Workspace) -> None:
        (result,) = user.use_tools(call("invoke_skill", name=self.name))
        assert result["ok"] and result["text"].strip(), result["text"]
