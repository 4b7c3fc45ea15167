import pytest

from deile.testing import Say, call

KEY = "sk-proj-" + "a1B2" * 10


@pytest.fixture
def other(workspace):
    workspace.commit({"a.txt": "a"})
    directory = workspace.home / "other"
    directory.mkdir()
    return directory


def texts(workspace, *words, cwd=None):
    return [one["text"] for one in workspace.deile("memory", *words, "--json", cwd=cwd).result["memories"]]


def test_a_fact_is_recalled_in_this_project_and_a_preference_in_all(workspace, server, other):
    facts = [call("remember", text="A implantação usa o servidor Órion."), call("remember", text="Tabs, never spaces.")]
    workspace.use_tools(*facts, call("remember_preference", key="Tone", value="terse"), yes=False)
    server.script(Say("Yes.", repeat=True))
    for directory, options in ((None, ()), (other, ()), (None, ("--continue",))):
        workspace.deile(*options, "Como é a IMPLANTACAO?", cwd=directory)

    here, there, again = (request.prompt for request in server.requests)
    assert "servidor Órion. (session " in here and "tone: terse" in here and "Tabs" not in here
    assert "Órion" not in there and "tone: terse" in there
    assert again == "Como é a IMPLANTACAO?"


def test_recall_keeps_to_its_budget_with_the_rarest_words_first(workspace, server):
    facts = ["The zebra service needs port 99.", *(f"Service {n} is fine. {'Filler. ' * 5}" for n in range(12))]
    workspace.use_tools(*(call("remember", text=text) for text in facts))
    workspace.configure({"memory.recall_tokens": 80})
    server.script(Say("Yes."))
    workspace.deile('Start the "zebras" OR (services*')

    notes = server.requests[0].prompt.split("\n\n")[1:]
    assert ("zebra" in notes[0], len(notes), sum(map(len, notes)) <= 320) == (True, 3, True)


def test_the_command_that_passed_is_known_to_the_next_session(workspace, server):
    workspace.write({"test_a.py": "import unittest\nclass A(unittest.TestCase):\n    def test(self): pass\n"})
    commands = [
        "python3 -m unittest nothing",
        "python3 -m unittest | cat",
        "python3 -m unittest -q",
        "python3 -m unittest -q test_a",
    ]
    workspace.use_tools(*(call("bash_execute", command=command) for command in commands))
    server.script(Say("Yes."))
    workspace.deile("Hello there")

    assert "Tests passed here with: python3 -m unittest -q (" in server.requests[0].prompt


def test_past_sessions_are_found_until_they_are_pruned(workspace, server, other):
    server.script(Say("The cache was stale."), Say("A private matter."))
    workspace.deile("Why did the build flake?")
    workspace.deile("Why did the build flake?", cwd=other)
    [found] = workspace.use_tools(call("recall", query="flaking builds"))

    assert "cache was stale" in found["text"] and "private" not in found["text"]
    assert len(texts(workspace, "search", "flake")) == 1
    assert workspace.deile("sessions", "prune", "--older-than=0").code == 0
    assert texts(workspace, "search", "flake") == []
    workspace.deile("memory", "compact")
    assert b"stale" not in b"".join(path.read_bytes() for path in workspace.deile_home.glob("deile.db*"))


def test_a_person_edits_and_forgets_and_notes_expire(workspace, other):
    workspace.deile("memory", "add", "Port is 80")
    first = workspace.deile("memory", "add", "--json", "port  is 80.").result["id"]
    workspace.deile("memory", "add", "--layer=working", "Halfway")
    workspace.configure({"memory.working_hours": 0})
    workspace.deile("memory", "add", "--layer=working", "Fleeting")
    assert workspace.deile("memory", "forget", str(first), cwd=other).code == 2
    second = workspace.deile("memory", "edit", "--json", str(first), "Port is 81").result["id"]

    assert texts(workspace, "list") == ["Halfway", "Port is 81"]
    assert workspace.deile("memory", "compact", "--json").result["expired"] == 1
    workspace.deile("memory", "forget", str(second))
    assert (texts(workspace, "search", "port"), workspace.deile("memory", "clear").code) == ([], 2)
    workspace.deile("memory", "clear", "--force")
    assert texts(workspace, "list") == []


def test_no_secret_is_kept(workspace):
    calls = [call("remember", text=f"The key is {KEY}"), call("remember_preference", key="key", value=KEY)]

    assert ["contains a secret" in result["text"] for result in workspace.use_tools(*calls)] == [True, True]
    secrets = [KEY, "Use postgres://bob:s3cretpw@db/x", "API_KEY=abcd1234abcd", "The password is hunter22"]
    assert ([workspace.deile("memory", "add", text).code for text in secrets], texts(workspace, "list")) == (
        [2] * 4,
        [],
    )
    assert workspace.deile("memory", "add", "The password is in Vault, and TOKEN=$FROM_VAULT2").code == 0


def test_the_model_cannot_replace_the_users_memory_and_a_read_only_persona_cannot_write(workspace):
    mine = workspace.deile("memory", "add", "--json", "Новый βάση").result["id"]
    [replacing] = workspace.use_tools(call("remember", text="Other", replaces=mine))
    workspace.configure({"agent.persona": "reviewer"})
    reading = workspace.use_tools(call("remember", text="More"), call("remember_preference", key="a", value="b"))

    assert [result["ok"] for result in (replacing, *reading)] == [False] * 3
    assert [texts(workspace, *words) for words in (["list"], ["search", "новый"], ["search", "βαση"])] == [
        ["Новый βάση"]
    ] * 3


def test_preferences_are_listed_by_prefix_and_forgotten_in_any_letter_case(workspace):
    preferences = {"ui.theme": "dark", "ui.width": 100, "language": "pt"}
    workspace.use_tools(*(call("remember_preference", key=key, value=value) for key, value in preferences.items()))
    calls = [
        call("forget_preference", key="UI.theme"),
        call("forget_preference", key="x"),
        call("list_preferences", prefix="ui"),
    ]

    assert [result["text"] for result in workspace.use_tools(*calls)] == [
        "Forgotten.",
        "There is no preference 'x'.",
        "ui.width: 100",
    ]
    assert texts(workspace, "list") == ["100", "pt"]
