"""`deile permissions` and `deile logs`, with what people type."""

from deile.testing import call


def test_a_rule_is_removed_as_it_was_typed_and_one_that_cannot_match_is_refused(workspace):
    for rule in ("write_file(a\\)", "web_fetch(https://example.invalid/*)"):
        assert workspace.deile("permissions", "add", "deny", rule).code == 2
    workspace.deile("permissions", "add", "deny", "Bash_Execute (curl https://*)")

    assert workspace.deile("permissions", "remove", "Bash_Execute (curl https://*)").code == 0


def test_a_check_takes_a_path_for_an_edit_and_a_command_without_quotes(workspace):
    assert workspace.deile("permissions", "check", "edit_file", ".env").stdout.startswith("ask: .env")
    assert workspace.deile("permissions", "check", "bash_execute", "ls", "-la").code == 0


def test_the_log_shows_a_long_path_whole_and_takes_the_start_of_a_session_id(workspace):
    workspace.use_tools(call("read_file", file_path="folder/" * 50 + "END"))
    [entry] = workspace.deile("logs", "--json").result["entries"]
    workspace.use_tools(call("read_file", file_path="other"))
    shown = "".join(workspace.deile("logs", "--session", entry["session"][:6]).stdout.split())

    assert ("folder/END" in shown, "other" in shown) == (True, False)
