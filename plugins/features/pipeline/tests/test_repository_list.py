"""One daemon for a list of repositories, none of which has a checkout."""

import hmac
import json
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from sites.gitlab import GitLabSite
from sites.loopback import Reply
from sites.organisation import GitHubOrganisation
from team import BUGGY, OLD_TEST, PRICES, VERIFY, Model, Team, eventually

pytestmark = pytest.mark.slow

NEW = "~workflow:new"
SETTINGS = ".deile/settings.json"
CLEAR = {"verdict": "clear", "type": "feature"}


class Company:
    """The user is in a directory that is no repository. Unless told otherwise, the implementer gives up."""

    def __init__(self, workspace, server, github):
        self.workspace, self.server, self.github, self.model = workspace, server, github, Model(server)
        self.urls = []
        self.outside = workspace.home / "outside"
        self.outside.mkdir()
        self.model.on("implement", blocked="Enough.")
        workspace.env |= github.env
        workspace.configure({"model.preferred": "openai:gpt-5.4", "model.catalog": PRICES})
        self.configure(verify=[VERIFY], ci_settle_s=0, poll_interval=0.3, status_port=0)

    configure = Team.configure

    def add(self, name, settings=None, owner="acme"):
        site = self.github.add(name, owner)
        files = {"calc.py": BUGGY, "test_old.py": OLD_TEST}
        site.push(files | ({SETTINGS: json.dumps(settings)} if settings else {}))
        self.list(site.web_url)
        return site

    def list(self, *urls):
        self.urls += urls
        self.configure(repos=self.urls)

    def deile(self, *arguments, code=0, cwd=None):
        ran = self.workspace.deile(*arguments, cwd=cwd or self.outside)
        assert ran.code == code, ran.stdout[-3000:] + ran.stderr
        return ran

    def json(self, *arguments, **options):
        return self.deile(*arguments, "--json", **options).result

    @contextmanager
    def daemon(self):
        """Yields a client for its routes, with its output in `log`."""
        with Team.daemon(self, "--json") as process:
            line = eventually(lambda: [line for line in process.log.read_text().split("\n") if '"watching"' in line])
            token = (self.workspace.deile_home / "pipeline" / "daemon" / "token").read_text()
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=json.loads(line[0])["address"], headers=headers, trust_env=False) as http:
                http.log = process.log
                yield http


@pytest.fixture
def company(workspace, server, tmp_path):
    github = GitHubOrganisation(tmp_path / "github")
    yield Company(workspace, server, github)
    github.stop()


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


def is_blocked(site, number):
    return "~workflow:blocked" in site.issues()[number].labels


def status_of(http, site):
    return http.get("/v1/pipeline-status", params={"repo": site.path}).raise_for_status().json()


@pytest.mark.soak
def test_a_ci_job_needs_no_checkout_and_only_trust_by_address(company):
    site = company.add("api", {"pipeline": {"gates": {"from-the-base": "test -f calc.py"}}})
    number = site.open_issue("Add it", "", [NEW])
    company.model.on("implement", files={"done.txt": "done\n"}, summary="Added it.")
    company.workspace.configure({"pipeline.repos": []})
    company.workspace.env["DEILE_PIPELINE_REPOS"] = site.web_url

    refusal = company.json("pipeline", "run", "--ci", code=2)["text"]
    assert (
        f"sets pipeline.gates, but is not trusted. Read its settings, then run `deile trust {site.web_url}`" in refusal
    )
    assert company.server.requests == []

    assert company.json("trust", f"{site.web_url}.git")["trusted"]
    ran = company.deile("pipeline", "run", "--ci", "--json")
    assert (ran.result["finished"], "done.txt" in site.files(), "from-the-base" in ran.stdout) == ([number], True, True)


def test_each_failing_repository_gets_one_message_and_stops_no_other(company):
    good, archived, broken = company.add("good"), company.add("archived"), company.add("broken")
    untrusted = company.add("untrusted", {"pipeline.merge": "ask"})
    archived.archived = True
    broken.push({SETTINGS: "{nonsense"})
    company.list(f"{company.github.address}/acme/unknown", "https://me:hunter2@forge.invalid/acme/api", "nonsense")
    number = good.open_issue("Add it", "", [NEW])

    ran = company.deile("pipeline", "run", "--once", "--json", code=2)

    errors = {key.rpartition("/")[2]: report["error"] for key, report in ran.result["repositories"].items()}
    assert (is_blocked(good, number), errors.pop("good")) == (True, None)
    causes = {
        "archived": "is archived",
        "broken": f"{SETTINGS} of {broken.key} is not valid JSON",
        "untrusted": f"deile trust {untrusted.web_url}",
        "unknown": "acme/unknown",
        "api": "forge.invalid is not a known forge",
        "nonsense": "is not a repository's address",
    }
    assert {name: cause for name, cause in causes.items() if cause not in errors[name]} == {}, errors
    assert "6 of 7 repositories could not be served" in ran.result["text"]
    assert "hunter2" not in ran.stdout + ran.stderr


