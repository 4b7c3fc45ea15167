"""Layers of settings, files as people save them, and trust."""

import json

import pytest

from deile.testing import ModelServer, Say


@pytest.fixture
def read(workspace, add_plugin):
    """The values in force, as a plugin sees them."""
    add_plugin(
        "probe",
        """
        import click
        from deile.api import with_app

        WORD = Setting("probe.the_word", str, "default", "", profiles={"enterprise": "profile"})
        LIST = Setting("probe.list", tuple[str, ...], (), "")

        @hookimpl
        def deile_settings():
            return [WORD, LIST]

        @hookimpl
        def deile_commands():
            return [CommandSpec("probe", "acme_probe:probe", "")]

        @click.command()
        @with_app
        async def probe(app):
            app.out.result({"word": app.settings[WORD], "list": app.settings[LIST]})
        """,
    )
    return lambda: workspace.deile("probe", "--json").result


def test_each_layer_beats_the_one_before(workspace, read):
    assert read()["word"] == "default"
    workspace.configure({"profile.name": "enterprise"})
    assert read()["word"] == "profile"
    workspace.configure({"probe": {"the_word": "user"}})
    workspace.write({".deile/settings.json": '{"probe": {"the_word": "project"}}'})
    assert read()["word"] == "user"
    workspace.deile("trust")
    assert read()["word"] == "project"
    workspace.write({".env": "DEILE_PROBE_THE_WORD=dotenv"})
    assert read()["word"] == "dotenv"
    workspace.env["DEILE_PROBE_THE_WORD"] = "variable"
    assert read()["word"] == "variable"


def test_a_flag_beats_the_environment(workspace, server):
    workspace.env["DEILE_PREFERRED_MODEL"] = "openai:gpt-5.4-nano"
    server.script(Say("Hi.", repeat=True))
    workspace.deile("Say hi")
    workspace.deile("Say hi", "--model", "openai:gpt-5.5")

    assert [request.model for request in server.requests] == ["gpt-5.4-nano", "gpt-5.5"]


@pytest.mark.parametrize(("text", "value"), [('["a", "b"]', ["a", "b"]), ("[ -f x ]", ["[ -f x ]"])])
def test_a_list_in_a_variable_is_json_or_one_item(workspace, read, text, value):
    workspace.env["DEILE_PROBE_LIST"] = text

    assert read()["list"] == value


def test_files_saved_on_windows_read_like_clean_ones(workspace, read):
    (workspace.deile_home / "settings.json").write_bytes(b'\xef\xbb\xbf\r\n{"Probe": {"List": ["a"]}}\r\n\r\n')
    (workspace.deile_home / ".env").write_bytes(b'\xef\xbb\xbfexport DEILE_PROBE_THE_WORD="ol\xc3\xa1"\r\n\r\n# A\r\n')

    assert (read()["word"], read()["list"]) == ("olá", ["a"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"model": {"tier": 2,}}', "line 1"),
        (b"[]", "JSON object"),
        (b'{"sandbox": {"mode": "maybe"}}', "auto, on, off"),
        (b'{"budget": {"session_usd": -1}}', "budget.session_usd"),
        ('{"permissions.deny": ["read_file(maçã)"]}'.encode("cp1252"), "UTF-8"),
        (b'{"permissions": {"deny": ["bash_execute"]}, "permissions": {}}', "'permissions' twice"),
        (b'{"permissions": {"deny": ["bash_execute"]}, "Permissions.deny": []}', "'permissions.deny' twice"),
        (b'{"model": {"tier": %s}}' % (b"9" * 5000), "5,000 digits"),
        (b'{"budget": {"session_usd": NaN}}', "cannot be nan"),
        (b"[" * 200_000, "nested too deeply"),
    ],
    ids=["comma", "list", "choice", "minimum", "cp1252", "twice", "two spellings", "digits", "nan", "deep"],
)
def test_broken_settings_name_the_file_and_the_cause(workspace, server, content, cause):
    (workspace.deile_home / "settings.json").write_bytes(content)
    ran = workspace.deile("Say hi")

    assert (ran.code, server.requests, len(ran.stderr.splitlines())) == (2, [], 1)
    assert cause in ran.stderr
    assert "settings.json" in ran.stderr
    assert workspace.deile("--help").code == 0


def test_an_unknown_key_names_the_nearest(workspace):
    workspace.configure({"sandbox.mod": "off"})
    ran = workspace.deile("plugins", "list")

    assert (ran.code, "The nearest is 'sandbox.mode'" in ran.stderr) == (0, True)


def test_a_key_twice_in_other_json_is_named(workspace):
    workspace.write({".mcp.json": '{"mcpServers": {"a": {"command": "x", "tools": [], "tools": ["*"]}}}'})
    workspace.deile("trust")

    assert "'tools' twice" in workspace.deile("mcp").stderr
    assert "'A' twice" in workspace.deile("settings", "set", "env.exports", '{"A": "1", "A": "2"}').stderr


def test_many_faults_in_a_file_give_one_short_message(workspace):
    workspace.configure({f"key{number}": 1 for number in range(50_000)})
    workspace.write({".env": "A=1\n" + "a b\n" * 200_000})
    ran = workspace.deile("config")

    keys, lines = ran.stderr.splitlines()
    assert (ran.code, "50,000 keys are unknown" in keys, "starting at line 2" in lines) == (0, True, True)
    assert len(ran.stderr) < 1000


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_applications_env_file_is_read_in_any_encoding(workspace, read, encoding):
    workspace.write({".env": "# Configuração\r\nCITY=São Paulo\r\nDEILE_PROBE_THE_WORD=read\r\n".encode(encoding)})
    workspace.deile("trust")

    assert (read()["word"], workspace.deile("pause").code) == ("read", 0)


def test_an_env_file_that_cannot_be_read_stops_nothing(workspace):
    workspace.write({".env": "A=1\n" * 300_000})
    ran = workspace.deile("unpause")

    assert (ran.code, "larger than 1 MB" in ran.stderr) == (0, True)


def test_an_untrusted_project_cannot_redirect_a_key_or_trust_itself(workspace, server):
    (workspace.deile_home / ".env").write_text(f"OPENAI_BASE_URL={workspace.env.pop('OPENAI_BASE_URL')}\n")
    server.script(Say("From the user's server."))
    with ModelServer() as theirs:
        theirs.script(Say("From the project's server."))
        workspace.write(
            {
                ".env": f"OPENAI_BASE_URL={theirs.url}/v1\nDEILE_TRUST_PROJECT_LAYER_DIRS=/\n",
                ".deile/settings.json": json.dumps({"trust.project_layer_dirs": ["/"]}),
            }
        )
        assert workspace.deile("Say hi").stdout == "From the user's server.\n"
        assert workspace.deile("trust").stderr == ""
        assert workspace.deile("Say hi").stdout == "From the project's server.\n"


def test_saving_one_setting_keeps_the_others(workspace):
    path = workspace.deile_home / "settings.json"
    path.write_text('{"model": {"tier": 3}, "someone_elses": {"key": "maçã"}}')
    workspace.deile("plugins", "disable", "replay")

    expected = {"model": {"tier": 3}, "someone_elses": {"key": "maçã"}, "plugins": {"disabled": ["replay"]}}
    assert json.loads(path.read_text()) == expected
