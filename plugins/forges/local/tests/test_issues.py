import pytest


@pytest.fixture(autouse=True)
def repository(workspace):
    workspace.commit({"src/a.txt": "a"})


def test_an_issue_keeps_its_text_labels_and_comments(workspace):
    title = "'); DROP TABLE ledger; -- [bold]maçã"
    number = workspace.open_issue(title, "line one\r\nline two", "bug, ui")
    workspace.deile("issue", "comment", str(number), "-", stdin="\ufeffFrom a pipe\n")
    issue = workspace.issue(number)

    assert (issue["title"], issue["body"], issue["labels"]) == (title, "line one\nline two", ["bug", "ui"])
    assert [comment["body"] for comment in issue["comments"]] == ["From a pipe"]
    assert title in workspace.deile("issue", "list", cwd=workspace.project / "src").stdout


def test_escape_codes_and_secrets_are_neither_stored_as_keys_nor_sent_to_the_terminal(workspace):
    token = "glpat-" + "x1" * 10
    number = workspace.open_issue("Title", f"\x1b[2Jwiped {token}")
    shown = workspace.deile("issue", "show", str(number)).stdout

    assert "wiped" in shown
    assert "\x1b" not in shown
    assert not any(token.encode() in path.read_bytes() for path in workspace.deile_home.glob("deile.db*"))


def test_each_repository_has_its_own_issues(workspace):
    workspace.open_issue("In the first")
    workspace.project = workspace.project.with_name("other")
    workspace.project.mkdir()
    workspace.commit({"b.txt": "b"})

    assert workspace.open_issue("In the second") == 1
    assert "In the first" not in workspace.deile("issue", "list").stdout


def test_a_closed_issue_is_listed_only_on_request(workspace):
    workspace.deile("issue", "close", str(workspace.open_issue("Old")))

    assert "Old" not in workspace.deile("issue", "list").stdout
    assert "Old" in workspace.deile("issue", "list", "--all").stdout


@pytest.mark.parametrize(
    "arguments", [("show", "7"), ("show", "seven"), ("new", "--title", " "), ("comment", "7", "x")]
)
def test_bad_input_is_a_usage_error(workspace, arguments):
    ran = workspace.deile("issue", *arguments)

    assert (ran.code, ran.stdout) == (2, "")
    assert "Traceback" not in ran.stderr