def test_a_repository_cannot_redirect_tokens_name_others_or_raise_caps(company):
    other = company.github.add("other")
    overreach = {
        "forge.repo": other.path,
        "forge.github_api_prefix": "/elsewhere",
        "pipeline.repos": [other.web_url],
        "budget.daily_usd": {"openai": 1000},
        "model.catalog": {"openai:gpt-5.4": {"input": 0, "output": 0}},
    }
    greedy = company.add("greedy", overreach | {"pipeline.repo_daily_usd": 1000})
    frugal = company.add("frugal", {"pipeline.repo_monthly_usd": 0})
    for site in (other, greedy, frugal):
        site.open_issue("Add it", "", [NEW])
    company.configure(repo_daily_usd=0.001, repo_monthly_usd=5)
    company.deile("trust", f"{company.github.address}/acme")

    ran = company.deile("pipeline", "run", "--once", "--json", code=3)

    errors = {key: report["errors"]["1"] for key, report in ran.result["repositories"].items()}
    assert errors.keys() == {greedy.key, frugal.key}
    assert ("repo_daily_usd" in errors[greedy.key], "repo_monthly_usd" in errors[frugal.key]) == (True, True)
    assert f"Ignored {', '.join(overreach)} in {SETTINGS} of {greedy.key}" in ran.stdout + ran.stderr
    assert (company.server.requests, is_blocked(greedy, 1)) == ([], False)
    assert [request for request in company.github.requests if "other" in request.path] == []


def test_one_inbox_and_the_reports_tell_repositories_apart(company):
    first, second = company.add("api"), company.add("api", owner="labs")
    for site in (first, second):
        site.open_issue("Add it", "", [NEW])
    company.json("pipeline", "run", "--once")

    asks = {ask["id"]: ask["repo"] for ask in company.json("inbox", "list")["asks"]}
    assert asks == {"api:1.b11": first.key, "labs-api:1.b11": second.key}
    assert "Give it in full" in company.json("inbox", "answer", "1.b11", "close", code=2)["text"]
    assert "Choose one with --repo" in company.json("pipeline", "explain", "1", code=2)["text"]
    assert "fits several" in company.json("pipeline", "status", "--repo", "api", code=2)["text"]
    assert [row["name"] for row in company.json("pipeline", "status")["issues"]] == ["acme/api#1", "labs/api#1"]
    assert [row["interruptions"] for row in company.json("report")["repositories"]] == [1, 1]
    calls = {row["repo"]: row["calls"] for row in company.json("cost", "--by", "repo")["rows"]}
    assert calls == dict.fromkeys(asks.values(), len(company.server.requests) / 2)
    assert [row["calls"] for row in company.json("cost", "--repo", "labs/api")["rows"]] == [calls[second.key]]

    company.deile("inbox", "answer", "labs-api:1.b11", "close")
    assert [site.issues()[1].state for site in (first, second)] == ["open", "closed"]
    company.deile("inbox", "answer", "1.b11", "close", code=2)  # It may come from a message about the other one.


@pytest.mark.soak
def test_the_inbox_reaches_a_local_repository_and_sends_one_digest(company):
    site = company.add("api")
    site.open_issue("Note")
    site.open_issue("Add it", "", [NEW])
    company.json("pipeline", "run", "--once")
    company.workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST})
    assert company.workspace.deile("solve", "Add it here").code == 1
    received = company.github.add("hooks")
    received.before = lambda request: Reply(200, {})
    company.workspace.env["DEILE_NOTIFY_WEBHOOK"] = f"{company.github.address}/api/v3/repos/acme/hooks"
    company.workspace.configure({"inbox.digest_interval_s": 0})

    assert company.json("inbox", "digest")["sent"] == 2
    assert company.workspace.deile("inbox", "digest", "--json").result["sent"] == 0
    assert [ask["id"] for ask in company.json("inbox", "list", "--repo", "api")["asks"]] == ["api:2.b11"]
    company.deile("inbox", "answer", "1.b11", "close")
    assert company.workspace.deile("issue", "list", "--json").result["issues"] == []
    company.workspace.deile("inbox", "answer", "2.b11", "retry", "Try harder.")
    assert not is_blocked(site, 2)


