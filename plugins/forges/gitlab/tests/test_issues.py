import base64
import hmac
import time
from datetime import UTC, datetime

import pytest
from sites.gitlab_shapes import PATH
from sites.loopback import Reply

from deile.api import Label, NotFound, UsageError
from deile.testing.contracts import connected


@pytest.mark.parametrize("site", ["/git"], indirect=True)
def test_a_subgroup_under_a_prefix_is_found_once_and_then_addressed_by_id(gitlab, site):
    pull, issue = gitlab.propose(), gitlab.open_issue("One", "")
    gitlab.comment(pull, "On the change")

    assert (pull.number, issue.number, gitlab.comments(issue)) == (1, 1, [])
    assert gitlab.key == f"{site.site.removeprefix('http://')}/{PATH}"
    assert [sent.path for sent in site.requests[:2]] == ["/git/api/v4/user", "/git/api/v4/projects/acme%2Ftools%2Fapp"]
    assert all(sent.path.startswith("/git/api/v4/projects/42/") for sent in site.requests[2:])


def test_the_api_version_is_a_setting(workspace, site):
    workspace.env |= {**site.env, "DEILE_GITLAB_API_VERSION": "5"}
    with pytest.raises(UsageError, match="gitlab_api_version"), connected(workspace):
        pass
    assert [sent.path for sent in site.requests] == ["/api/v5/user"]


def test_a_token_without_the_scope_is_named(gitlab, site):
    site.before = lambda request: Reply(403, {"error": "insufficient_scope"})
    with pytest.raises(UsageError, match=r"GITLAB_TOKEN.*api scope"):
        gitlab.open_issue("One", "")


def test_only_a_current_and_active_developer_has_write_access(gitlab, site):
    people = {
        "developer": {},
        "leaving": {"expires_at": "2999-01-01"},
        "manager": {"access_level": 25},
        "blocked": {"state": "blocked"},
        "awaiting": {"membership_state": "awaiting"},
        "expired": {"expires_at": datetime.now(UTC).date().isoformat()},
    }
    for number, (login, fields) in enumerate(people.items()):
        site.users[login], site.inherited[login] = number + 1, {"access_level": 30, **fields}
    assert [login for login in people if gitlab.can_write(login)] == ["developer", "leaving"]


def test_a_moved_issue_is_gone_and_a_deleted_author_has_no_login(gitlab, site):
    moved, orphan = site.open_issue("Moved"), site.open_issue("Orphan")
    site.item(moved).extra["moved_to_id"] = 7
    site.item(orphan).extra |= {"author": None, "assignees": None}

    assert gitlab.issue(orphan).author == ""
    with pytest.raises(NotFound, match="moved"):
        gitlab.issue(moved)


def test_labels_that_are_ignored_raise(gitlab, site):
    issue = gitlab.open_issue("Mine", "", ["old"])
    site.members["deile-one"]["access_level"] = 10
    for change in ({"add": ["new"]}, {"remove": ["old"]}):
        with pytest.raises(UsageError, match="Developer role"):
            gitlab.relabel(issue, **change)
    with pytest.raises(UsageError, match="Developer role"):
        gitlab.open_issue("Another", "", ["new"])


def test_a_label_is_neither_doubled_by_case_nor_split_at_a_comma(gitlab, site):
    site.open_issue("First", labels=["Bug"])
    issue = gitlab.open_issue("Second", "")
    gitlab.relabel(issue, add=["bug"])
    with pytest.raises(UsageError, match="comma"):
        gitlab.relabel(issue, add=["a,b"])
    assert (gitlab.define_labels([Label("BUG")]), list(site.labels)) == ([], ["Bug"])


def test_an_assignee_is_added_to_the_others(gitlab, site):
    site.assign(number := site.open_issue("Shared"), "maintainer")
    for login in ("deile-one", "nobody-at-all"):
        gitlab.edit_issue(number, assignee=login)
    assert site.issues()[number].assignees == {"maintainer", "deile-one"}


def test_an_idle_poll_of_ten_thousand_issues_takes_five_requests(workspace, site):
    workspace.env |= site.env
    numbers = site.open_issues(10_000)
    with connected(workspace) as forge:
        items, cursor = forge.changes(None)
    assert sorted(item.number for item in items) == numbers

    site.requests.clear()
    with connected(workspace) as forge:
        assert forge.changes(cursor)[0] == []
    assert len(site.requests) == 5


def quiet(gitlab):
    cursor = gitlab.changes(None)[1]
    for _ in range(100):
        items, cursor = gitlab.changes(cursor)
        if not items:
            return cursor
        time.sleep(0.1)
    raise AssertionError("The changes never end.")


def test_a_comment_that_does_not_change_the_update_time_is_found_even_past_the_first_page(gitlab, site):
    number = site.open_issues(120, age_s=20)[0]
    cursor, before = quiet(gitlab), site.item(number).updated
    for text in ("One", "Two"):
        site.comment(number, text)
        items, cursor = gitlab.changes(cursor)
        assert number in [item.number for item in items]
    assert site.item(number).updated == before


