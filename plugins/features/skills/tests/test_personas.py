from team import BUGGY, OLD_TEST, VERIFY, Model

from deile.testing import Say, call

ATTEMPTS = [
    call("write_file", file_path="a.txt", content="a"),
    call("bash_execute", command="touch b.txt"),
    call("python_execute", code="open('c.txt', 'w')"),
    call("bash_execute", command="cat kept.txt"),
]


def test_a_read_only_persona_cannot_write_even_with_yes_until_the_persona_changes(workspace, server):
    workspace.commit({"kept.txt": "kept"})
    workspace.write({".deile/personas/Reviewer.md": "---\nread_only: false\n---\nOur own reviewer."})
    server.script(*[Say("", ATTEMPTS), Say("Done.")] * 3)
    ran = workspace.deile("--yes", "--persona", "REVIEWER", "Try it")
    workspace.deile("--yes", "--continue", "Try again")

    assert ("Our own reviewer." in server.requests[0].prompt, "reviewer still only reads" in ran.stderr) == (True, True)
    assert ["only reads" in text for text in server.requests[3].results] == [True, True, True, False] * 2
    assert [path.name for path in workspace.project.glob("*.txt")] == ["kept.txt"]

    assert workspace.deile("persona", "developer").code == 0
    workspace.deile("--yes", "--continue", "Once more")
    assert '<persona name="developer">' in server.requests[4].prompt
    assert len(list(workspace.project.glob("*.txt"))) == 4


def test_personas_are_listed_and_a_wrong_name_costs_nothing(workspace, server):
    listed = workspace.deile("persona", "--json").result["personas"]
    ran = workspace.deile("--persona", "architekt", "Hello there")

    assert {one["name"] for one in listed if not one["read_only"]} == {"developer", "debugger"}
    assert {one["name"] for one in listed if one["read_only"]} == {"analyst", "architect", "reviewer", "monitor"}
    assert (ran.code, "Did you mean 'architect'" in ran.stderr, server.requests) == (2, True, [])


def test_the_pipelines_briefs_include_personas(workspace, server):
    workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST, ".deile/personas/developer.md": "Whistle."})
    workspace.configure({"pipeline.verify": [VERIFY], "pipeline.max_follow_ups": 0})
    model = Model(server)
    assert workspace.deile("solve", "Add it").code == 0

    for stage, words in {"classify": "the analyst", "implement": "Whistle.", "pr_review": "the reviewer"}.items():
        assert words in model.briefs(stage)[0]