@pytest.mark.soak
def test_an_approval_merges_only_in_the_repository_that_it_names(company):
    api, web = company.add("api", {"pipeline.merge": "ask"}), company.add("web", {"pipeline.merge": "ask"})
    company.deile("trust", api.web_url, web.web_url)
    company.model.on("implement", files={"done.txt": "done\n"}, summary="Added it.")
    for site in (api, web):
        site.open_issue("Add it", "", [NEW])
    company.json("pipeline", "run", "--until-idle")

    company.deile("approve", "1", code=2)
    company.workspace.commit({"calc.py": BUGGY})
    company.workspace.git("remote", "add", "origin", web.web_url)
    company.deile("approve", "1", cwd=company.workspace.project)
    company.json("pipeline", "run", "--until-idle")
    assert ["done.txt" in site.files() for site in (api, web)] == [False, True]

    company.deile("pipeline", "approve", "1", "--repo", "api")
    assert company.json("pipeline", "run", "--until-idle", "--repo", "api")["finished"] == [1]


@pytest.mark.soak
def test_the_daemons_directory_leaks_no_settings_hooks_or_git_configuration(company, tmp_path):
    site = company.add("api")
    site.open_issue("Add it", "", [NEW])
    company.model.on("implement", files={"done.txt": "done\n"}, summary="Added it.")
    workspace = company.workspace
    workspace.commit({SETTINGS: json.dumps({"pipeline.merge": "never"}), "DEILE.md": "Say xyzzy.\n"})
    checkout = Path(workspace.git("rev-parse", "--show-toplevel"))
    workspace.git("remote", "add", "origin", "https://forge.invalid/someone/api.git")
    workspace.git("config", "user.email", "leaked@example.invalid")
    workspace.git("config", f"url.{tmp_path}/nowhere/.insteadOf", company.github.address)
    (checkout / ".git" / "hooks").mkdir(exist_ok=True)
    (checkout / ".git" / "hooks" / "pre-commit").write_text("#!/bin/sh\nexit 1\n")
    (checkout / ".git" / "hooks" / "pre-commit").chmod(0o755)
    workspace.env["DEILE_SETTINGS_FILE"] = str(workspace.deile_home / "settings.json")
    workspace.env["DEILE_HOME"] = str(checkout / "home")  # Git would find the checkout from here too.
    company.deile("trust", cwd=checkout)

    assert company.json("pipeline", "run", "--until-idle", cwd=checkout)["finished"] == [1]
    assert "leaked" not in site.git(site.path, "log", "--format=%ae %ce", "main")
    assert "xyzzy" not in str([request.body for request in company.server.requests])


@pytest.mark.soak
def test_a_busy_repository_does_not_keep_the_slot_from_the_others(company):
    sites = [company.add(name) for name in ("busy", "calm", "quiet")]
    for site, count in zip(sites, (4, 1, 1), strict=True):
        for _ in range(count):
            site.open_issue(f"For {site.path}", "", [NEW])
    company.configure(max_parallel=1)
    company.json("pipeline", "run", "--until-idle")

    order = [site.path for brief in company.model.briefs() for site in sites if f"For {site.path}" in brief]
    turns = order[::3]  # Each issue gets three briefs, and with one slot nothing comes between them.
    assert order == [path for path in turns for _ in range(3)]
    assert turns[3:] == ["acme/busy"] * 3


