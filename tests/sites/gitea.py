"""A real Gitea on a loopback port, and repositories on it."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

import conda
import httpx

from deile.testing import Posted, Site

VERSION = "1.25.5"
SCOPES = "write:repository,write:issue,read:user,read:organization"
"""The scopes of `deile-one`'s token: exactly those that the docs tell a user to grant."""

_TIMEOUT_S = 120
_SETTINGS = """\
WORK_PATH = {directory}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {directory}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[webhook]
ALLOWED_HOST_LIST = loopback
[log]
LEVEL = Warn
"""


class Gitea:
    """Has the accounts `admin`, `owner`, `maintainer`, `stranger` and `deile-one`. Only `admin` is an administrator."""

    def __enter__(self):
        binary = conda.programs("gitea", f"gitea={VERSION}") / "gitea"
        is_root = os.geteuid() == 0
        with ExitStack() as exits:
            # Gitea refuses to run as root, and `nobody` can read neither the checkout nor root's TMPDIR.
            temporary = tempfile.TemporaryDirectory(prefix="gitea-", dir="/tmp" if is_root else None)
            directory = Path(exits.enter_context(temporary))
            self._options = {"cwd": directory, "env": {"HOME": str(directory), "PATH": os.environ["PATH"]}}
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                port = probe.getsockname()[1]
            settings = directory / "app.ini"
            settings.write_text(_SETTINGS.format(directory=directory, port=port))
            if is_root:
                nobody = pwd.getpwnam("nobody")
                binary = shutil.copy(binary, directory)
                self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
                for path in (directory, settings):
                    os.chown(path, nobody.pw_uid, nobody.pw_gid)
            self._command = [binary, "--config", settings]
            self._password = secrets.token_hex()
            self.url = f"http://127.0.0.1:{port}"
            self.log = directory / "output.log"
            self.http = exits.enter_context(httpx.Client(base_url=self.url, timeout=_TIMEOUT_S, trust_env=False))

            self.run("migrate")
            admin = ("--username", "admin", "--email", "admin@example.invalid", "--password", self._password)
            self.run("admin", "user", "create", "--admin", "--must-change-password=false", *admin)
            with self.log.open("w") as log:
                server = subprocess.Popen([*self._command, "web"], stdout=log, stderr=log, **self._options)
            exits.callback(_stop, server)
            self._wait_until_ready(server)
            self.tokens = {"admin": self.token("admin", "all")}
            for login in ("owner", "maintainer", "stranger"):
                self.add_user(login)
            self.add_user("deile-one", SCOPES)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *error):
        self._exits.close()

    def run(self, *arguments):
        return _run([*self._command, *arguments], **self._options)

    def add_user(self, login, scopes="all"):
        user = {"username": login, "email": f"{login}@example.invalid", "password": self._password}
        self.api("admin", "POST", "admin/users", **user, must_change_password=False)
        self.tokens[login] = self.token(login, scopes)

    def token(self, login, scopes):
        wanted = {"name": secrets.token_hex(4), "scopes": scopes.split(",")}
        reply = self.http.post(f"/api/v1/users/{login}/tokens", json=wanted, auth=(login, self._password))
        return reply.raise_for_status().json()["sha1"]

    def request(self, login, method, path, /, **fields):
        headers = {"Authorization": f"token {self.tokens[login]}"}
        return self.http.request(method, f"/api/v1/{path}", headers=headers, json=fields or None)

    def api(self, login, method, path, /, **fields):
        reply = self.request(login, method, path, **fields)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def _wait_until_ready(self, server):
        deadline = time.monotonic() + _TIMEOUT_S
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self.http.get("/api/healthz").is_success:
                    return
            time.sleep(0.1)
        raise AssertionError(f"Gitea did not start: {self.log.read_text()}")


