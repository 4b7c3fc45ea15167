import pytest
from sites.gitlab_shapes import FORK_PROJECT
from sites.loopback import Reply

from deile.api import MergeWaits, RetryLater, UsageError
from deile.testing.contracts import connected


@pytest.fixture
def pull(gitlab, site):
    site.push({"change.txt": "text\n"}, "topic")
    return gitlab.pull_request(site.open_pull("topic", "A change"))


def states(gitlab, on):
    return {check.name: check.state for check in gitlab.ci(on)}


def waits(gitlab, pull):
    with pytest.raises(MergeWaits) as raised:
        gitlab.merge(pull, onto=gitlab.tip("main"), message="Merge")
    return raised.value


def merges(site):
    return [sent for sent in site.requests if sent.path.endswith("/merge")]


@pytest.mark.parametrize("merged_results", [False, True])
def test_an_older_heads_pipeline_is_never_green_for_a_new_one(gitlab, site, pull, merged_results):
    run = site.pipeline(pull.head, merged_into=pull.number if merged_results else None)
    site.job(run, "tests", "success", "")
    assert states(gitlab, pull) == {"tests": "passed"}

    head = site.push({"more.txt": "text\n"}, "topic")
    newer = gitlab.pull_request("topic")
    assert (newer.head, states(gitlab, newer)) == (head, {"pipeline": "pending"})


def test_a_merged_results_pipeline_and_an_outside_status_both_count(gitlab, site, pull):
    site.job(site.pipeline(pull.head, source="external"), "scan", "failed", description="Two findings")
    site.job(site.pipeline(pull.head, merged_into=pull.number), "tests", "failed", "x" * 100_000 + "the end")
    logs = {check.name: gitlab.ci_log(check) for check in gitlab.ci(pull)}
    assert logs == {"scan": "Two findings", "tests": ("x" * 100_000 + "the end")[-20_000:]}


def test_a_new_pipeline_replaces_the_one_before(gitlab, site, pull):
    site.job(site.pipeline(pull.head), "flaky", "failed", "")
    site.job(site.pipeline(pull.head, source="web"), "tests", "success", "")
    assert states(gitlab, pull) == states(gitlab, pull.head) == {"tests": "passed"}


def test_optional_jobs_hold_nothing_up_and_a_blocking_one_does(gitlab, site, pull):
    run = site.pipeline(pull.head)
    site.job(run, "lint", "failed", allow_failure=True)
    site.job(run, "deploy", "manual", allow_failure=True)
    site.job(run, "cleanup", "skipped")
    assert states(gitlab, pull) == {"lint": "passed"}

    site.job(run, "gate", "manual")
    assert states(gitlab, pull) == {"lint": "passed", "gate": "pending"}


def test_a_pipeline_is_green_only_when_it_says_so(gitlab, site, pull):
    run = site.pipeline(pull.head)
    site.job(run, "build", "success")
    for status, state in {"failed": "failed", "canceled": "failed", "skipped": "pending", "novel": "pending"}.items():
        run["status"] = status
        assert states(gitlab, pull) == {"build": "passed", "pipeline": state}


def test_a_status_that_names_no_pipeline_goes_by_its_ref(gitlab, site, pull):
    site.job(site.pipeline(pull.head), "tests", "failed", pipeline_id=None, ref="topic")
    assert states(gitlab, pull) == {"tests": "failed"}


def test_a_fork_that_hides_its_jobs_gives_its_pipelines_status(gitlab, site, pull):
    site.pipeline(pull.head, project_id=FORK_PROJECT, status="failed")
    assert states(gitlab, pull) == {"pipeline": "failed"}


def test_a_required_pipeline_is_pending_before_it_starts(workspace, site, pull):
    site.project["only_allow_merge_if_pipeline_succeeds"] = True
    with connected(workspace) as gitlab:
        assert states(gitlab, pull) == {"pipeline": "pending"}


def test_a_request_for_changes_survives_a_new_review_request_and_is_ended_by_its_reviewer(gitlab, site, pull):
    site.review(pull.number, "", approve=False)
    site.request_review(pull.number, "maintainer")
    assert [(found.author, found.requests_changes) for found in gitlab.comments(pull)] == [("maintainer", True)]

    item = site.item(pull.number, True)
    site.note(item, "maintainer", "requested review from @other and removed review request for @maintainer")
    item.reviewers = {"other": "requested_changes"}
    assert [(found.author, found.requests_changes) for found in gitlab.comments(pull)] == [("other", True)]


def test_a_reviews_summary_and_its_request_for_changes_are_one_comment(gitlab, site, pull):
    site.comment(pull.number, "A question first", pull=True)
    site.remark(pull.number, "change.txt", 1, "This line")
    site.review(pull.number, "Not like this", approve=False)

    assert [(found.body, found.requests_changes) for found in gitlab.comments(pull)] == [
        ("A question first", False),
        ("This line", False),
        ("Not like this", True),
    ]


def test_each_merge_status_says_whom_it_waits_for(gitlab, site, pull):
    expected = {"ci_still_running": "forge", "conflict": "updated", "need_rebase": "updated", "draft_status": "person"}
    for status, until in {**expected, "novel": "person", None: "person"}.items():
        site.item(pull.number, True).extra["detailed_merge_status"] = status
        assert waits(gitlab, pull).until == until
    assert not merges(site)


def test_a_401_on_merging_is_about_the_branch_unless_the_token_is_gone(gitlab, site, pull):
    site.merge_level = 40
    refusal = waits(gitlab, pull)
    assert (refusal.until, "may not merge into main" in str(refusal)) == ("person", True)

    site.after = lambda request: site.passwords.clear() if request.method == "PUT" else None
    with pytest.raises(UsageError, match="rejected GITLAB_TOKEN"):
        gitlab.land(pull)


