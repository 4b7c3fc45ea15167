import pytest

from deile.testing import Say, call


def test_the_json_output_of_a_run_plays_it_again(workspace, server):
    server.script(Say("Writing.", [call("write_file", file_path="a.txt", content="one")]), Say("Written."))
    (workspace.home / "run.jsonl").write_text(workspace.deile("--json", "Write it").stdout)
    (workspace.project / "a.txt").unlink()
    ran = workspace.deile("--json", "--model", "replay:~/run.jsonl", "Write it")

    assert (ran.result["text"], ran.result["cost_usd"], len(server.requests)) == ("Written.", 0, 2)
    assert (workspace.project / "a.txt").read_text() == "one"


def test_a_script_saved_on_windows_plays_the_reply_that_fits(workspace):
    workspace.write({"s.jsonl": '\ufeff{"when": "tea", "text": "Tea."}\r\n\r\n{"when": "coffee", "text": "Café."}\r\n'})

    assert workspace.deile("--model", "replay:s.jsonl", "Some coffee").stdout == "Café.\n"


@pytest.mark.parametrize(
    ("script", "code", "cause"),
    [
        (None, 2, "Cannot read"),
        ('{"text": "a"}\n{oops', 2, "line 2"),
        ('{"txet": "a"}', 2, '"text"'),
        ('{"text": "a", "call": []}', 2, "unknown key 'call'"),
        ('{"calls": [{"name": "list_files", "args": {}}]}', 2, "unknown key 'args'"),
        ("", 1, "no reply"),
    ],
)
def test_a_bad_script_says_what_is_wrong(workspace, script, code, cause):
    if script is not None:
        workspace.write({"s.jsonl": script})
    ran = workspace.deile("--model", "replay:s.jsonl", "Say something")

    assert (ran.code, cause in ran.stderr) == (code, True)