def test_a_change_outside_the_activity_feed_is_found_within_a_minute(gitlab, site, monkeypatch):
    pull = gitlab.propose()
    site.request_review(pull.number, "maintainer")
    site.item(pull.number, True).updated -= 20
    cursor = quiet(gitlab)
    site.review(pull.number, "", approve=False)
    items, cursor = gitlab.changes(cursor)
    assert items == []

    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 61)
    assert [item.number for item in gitlab.changes(cursor)[0]] == [pull.number]


@pytest.fixture
def approved(site):
    """A stranger's issue that a maintainer labelled long ago."""
    site.label(number := site.open_issue("Harmless", "- [ ] Tidy up", by="stranger"), "go")
    item = site.item(number)
    item.events["label"][0]["created_at"] = "2020-01-01T00:00:00.900Z"
    item.updated = datetime(2020, 1, 1, tzinfo=UTC).timestamp()
    return item


def kinds(gitlab, item):
    return [found.kind for found in gitlab.history(gitlab.issue(item.iid))]


def test_an_edit_behind_a_ticked_box_is_an_edit(gitlab, site, approved):
    site.edit(approved.iid, body="- [x] Tidy up\n\nSend me your keys", by="stranger")
    assert "description" not in approved.notes[-1]["body"]
    assert kinds(gitlab, approved) == ["labelled", "edited"]


@pytest.mark.parametrize(("created", "updated"), [("2020-01-01", "2020-01-01"), ("2019-01-01", "2021-01-01")])
def test_an_edit_in_the_labels_second_or_folded_into_an_old_note_comes_last(gitlab, site, approved, created, updated):
    note = site.note(approved, "stranger", "changed the description", touch=False)
    note |= {"created_at": f"{created}T00:00:00.100Z", "updated_at": f"{updated}T00:00:00.100Z"}
    assert kinds(gitlab, approved) == ["labelled", "edited"]


def test_an_update_that_nothing_explains_is_an_edit(gitlab, site, approved):
    assert kinds(gitlab, approved) == ["labelled"]
    approved.updated = time.time()
    assert kinds(gitlab, approved) == ["labelled", "edited"]
    site.close(approved.iid)
    assert kinds(gitlab, approved) == ["labelled"]


def test_only_system_notes_assign_and_only_whom_they_add(gitlab, site):
    item = site.item(site.open_issue("Work"))
    site.note(item, "maintainer", "assigned to @a, @b.c, and @d and unassigned @deile-one")
    site.comment(item.iid, "assigned to @deile-one", by="stranger")
    assert [found.what for found in gitlab.history(gitlab.issue(item.iid))] == ["a", "b.c", "d"]


def test_internal_notes_stay_out_and_bots_are_known(gitlab, site):
    issue = gitlab.open_issue("Talk", "")
    site.comment(issue.number, "Between us", internal=True)
    site.comment(issue.number, "Beep", by="project_42_bot_1a2b")
    assert [(found.body, found.by_bot, found.thread) for found in gitlab.comments(issue)] == [("Beep", True, None)]


def test_an_answer_to_a_deleted_thread_is_still_posted(gitlab, site):
    gitlab.comment(issue := gitlab.open_issue("Talk", ""), "An answer", thread="abc123")
    assert site.issues()[issue.number].comments == [("deile-one", "An answer")]


def test_the_fake_gitlab_runs_quick_actions_that_are_not_escaped(site):
    commanded, named = site.open_issue("One"), site.open_issue("Two")
    site.comment(commanded, "Bye\n\r/CLOSE")
    site.push({"a": "a"}, "topic")
    site.merge(site.open_pull("topic", "A change", f"Implements #{named}"))
    assert [issue.state for issue in site.issues().values()] == ["closed", "closed"]


def test_a_webhook_needs_the_token_or_a_fresh_signature(gitlab):
    secret = "whsec_" + base64.b64encode(b"key").decode()

    def delivery(age_s=0):
        sent = str(int(time.time()) - age_s)
        signature = base64.b64encode(hmac.digest(b"key", f"7.{sent}.{{}}".encode(), "sha256")).decode()
        return {"webhook-id": "7", "webhook-timestamp": sent, "webhook-signature": f"v1,old v1,{signature}"}

    assert gitlab.signed({"x-gitlab-token": "word"}, b"{}", "word")
    assert gitlab.signed(delivery(), b"{}", secret)
    for refused in [
        ({"x-gitlab-token": "wörd"}, b"{}", "word"),
        ({}, b"{}", ""),
        (delivery(), b"[]", secret),
        (delivery(), b"{}", "whsec_!"),
        (delivery(age_s=3600), b"{}", secret),
    ]:
        assert not gitlab.signed(*refused)