def test_a_push_just_before_the_merge_is_stopped_by_the_guard(gitlab, site, pull):
    def push(request):
        if request.method == "PUT":
            site.push({"unreviewed.txt": "text\n"}, "topic")

    site.before = push
    assert waits(gitlab, pull).until == "forge"
    assert ([sent.status for sent in merges(site)], site.pulls()[pull.number].state) == ([409], "open")


def test_a_merge_whose_reply_is_lost_is_read_and_not_repeated(gitlab, site, pull):
    site.after = lambda request: "drop" if request.method == "PUT" else None
    assert gitlab.land(pull)
    assert (len(merges(site)), site.pulls()[pull.number].state) == (1, "merged")


@pytest.mark.parametrize(("status", "error"), [(200, MergeWaits), (422, MergeWaits), (502, RetryLater)])
def test_a_merge_that_did_not_happen_is_no_success(gitlab, site, pull, status, error):
    site.before = lambda request: Reply(status, {}) if request.method == "PUT" else None
    with pytest.raises(error):
        gitlab.merge(pull, onto=gitlab.tip("main"), message="Merge")
    assert len(merges(site)) == 1


@pytest.mark.parametrize(("method", "squash"), [("merge", "always"), ("ff", "always"), ("ff", "never")])
def test_any_method_names_the_commit_and_its_message_closes_nothing(workspace, site, pull, method, squash):
    site.project |= {"merge_method": method, "squash_option": squash}
    bystander = site.open_issue("A bystander")
    with connected(workspace) as gitlab:
        gitlab.merge(pull, onto=gitlab.tip("main"), message=f"Fixes #{bystander}")
        assert gitlab.pull_request(pull.number).merge_commit == site.refs()["refs/heads/main"]
    assert site.issues()[bystander].state == "open"


def test_a_merge_train_is_not_bypassed(workspace, site, pull):
    site.project |= {"merge_trains_enabled": True, "merge_pipelines_enabled": True}
    with connected(workspace) as gitlab:
        assert "train" in str(waits(gitlab, pull))
    assert not merges(site)


def test_a_merge_request_without_a_diff_yet_has_its_branchs_head(gitlab, site, pull):
    site.item(pull.number, True).extra["sha"] = None
    assert gitlab.pull_request(pull.number).head == pull.head


def test_a_skipped_pipeline_does_not_replace_a_failed_one(gitlab, site, pull):
    site.job(site.pipeline(pull.head), "tests", "failed")
    site.pipeline(pull.head, status="skipped")
    assert states(gitlab, pull) == {"tests": "failed"}


def test_an_approval_just_after_a_push_names_no_commit(gitlab, site, pull):
    item = site.item(pull.number, True)
    head = site.push({"more.txt": "text\n"}, "topic")
    site.review(pull.number, "", approve=True)
    assert [found.approves for found in gitlab.comments(pull)] == [""]

    for version in item.versions:
        version["created"] -= 120
    assert [found.approves for found in gitlab.comments(pull)] == [head]


def test_an_edited_draft_stays_a_draft(gitlab, site, pull):
    site.item(pull.number, True).title = "[Draft] Not yet"
    gitlab.edit_pull_request(pull, "A new title", "")
    assert site.pulls()[pull.number].title == "Draft: A new title"


def test_a_cancelled_pipeline_gives_way_to_one_that_ran_its_jobs(gitlab, site, pull):
    cancelled = site.pipeline(pull.head)
    site.job(cancelled, "tests", "canceled")
    assert states(gitlab, pull) == {"tests": "failed"}

    site.job(site.pipeline(pull.head, merged_into=pull.number), "tests", "success")
    assert [(check.name, check.state) for check in gitlab.ci(pull)] == [("tests", "passed")]
    site.job(cancelled, "docs", "canceled")
    assert states(gitlab, pull) == {"tests": "passed", "docs": "failed"}


def history(site):
    return site.git(site.repository, "log", "--format=%s", "main").splitlines()


def test_a_merge_commit_is_worded_as_gitlab_would(gitlab, site, pull):
    assert gitlab.land(pull)
    expected = "Merge branch 'topic' into 'main'\n\nChange a file\n\nSee merge request acme/tools/app!1"
    assert site.git(site.repository, "log", "-1", "--format=%B", "main") == expected


def test_the_projects_own_templates_are_not_overridden(gitlab, site, pull):
    site.project |= {"merge_commit_template": "%{title}", "squash_commit_template": "%{title}"}
    assert gitlab.land(pull)
    assert merges(site)[0].json == {"sha": pull.head, "squash": False}


@pytest.mark.parametrize("method", ["ff", pytest.param("rebase_merge", marks=pytest.mark.soak)])
def test_a_branchs_merge_commit_never_enters_a_linear_history(gitlab, site, pull, method):
    site.project |= {"merge_method": method, "squash_option": "never"}
    site.push({"other.txt": "text\n"})
    gitlab.git("fetch", "--quiet", "URL", "+refs/heads/*:refs/remotes/forge/*")
    gitlab.git("checkout", "--quiet", "--detach", "forge/topic")
    gitlab.git("merge", "--quiet", "--message", "Update the branch", "forge/main")
    gitlab.git("push", "--quiet", "URL", "HEAD:refs/heads/topic")
    pull = gitlab.pull_request(pull.number)
    assert "Rebase topic onto main" in str(waits(gitlab, pull))
    assert gitlab.branch_rules("main").linear_history

    site.project["squash_option"] = "default_off"
    assert gitlab.land(pull)
    assert ("Update the branch" in history(site), "Change a file" in history(site)) == (False, True)