class GiteaSite(Site):
    """A new repository. It belongs to `owner`, or to a new organisation whose team `writers` has write access."""

    def __init__(self, gitea, *, organisation=False, private=False):
        self.gitea = gitea
        self.name = f"r{secrets.token_hex(5)}"
        self._lock = threading.Lock()
        self._forked = False
        self.owner = f"org-{self.name}" if organisation else "owner"
        self.path = f"{self.owner}/{self.name}"
        self.url = self._git_url("maintainer", self.path)
        self.env = {"DEILE_GITEA_HOST": gitea.url, "GITEA_TOKEN": gitea.tokens["deile-one"]}
        self.env |= {"DEILE_FORGE_KIND": "gitea", "DEILE_FORGE_REPO": self.path}

        repository = {"name": self.name, "auto_init": True, "default_branch": "main", "private": private}
        if organisation:
            gitea.api("owner", "POST", "orgs", username=self.owner)
            gitea.api("owner", "POST", f"orgs/{self.owner}/repos", **repository)
            units = dict.fromkeys(("code", "issues", "pulls", "actions"), "write")
            self.add_team("writers", units, "maintainer", "deile-one")
        else:
            gitea.api("owner", "POST", "user/repos", **repository)
            for login in ("maintainer", "deile-one"):
                self.api("PUT", f"collaborators/{login}", by="owner", permission="write")
        if private:
            self.api("PUT", "collaborators/stranger", by="owner", permission="read")

    def api(self, method, path="", /, by="maintainer", **fields):
        """A call under this repository's path."""
        return self.gitea.api(by, method, f"repos/{self.path}/{path}".rstrip("/"), **fields)

    def add_team(self, name, units, *members):
        units = {f"repo.{unit}": access for unit, access in units.items()}
        team = self.gitea.api(
            "owner", "POST", f"orgs/{self.owner}/teams", name=name, permission="read", units_map=units
        )
        for path in (f"repos/{self.path}", *(f"members/{login}" for login in members)):
            self.gitea.api("owner", "PUT", f"teams/{team['id']}/{path}")

    def protect(self, **rules):
        self.api("POST", "branch_protections", by="owner", rule_name="main", enable_push=True, **rules)

    def open_issue(self, title, body="", labels=(), by="maintainer"):
        return self.api("POST", "issues", by, title=title, body=body, labels=list(map(self._label, labels)))["number"]

    def edit(self, number, *, title=None, body=None, by="maintainer"):
        self.api("PATCH", f"issues/{number}", by, title=title or "", body=body)

    def label(self, number, name, *, remove=False, pull=False):
        if not remove:
            self.api("POST", f"issues/{number}/labels", labels=[self._label(name)])
            return
        for label in self.api("GET", f"issues/{number}/labels"):
            if label["name"].lower() == name.lower():
                self.api("DELETE", f"issues/{number}/labels/{label['id']}")

    def assign(self, number, login, *, pull=False):
        self.api("PATCH", f"issues/{number}", assignees=[*_logins(self.api("GET", f"issues/{number}")), login])

    def comment(self, number, text, *, by="maintainer", pull=False):
        self.api("POST", f"issues/{number}/comments", by, body=text)

    def close(self, number, *, pull=False):
        self.api("PATCH", f"issues/{number}", state="closed")

    def open_pull(self, branch, title, body="", *, fork=False):
        by, head = ("stranger", f"stranger:{branch}") if fork else ("maintainer", branch)
        return self.api("POST", "pulls", by, head=head, base="main", title=title, body=body)["number"]

    def fork_url(self):
        with self._lock:
            if not self._forked:
                self.api("POST", "forks", "stranger", name=self.name)
                self._forked = True
        return self._git_url("stranger", f"stranger/{self.name}")

    def request_review(self, number, login):
        by = "owner" if login == "maintainer" else "maintainer"
        self.api("POST", f"pulls/{number}/requested_reviewers", by, reviewers=[login])

    def review(self, number, text, *, approve):
        self.api("POST", f"pulls/{number}/reviews", body=text, event="APPROVED" if approve else "REQUEST_CHANGES")

    def remark(self, number, path, line, text):
        remarks = [{"path": path, "new_position": line, "body": text}]
        self.api("POST", f"pulls/{number}/reviews", event="COMMENT", comments=remarks)

    def report(self, commit, name, state, log=""):
        state = {"pending": "pending", "passed": "success", "failed": "failure"}[state]
        self.api("POST", f"statuses/{commit}", context=name, state=state, description=log)

    def fail_job(self, lines):
        """Act as an Actions runner for one job: take the next queued job, log these lines, and fail it."""
        headers = {}

        def call(method, **fields):
            url = f"/api/actions/runner.v1.RunnerService/{method}"
            return self.gitea.http.post(url, json=fields, headers=headers).raise_for_status().json()

        token = self.api("POST", "actions/runners/registration-token", "owner")["token"]
        runner = call("Register", name="runner", token=token, labels=["anywhere"])["runner"]
        headers |= {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
        deadline = time.monotonic() + _TIMEOUT_S
        now = datetime.now(UTC).isoformat()
        while not (task := call("FetchTask").get("task")):
            assert time.monotonic() < deadline, "No job was queued."
            time.sleep(0.2)
        call("UpdateLog", taskId=task["id"], rows=[{"time": now, "content": line} for line in lines], noMore=True)
        call("UpdateTask", state={"id": task["id"], "result": "RESULT_FAILURE", "stoppedAt": now})

    def require_approval(self):
        self.protect(required_approvals=1)

    def merge(self, number):
        deadline = time.monotonic() + _TIMEOUT_S
        path = f"repos/{self.path}/pulls/{number}/merge"
        while not (reply := self.gitea.request("maintainer", "POST", path, Do="merge")).is_success:
            assert "try again later" in reply.text and time.monotonic() < deadline, reply.text
            time.sleep(0.2)

    def issues(self):
        return {found["number"]: self._posted(found) for found in self._all("issues?type=issues&state=all&")}

    def pulls(self):
        return {found["number"]: self._posted(found) for found in self._all("pulls?state=all&")}

    def _posted(self, item):
        number = item["number"]
        comments = self.api("GET", f"issues/{number}/comments") if item["comments"] else []
        for review in self._all(f"pulls/{number}/reviews?") if "head" in item else []:
            if review["comments_count"]:
                comments += self.api("GET", f"pulls/{number}/reviews/{review['id']}/comments")
        return Posted(
            number,
            item["title"],
            item["body"],
            item["user"]["login"],
            "merged" if item.get("merged") else item["state"],
            frozenset(label["name"] for label in item["labels"]),
            frozenset(_logins(item)),
            [(entry["user"]["login"], entry["body"]) for entry in sorted(comments, key=lambda entry: entry["id"])],
            item["head"]["label"] if "head" in item else "",
        )

    def _all(self, start):
        found = []
        while len(page := self.api("GET", f"{start}limit=50&page={len(found) // 50 + 1}")) == 50:
            found += page
        return sorted(found + page, key=lambda entry: entry["id"])

    def _label(self, name):
        with self._lock:
            known = [label for label in self._all("labels?") if label["name"].lower() == name.lower()]
            return (known[0] if known else self.api("POST", "labels", name=name, color="ededed"))["id"]

    def _git_url(self, login, path):
        return f"{self.gitea.url}/{path}.git".replace("://", f"://{login}:{self.gitea.tokens[login]}@")


def _logins(item):
    return [user["login"] for user in item["assignees"] or ()]


def _run(command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[0]} failed: {done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout.strip()


def _stop(server):
    server.terminate()
    try:
        server.wait(20)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()
