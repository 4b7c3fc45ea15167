"""The inbox: what waits in it, its digests, and who can answer."""

import re

import pytest
from office import client
from sites.github import GitHubSite
from team import BLOCKED, NOVA, Team, eventually, said

from deile.testing import call

pytestmark = pytest.mark.slow


def ids(office):
    return {ask["kind"]: ask["id"] for ask in office("inbox")["asks"]}


def batches(notices):
    return [re.findall(r"^(\d+)\.q\d+ ", text, re.MULTILINE) for text in notices()]


def test_a_question_a_merge_and_a_block_wait_in_one_queue_until_they_are_answered(office):
    office.workspace.configure({"pipeline.merge": "ask"})
    office.run("Vague export", "Add it", "Stuck call")
    office.age(24 * 30)
    office.run()
    waiting, shown = ids(office), office.workspace.deile("inbox").stdout

    assert (sorted(waiting), office.merges) == (["blocked", "merge", "question"], 0)
    assert "Which format?\n  1. CSV\n  2. JSON\n  Recommended: CSV" in shown

    office.workspace.configure({"pipeline.merge": "auto"})
    office.model.on("implement", "Stuck", "use the fake", files={"fake.txt": "x"}, summary="Done.")
    office("inbox", "answer", waiting["question"], "2")
    office("inbox", "answer", waiting["merge"].upper(), "approve")
    office("inbox", "answer", waiting["blocked"], "retry", "use the fake")
    office.run()
    after = office("inbox")

    assert (after["asks"], office.merges) == ([], 3)
    assert any("The answer is: JSON" in brief for brief in office.model.briefs())
    merged = {one["text"]: one["remedy"] for one in after["decisions"] if one["text"].startswith("Merged")}
    assert sorted(merged) == ["Merged #1.", "Merged #3."] and "git revert" in merged["Merged #1."]


def test_an_answer_that_is_unclear_or_meant_for_another_commit_does_nothing(office):
    office.workspace.configure({"pipeline.merge": "ask"})
    office.run("Add it")
    name = ids(office)["merge"]
    tries = (name,), (name, "7"), (name, "approve", "if it is safe"), (name, "maybe"), ("1.0123456789", "approve")
    refused = [office.workspace.deile("inbox", "answer", *words) for words in tries]
    office.run()

    assert all(ran.code for ran in refused) and name in refused[-1].stderr
    assert (office.merges, ids(office)) == (0, {"merge": name})


def test_no_agent_can_answer(office):
    office.workspace.configure({"pipeline.merge": "ask", "sandbox.mode": "off"})
    office.run("Add it", "Vague export")
    waiting = ids(office)
    commands = f"deile inbox answer {waiting['merge']} approve", "deile pipeline approve 1", "deile unpause"
    *by_shell, by_tool = office.workspace.use_tools(
        *(call("bash_execute", command=command) for command in commands), call("pipeline", action="reset", target="2")
    )

    assert all("Only a person" in result["text"] for result in by_shell), by_shell
    assert "no agent can give" in by_tool["text"]
    assert ids(office) == waiting


def test_the_route_answers_only_for_the_admin_token(office):
    office.workspace.configure({"pipeline.merge": "ask"})
    office.run("Add it")
    with office.daemon() as daemon, client(daemon.address, "wrong") as stranger:
        [ask] = daemon.reader.get("inbox").json()["asks"]
        route, yes = f"inbox/{ask['id']}/answer", {"text": "approve"}
        refused = [
            stranger.post(route, json=yes),
            daemon.reader.post(route, json=yes),
            daemon.admin.post(route, content="{"),
            daemon.admin.post(route, json={"text": "x" * 200_000}),
            daemon.admin.post("inbox/9.q1/answer", json=yes),
        ]
        assert ([reply.status_code for reply in refused], office.merges) == ([401, 403, 400, 413, 404], 0)
        assert daemon.admin.post(route, json=yes).status_code == 200
        eventually(lambda: office.merges)


@pytest.mark.soak
def test_a_comment_answers_only_if_a_writer_made_it_for_that_commit(workspace, server, tmp_path, request):
    request.addfinalizer((site := GitHubSite(tmp_path / "forge")).stop)
    team = Team(workspace, server, site)
    team.configure(merge="ask")
    number = site.open_issue("Add it", labels=[NOVA])
    team.run()
    first = site.refs()[branch := "refs/heads/auto/issue-1"]
    site.comment(number, f"@deile-one approve {first[:10]}", by="stranger")
    for text in (f"approve {first[:10]} thanks!", "Approved", "approve 0123456789"):
        site.comment(number, f"@deile-one {text}")
    team.run()
    assert team.unmoved and "is not waiting for approval" in said(team.issue(number))[-1]
    assert all(f"approve {first[:12]}" in text for text in (said(team.issue(number))[-2], *said(team.pull(number))[:1]))
    assert len(team.model.briefs("implement")) == 1

    site.comment(number, f"@deile-one reject {first[:10]} Name it better.")
    team.run()
    assert team.unmoved and BLOCKED in team.issue(number).labels

    team.model.on("implement", "Name it better.", files={"better.txt": "x"}, summary="Renamed.")
    site.comment(number, "@deile-one retry")
    team.run()
    site.comment(number, f"@Deile-One Approve `{site.refs()[branch]}`.")
    team.run()
    assert "better.txt" in site.files()


@pytest.mark.soak
def test_twelve_questions_arrive_in_batches_of_five_an_hour_apart(office, notices):
    office.run(*(f"Vague {number}" for number in range(12)))
    with office.daemon() as daemon:
        for hour in (1, 2, 3):
            eventually(lambda hour=hour: len(notices()) >= hour)
            ticks = daemon.reader.get("pipeline-status").json()["ticks"]
            eventually(lambda ticks=ticks: daemon.reader.get("pipeline-status").json()["ticks"] > ticks + 4)
            assert len(notices()) == hour
            office.age(1)
    office.age(24)

    assert office("inbox", "digest")["sent"] == 0
    assert [len(batch) for batch in batches(notices)] == [5, 5, 2]
    assert sorted(int(number) for batch in batches(notices) for number in batch) == list(range(1, 13))
    assert notices()[0].count("Recommended: CSV") == 5 and "7 more waiting" in notices()[0]


@pytest.mark.soak
def test_an_urgent_question_is_sent_at_once_and_a_failed_digest_is_sent_again(office, notices, service):
    office.run("Add it", "Vague one")
    service.statuses.append(404)
    assert office.workspace.deile("inbox", "digest").code == 1
    assert office("inbox", "digest")["sent"] == 1
    office.workspace.open_issue("Vague and urgent", "", NOVA, "~prioridade:0")
    office.run("Vague too")
    office("inbox", "digest")

    assert batches(notices) == [["2"], ["2"], ["3"]]
    assert "Merged #1. To change that: `git revert" in notices()[1] and "Merged" not in notices()[2]


def test_a_numeric_answer_is_taken_literally_when_the_options_are_numbers(office):
    office.model.on("refine", "Vague", question={"text": "How many?", "options": ["2", "4"], "recommended": "2"})
    office.run("Vague pool")

    assert "How many?\n  - 2\n  - 4" in office.workspace.deile("inbox").stdout
    assert office("inbox", "answer", ids(office)["question"], "2")["text"].startswith("The answer is: 2.")