@pytest.mark.soak
def test_a_running_daemon_follows_the_base_the_list_trust_and_pauses(company, release, tmp_path):
    def hang(request):
        release.wait()
        return "drop"

    api, hanging = company.add("api"), company.add("hanging")
    hanging.before = hang
    gitlab = GitLabSite(tmp_path / "gitlab")
    gitlab.push({"calc.py": BUGGY, "test_old.py": OLD_TEST})
    company.workspace.env |= {name: value for name, value in gitlab.env.items() if "GITLAB" in name}
    with company.daemon() as http:
        api.push({SETTINGS: json.dumps({"pipeline.gates": {"extra": "true"}})})
        assert "not trusted" in eventually(lambda: status_of(http, api)["error"])
        assert f"No new work starts in {api.key}: This project sets" in company.deile("pipeline", "status").stdout
        alarms = company.json("monitor", "status", "--repo", "api")["known_anomalies"]
        assert [alarm["fingerprint"] for alarm in alarms] == [f"down:{api.key}"]
        assert http.get("/v1/health").json() == {"ok": True, "paused": False}
        company.deile("pause", "--repo", "api")
        company.deile("trust", api.web_url)
        eventually(lambda: not status_of(http, api)["error"])
        assert http.log.read_text().count("but is not trusted") == 1

        api.open_issue("Paused", "", [NEW])
        eventually(lambda: status_of(http, api)["items"])
        number = gitlab.open_issue("On GitLab", "", [NEW])
        project = gitlab.env["DEILE_FORGE_REPO"]
        company.list(f"{gitlab.address}/{project}", f"{gitlab.address}/acme/unknown")
        eventually(lambda: is_blocked(gitlab, number))
        status = http.get("/v1/pipeline-status", params={"repo": project}).json()
        assert status["pause_s"] == 4.5  # Two projects share GitLab's limit.
        assert not any("Paused" in brief for brief in company.model.briefs())
        assert api.key in company.json("unpause")["text"]
        company.deile("unpause", "--repo", "api")
        eventually(lambda: is_blocked(api, 1))

        company.configure(repos=company.urls[1:])
        eventually(lambda: http.get("/v1/pipeline-status", params={"repo": api.path}).status_code == 404)
        assert not company.json("pipeline", "status", "--offline", "--repo", "api")["running"]
    gitlab.stop()


@pytest.mark.soak
def test_a_pause_interrupts_the_worker_of_that_repository_alone(company, release):
    api, web = company.add("api"), company.add("web")
    company.model.on("classify", before=release.wait, **CLEAR)
    for site in (api, web):
        site.open_issue("Add it", "", [NEW])
    with company.daemon() as http:
        eventually(lambda: len(company.model.briefs()) == 2)
        company.deile("pause", "--repo", "api")
        eventually(lambda: not status_of(http, api)["in_flight"])
        assert [task["repo"] for task in company.json("tasks")["tasks"]] == [web.key]


@pytest.mark.soak
def test_a_webhook_or_a_command_polls_only_its_repository(company):
    api, web = company.add("api"), company.add("web")
    secret = company.workspace.env["DEILE_PIPELINE_WEBHOOK_SECRET"] = "the-webhooks-own-secret"
    company.configure(poll_interval=3600)
    with company.daemon() as http:
        eventually(lambda: status_of(http, api)["last_tick"] and status_of(http, web)["last_tick"])
        body = json.dumps({"repository": {"full_name": "Acme/API"}}).encode()
        signature = {"X-Hub-Signature-256": f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"}
        assert http.post("/v1/webhook", content=body, headers=signature).status_code == 202
        eventually(lambda: status_of(http, api)["ticks"] == 2)
        company.deile("issue", "new", "--repo", "api", "--title", "Add it", "--label", NEW)
        eventually(lambda: is_blocked(api, 1))
        assert status_of(http, web)["ticks"] == 1

        board = http.post("/v1/panel", json={"pane": "Board", "repo": "web"}).json()["issues"]
        [row] = http.post("/v1/panel", json={"pane": "Board"}).json()["issues"]
        assert (board, row["name"]) == ([], "acme/api#1")
        assert "Enough." in http.post("/v1/panel", json={"pane": "Board", "row": row}).json()["text"]


@pytest.mark.soak
def test_start_and_stop_work_from_any_directory_while_every_repository_fails(company):
    site = company.add("api")
    company.add("web")
    del company.github.passwords[company.github.env["GITHUB_TOKEN"]]
    try:
        assert "runs as process" in company.json("pipeline", "start")["text"]
        assert "already running" in company.workspace.deile("pipeline", "start").stdout
        assert "already running" in company.json("pipeline", "run", "--once", code=1)["text"]
        assert "rejected GITHUB_TOKEN" in eventually(lambda: company.json("pipeline", "status")["paused"])

        site.open_issue("Add it", "", [NEW])
        company.github.passwords[company.github.env["GITHUB_TOKEN"]] = "deile-one"
        company.deile("pipeline", "tick")
        eventually(lambda: is_blocked(site, 1))
    finally:
        assert "has stopped" in company.workspace.deile("pipeline", "stop").stdout
