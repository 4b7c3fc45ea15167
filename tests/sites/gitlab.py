"""A GitLab with one project in a subgroup. It refuses routes and parameters that it does not know.

It keeps the habits that hurt: notes, labels and assignees move an item's update time at most once a minute, the entries
of the list of merge requests are cached, labels from someone without the role are ignored, and posted text executes.
"""

import functools
import hashlib
import itertools
import json
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import unquote, urlencode

from deile.testing import Posted, Site
from sites.loopback import Loopback, Reply

PATH, FORK = "acme/tools/app", "stranger/app"
PROJECT, FORK_PROJECT = 42, 43
TOKENS = {"deile-one": "token-of-the-bot-0123", "maintainer": "token-of-maintainer", "stranger": "token-of-stranger"}

_REPORTER, _DEVELOPER, _MAINTAINER = 20, 30, 40
_THROTTLE_S = 60
_COMMAND = re.compile(r"^/(close|reopen|label|unlabel|assign|merge|approve)(?: (.*))?(?:\s*\n|$)", re.I | re.M)
_CLOSING = re.compile(
    r"\b(?:(?:[Cc]los|[Rr]esolv)(?:e[sd]?|ing)|[Ff]ix(?:e[sd]|ing)?|[Ii]mplement(?:s|ed|ing)?):? +"
    r"((?:(?:issues? +)?(?:#|GL-)\d+ *,? *(?:and +)?)+)"
)
_ITEM = "(issues|merge_requests)/([0-9]+)"
_ROUTES = []


@dataclass
class Item:
    kind: str
    iid: int
    title: str
    description: str
    author: str
    created: float
    updated: float
    state: str = "opened"
    labels: list = field(default_factory=list)
    assignees: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    events: dict = field(default_factory=lambda: {"label": [], "state": [], "milestone": []})
    extra: dict = field(default_factory=dict)
    """Fields that are laid over its JSON."""
    branch: str = ""
    base: str = "main"
    fork: bool = False
    sha: str = ""
    reviewers: dict = field(default_factory=dict)
    checked: tuple = ()
    cached: tuple = (None, None)


class Refused(Exception):
    pass


def _route(method, pattern, parameters=""):
    def declare(function):
        whole = pattern[1:] if pattern.startswith("/") else f"projects/{PROJECT}/{pattern}"
        _ROUTES.append((method, re.compile(whole), set(parameters.split()), function))
        return function

    return declare


def _locked(method):
    @functools.wraps(method)
    def locked(self, *arguments, **options):
        with self.lock:
            return method(self, *arguments, **options)

    return locked


def _date(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _found(thing, what):
    if not thing:
        raise Refused(404, f"404 {what} Not Found")
    return thing


class GitLabSite(Loopback, Site):
    def __init__(self, root, prefix=""):
        """`prefix` is the path that the whole instance sits under, such as `/git`."""
        super().__init__(root, {token: login for login, token in TOKENS.items()})
        self.site = self.address + prefix
        self.repository, self._fork = (f"{prefix}/{path}".lstrip("/") for path in (PATH, FORK))
        self._api = f"{prefix}/api/v4/"
        self.env = {"DEILE_GITLAB_HOST": self.site, "GITLAB_TOKEN": TOKENS["deile-one"]}
        self.env |= {"DEILE_FORGE_KIND": "gitlab", "DEILE_FORGE_REPO": PATH}
        self.url = self._url("maintainer", self.repository)
        self.project = {"id": PROJECT, "path_with_namespace": PATH, "default_branch": "main", "merge_method": "merge"}
        self.project |= {"squash_option": "default_off", "only_allow_merge_if_pipeline_succeeds": False}
        self.users = {login: number for number, login in enumerate(TOKENS, 101)}
        self.members = {"deile-one": {"access_level": _DEVELOPER}}
        self.inherited = {"maintainer": {"access_level": _MAINTAINER}}
        """The members of the group."""
        self.merge_level, self.approval_required = _DEVELOPER, False
        self.items = {"issues": {}, "merge_requests": {}}
        self.labels, self.pipelines, self._activity = {}, [], []
        self._ids = itertools.count(1000)
        self.create(self.repository)
        self.git(self.repository, "config", "receive.hideRefs", "refs/merge-requests")
        self._heads = {self.repository: self._branches(self.repository), self._fork: {}}

    # What people do.

    @_locked
    def open_issue(self, title, body="", labels=(), by="maintainer"):
        return self._open("issues", by, title, body, labels).iid

    @_locked
    def open_issues(self, count, labels=(), age_s=3600):
        """Many at once, as the maintainer did some time ago. Returns their numbers."""
        made = [self._open("issues", "maintainer", f"Issue {index}", "", labels) for index in range(count)]
        for item in made:
            item.created = item.updated = item.created - age_s
        return [item.iid for item in made]

    @_locked
    def edit(self, number, *, title=None, body=None, by="maintainer"):
        self._rewrite(self.items["issues"][number], by, title, body)

    @_locked
    def label(self, number, name, *, remove=False, pull=False):
        self._relabel(self.item(number, pull), "maintainer", *(([], [name]) if remove else ([name], [])))

    @_locked
    def assign(self, number, login, *, pull=False):
        item = self.item(number, pull)
        self._assign(item, "maintainer", [*item.assignees, login])

    @_locked
    def comment(self, number, text, *, by="maintainer", pull=False, **fields):
        self._say(self.item(number, pull), by, text, **fields)

    @_locked
    def close(self, number, *, pull=False):
        self._become(self.item(number, pull), "maintainer", "closed")

    @_locked
    def open_pull(self, branch, title, body="", *, fork=False):
        return self._propose("stranger" if fork else "maintainer", branch, "main", title, body, fork).iid

    @_locked
    def fork_url(self):
        if not self._heads[self._fork]:
            self.create(self._fork)
            self.git(self._fork, "fetch", "--quiet", f"{self.root}/{self.repository}.git", "+main:main")
            self.pushed(self._fork)
        return self._url("stranger", self._fork)

    @_locked
    def request_review(self, number, login):
        self.item(number, True).reviewers[login] = "unreviewed"
        self.note(self.item(number, True), "maintainer", f"requested review from @{login}")

    @_locked
    def review(self, number, text, *, approve):
        if text:
            self.comment(number, text, pull=True)
        self._judge(self.item(number, True), "maintainer", approve)

    @_locked
    def remark(self, number, path, line, text):
        position = {"old_path": path, "new_path": path, "old_line": None, "new_line": line, "position_type": "text"}
        self.comment(number, text, pull=True, type="DiffNote", position=position, resolvable=True)

    @_locked
    def report(self, commit, name, state, log=""):
        pipeline = next((run for run in self.pipelines if (run["sha"], run["source"]) == (commit, "push")), None)
        status = {"pending": "running", "passed": "success", "failed": "failed"}[state]
        self.job(pipeline or self.pipeline(commit), name, status, log)

    @_locked
    def pipeline(self, commit, *, merged_into=None, **fields):
        """Start one. With a merge request's number, it runs on the merge of `commit` into that one's base."""
        ref = next((name for name, head in self._heads[self.repository].items() if head == commit), "main")
        run = {"id": next(self._ids), "project_id": PROJECT, "sha": commit, "ref": ref, "source": "push"}
        if merged_into:
            base, ref = self._tip(self.item(merged_into, True).base), f"refs/merge-requests/{merged_into}/merge"
            merged = self._commit(self._merged_tree(base, commit), "Merge", base, commit)
            self.git(self.repository, "update-ref", ref, merged)
            run |= {"sha": merged, "ref": ref, "source": "merge_request_event"}
        run |= {"status": "created", "web_url": f"{self.site}/{PATH}/-/pipelines/{run['id']}", "jobs": {}, **fields}
        self.pipelines.append(run)
        for item in self.items["merge_requests"].values():
            if item.sha == commit and item.state == "opened":
                item.extra["head_pipeline"] = run
        return run

    @_locked
    def job(self, pipeline, name, status, log=None, **fields):
        """Run or retry one. Without a log it is a status from outside."""
        job = {"id": next(self._ids), "name": name, "status": status, "allow_failure": False, "description": None}
        pipeline["jobs"][name] = job | {"pipeline_id": pipeline["id"], "target_url": None, "log": log, **fields}
        jobs = pipeline["jobs"].values()
        counted = {job["status"] for job in jobs if not job["allow_failure"] or job["status"] == "running"}
        order = ("running", "pending", "failed", "canceled", "manual")
        pipeline["status"] = next((state for state in order if state in counted), "success")

    def require_approval(self):
        self.approval_required = True

    @_locked
    def merge(self, number):
        self._land(self.item(number, True), "maintainer")

    @_locked
    def issues(self):
        return {number: self._posted(item) for number, item in self.items["issues"].items()}

    @_locked
    def pulls(self):
        return {number: self._posted(item) for number, item in self.items["merge_requests"].items()}

    def item(self, number, pull=False):
        return self.items["merge_requests" if pull else "issues"][number]

    @_locked
    def note(self, item, by, body, *, system=True, thread=None, touch=True, **fields):
        number, now = next(self._ids), _date(time.time())
        note = {"id": number, "type": None, "body": body, "author": self._user(by), "system": system, **fields}
        note |= {"created_at": now, "updated_at": now, "thread": thread or hashlib.sha1(b"%d" % number).hexdigest()}
        item.notes.append(note)
        if touch:
            self._touch(item)
        return note

    # What follows from it.

    def _url(self, login, repository):
        return f"{self.address.replace('://', f'://{login}:{TOKENS[login]}@')}/{repository}.git"

    def _user(self, login):
        return {"id": self.users.setdefault(login, 101 + len(self.users)), "username": login, "state": "active"}

    def _level(self, login):
        return max(members.get(login, {}).get("access_level", 0) for members in (self.members, self.inherited))

    def _posted(self, item):
        said = [(note["author"]["username"], note["body"]) for note in item.notes if not note["system"]]
        state, labels = item.state.replace("opened", "open"), frozenset(item.labels)
        people = frozenset([*item.assignees, *item.reviewers])
        return Posted(item.iid, item.title, item.description, item.author, state, labels, people, said, item.branch)

    def _touch(self, item):
        if time.time() - item.updated > _THROTTLE_S:
            item.updated = time.time()

    def _happened(self, action, by):
        event = {"id": next(self._ids), "action_name": action, "author_username": by, "created_at": _date(time.time())}
        self._activity.append(event)

    def _record(self, item, kind, by, **fields):
        event = {"id": next(self._ids), "user": self._user(by), "created_at": _date(time.time()), **fields}
        item.events[kind].append(event)

    def _open(self, kind, by, title, body, labels=(), **fields):
        if not title.strip() or len(title) > 255 or len(body.encode()) > 1_048_576:
            raise Refused(400, {"title or description": ["is blank or too long"]})
        now, number = time.time(), next(reversed(self.items[kind]), 0) + 1
        item = self.items[kind][number] = Item(kind, number, title.strip(), "", by, now, now, **fields)
        self._relabel(item, by, labels, [])
        item.description = self._execute(item, by, body)
        self._happened("opened", by)
        return item

    def _rewrite(self, item, by, title, body):
        notes = []
        if title is not None and title != item.title:
            notes.append(f'<p>changed title from <code class="idiff">{item.title}</code> to <code>{title}</code></p>')
            item.title = title
        if body is not None and (body := self._execute(item, by, body)) != item.description:
            ticked = [task for task in re.findall(r"- \[x\] (.+)", body) if f"- [ ] {task}" in item.description]
            notes += [f"marked the checklist item **{task}** as completed" for task in ticked]
            notes += [] if ticked else ["changed the description"]
            item.description = body
        for text in notes:
            item.updated = time.time()
            self.note(item, by, text, touch=False)

    def _relabel(self, item, by, add, remove):
        if self._level(by) < _REPORTER:
            return
        for name in [name for name in dict.fromkeys(add) if name not in item.labels]:
            item.labels.append(name)
            self._touch(item)
            self._record(item, "label", by, action="add", label=self.labels.setdefault(name, {"name": name}))
        for name in [name for name in item.labels if name in remove]:
            item.labels.remove(name)
            self._touch(item)
            self._record(item, "label", by, action="remove", label=self.labels[name])

    def _assign(self, item, by, logins):
        logins = list(dict.fromkeys(logins))
        changes = {"assigned to": set(logins) - set(item.assignees), "unassigned": set(item.assignees) - set(logins)}
        said = [f"{verb} @{' and @'.join(sorted(names))}" for verb, names in changes.items() if names]
        if said and self._level(by) >= _REPORTER:
            item.assignees = logins
            self.note(item, by, " and ".join(said))

    def _become(self, item, by, state):
        if item.state not in (state, "merged"):
            item.state, item.updated = state, time.time()
            self._record(item, "state", by, state=state)
            self._happened(state, by)

    def _judge(self, item, by, approve):
        item.reviewers[by] = "approved" if approve else "requested_changes"
        self.note(item, by, "approved this merge request" if approve else "requested changes")
        if approve:
            self._happened("approved", by)

    def _say(self, item, by, text, **fields):
        if not text.strip() or len(text) > 1_000_000:
            raise Refused(400, {"note": ["is blank or too long"]})
        if not (text := self._execute(item, by, text)):
            return Reply(202, {"commands_changes": {}, "summary": []})
        self._happened("commented on", by)
        return self.note(item, by, text, system=False, **fields)

    def _execute(self, item, by, text):
        """The text without its quick actions, which are run. Unlike GitLab, it makes no exception for code blocks."""
        text = text.replace("\r", "")
        for command, argument in _COMMAND.findall(text) if self._level(by) >= _REPORTER or by == item.author else ():
            names = [name.strip('"') for name in re.findall(r'[~@]("[^"]+"|\S+)', argument)]
            match command.lower():
                case "close" | "reopen" as verb:
                    self._become(item, by, "closed" if verb == "close" else "opened")
                case "label":
                    self._relabel(item, by, [name for name in names if name in self.labels], [])
                case "unlabel":
                    self._relabel(item, by, [], names or item.labels)
                case "assign":
                    self._assign(item, by, item.assignees + names)
                case "approve" if item.branch and self._level(by) >= _DEVELOPER:
                    self._judge(item, by, True)
                case "merge" if item.branch and self._level(by) >= self.merge_level:
                    if self._merge_status(item) == "mergeable":
                        self._land(item, by)
        return _COMMAND.sub("", text).rstrip()

    # Git.

    def may_push(self, login, path):
        return login == "stranger" if path == self._fork else self._level(login) >= _DEVELOPER

    def pushed(self, path, by="maintainer"):
        before, heads = self._heads[path], self._branches(path)
        self._heads[path] = heads
        moved = {name for name in {*before, *heads} if before.get(name) != heads.get(name)}
        for item in [item for item in self.items["merge_requests"].values() if item.state == "opened"]:
            if item.branch in moved and item.fork == (path == self._fork):
                if item.branch in heads:
                    self._follow(item)
                    self.note(item, by, "added 1 commit")
                else:
                    self._become(item, by, "closed")
            elif item.base in moved and path == self.repository and self._contains(heads.get(item.base), item.sha):
                self._become(item, by, "merged")
        if path == self.repository and moved:
            self._happened("pushed to", by)
            if "main" in moved:
                self._close_by(self.git(path, "log", "--format=%B", f"{before['main']}..main"), by)

    def _branches(self, path):
        lines = self.git(path, "for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
        return dict(line.split() for line in lines.splitlines())

    def _tip(self, branch):
        return self._heads[self.repository].get(branch)

    def _contains(self, commit, ancestor):
        return commit and self.git(self.repository, "merge-base", "--is-ancestor", ancestor, commit, check=False) == ""

    def _merged_tree(self, base, head):
        return self.git(self.repository, "merge-tree", "--write-tree", base, head, check=False)

    def _commit(self, tree, message, *parents):
        options = [word for parent in parents for word in ("-p", parent)]
        return self.git(self.repository, "commit-tree", tree, "-m", message, *options)

    def _follow(self, item):
        source, ref = self._fork if item.fork else self.repository, f"refs/merge-requests/{item.iid}/head"
        item.sha = self._heads[source][item.branch]
        if item.fork:
            self.git(self.repository, "fetch", "--quiet", f"{self.root}/{source}.git", f"+{item.branch}:{ref}")
        else:
            self.git(self.repository, "update-ref", ref, item.sha)
        item.reviewers = {name: state.replace("approved", "unreviewed") for name, state in item.reviewers.items()}
        if runs := [run for run in self.pipelines if run["sha"] == item.sha]:
            item.extra["head_pipeline"] = runs[-1]

    def _propose(self, by, branch, base, title, body, fork=False):
        if branch not in self._heads[self._fork if fork else self.repository] or not self._tip(base):
            raise Refused(400, {"source_branch or target_branch": ["does not exist"]})
        for item in self.items["merge_requests"].values():
            if (item.branch, item.base, item.fork, item.state) == (branch, base, fork, "opened"):
                raise Refused(409, [f"A merge request is open for this source branch: !{item.iid}"])
        item = self._open("merge_requests", by, title, "", branch=branch, base=base, fork=fork)
        self._follow(item)
        item.description = self._execute(item, by, body)
        return item

    def _close_by(self, text, by):
        for number in re.findall(r"\d+", " ".join(_CLOSING.findall(text))):
            if issue := self.items["issues"].get(int(number)):
                self._become(issue, by, "closed")

    def _merge_status(self, item):
        if item.state != "opened":
            return "not_open"
        base, run = self._tip(item.base), item.extra.get("head_pipeline", {})
        gated = self.project["only_allow_merge_if_pipeline_succeeds"]
        holds = {
            "draft_status": self._draft(item),
            "conflict": not self._merged_tree(base, item.sha),
            "need_rebase": self.project["merge_method"] != "merge" and not self._contains(item.sha, base),
            "ci_still_running": gated and run.get("status") in ("created", "pending", "running"),
            "ci_must_pass": gated and run.get("status") != "success",
            "requested_changes": "requested_changes" in item.reviewers.values(),
            "not_approved": self.approval_required and "approved" not in item.reviewers.values(),
        }
        return next((status for status, held in holds.items() if held), "mergeable")

    def _draft(self, item):
        return bool(re.match(r"draft:|\[draft\]|\(draft\)", item.title, re.I))

    def _land(self, item, by, message=None, squash_message=None):
        base, head = self._tip(item.base), item.sha
        tree = self._merged_tree(base, head)
        if self.project["squash_option"] == "always":
            head = item.extra["squash_commit_sha"] = self._commit(tree, squash_message or item.title, base)
        if self.project["merge_method"] != "ff":
            head = item.extra["merge_commit_sha"] = self._commit(tree, message or f"Merge {item.branch}", base, head)
        self.git(self.repository, "update-ref", f"refs/heads/{item.base}", head, base)
        self._become(item, by, "merged")
        self.pushed(self.repository, by)
        if item.base == "main":
            self._close_by(f"{item.title}\n{item.description}", by)

    # The API.

    def api(self, request):
        token = request.headers.get("private-token") or request.headers.get("authorization", "").removeprefix("Bearer ")
        for method, pattern, parameters, answer in _ROUTES if request.path.startswith(self._api) else ():
            if method == request.method and (match := pattern.fullmatch(request.path[len(self._api) :])):
                given = request.query | (request.json or {})
                try:
                    if not (login := self.passwords.get(token)):
                        raise Refused(401, "401 Unauthorized")
                    if unknown := given.keys() - parameters - ({"page", "per_page"} if method == "GET" else set()):
                        raise Refused(400, f"Unknown parameters: {sorted(unknown)}")
                    return self._reply(request, answer(self, login, given, *map(unquote, match.groups())))
                except Refused as refusal:
                    return Reply(refusal.args[0], {"message": refusal.args[1]})
        return Reply(404, {"error": "404 Not Found"})

    def _reply(self, request, answer):
        if isinstance(answer, Reply):
            return answer
        if request.method != "GET":
            return Reply(201 if request.method == "POST" else 200, json.dumps(answer).encode())
        headers = {"Content-Type": "application/json"}
        if isinstance(answer, list):
            page, size = int(request.query.get("page", 1)), min(int(request.query.get("per_page", 20)), 100)
            more = len(answer) > page * size
            headers |= {"X-Page": str(page), "X-Next-Page": str(page + 1) if more else ""}
            pages = {"first": 1} | ({"next": page + 1} if more else {})
            link = {rel: urlencode(request.query | {"page": number}) for rel, number in pages.items()}
            headers["Link"] = ", ".join(f'<{self.address}{request.path}?{link[rel]}>; rel="{rel}"' for rel in link)
            chosen = answer[(page - 1) * size : page * size]
            answer = [self._listed(entry) if isinstance(entry, Item) else entry for entry in chosen]
        body = json.dumps(answer).encode()
        headers["ETag"] = f'W/"{hashlib.sha256(body).hexdigest()[:32]}"'
        same = request.headers.get("if-none-match") == headers["ETag"]
        return Reply(304, b"", headers) if same else Reply(200, body, headers)

    def _json(self, item):
        shown = {"id": item.iid + 500_000, "iid": item.iid, "title": item.title, "state": item.state}
        shown |= {"description": item.description or None, "labels": sorted(item.labels)}
        shown |= {"created_at": _date(item.created), "updated_at": _date(item.updated)}
        shown |= {"author": self._user(item.author), "assignees": [self._user(login) for login in item.assignees]}
        shown |= {"user_notes_count": sum(not note["system"] for note in item.notes)}
        shown |= {"web_url": f"{self.site}/{PATH}/-/{item.kind}/{item.iid}"}
        if item.branch:
            shown |= {"source_branch": item.branch, "target_branch": item.base, "sha": item.sha}
            shown |= {"source_project_id": FORK_PROJECT if item.fork else PROJECT, "target_project_id": PROJECT}
            shown |= {"reviewers": [self._user(login) for login in item.reviewers], "draft": self._draft(item)}
            shown |= {"merge_commit_sha": None, "squash_commit_sha": None, "detailed_merge_status": "unchecked"}
        shown |= item.extra
        return shown | ({"head_pipeline": self._run(shown["head_pipeline"])} if "head_pipeline" in shown else {})

    def _listed(self, item):
        if not item.branch:
            return self._json(item)
        if item.cached[0] != (key := (item.updated, *item.labels, *item.assignees, *item.reviewers)):
            item.cached = key, {name: value for name, value in self._json(item).items() if name != "head_pipeline"}
        return item.cached[1]

    def _run(self, pipeline):
        return {name: value for name, value in pipeline.items() if name != "jobs"}

    def _at(self, kind, number):
        return _found(self.items[kind].get(int(number)), kind)

    def _sorted(self, items, given):
        state, order = given.get("state", "all"), given.get("order_by", "created_at")
        if state not in ("all", "opened", "closed", "merged") or order not in ("created_at", "updated_at"):
            raise Refused(400, "state or order_by does not have a valid value")
        chosen, moment = [item for item in items if state in ("all", item.state)], order.removesuffix("_at")
        return sorted(chosen, key=lambda item: (getattr(item, moment), item.iid), reverse=given.get("sort") != "asc")

    @_route("GET", "/user")
    def _get_user(self, by, given):
        return self._user(by)

    @_route("GET", "/users", "username")
    def _get_users(self, by, given):
        return [self._user(login) for login in list(self.users) if login.lower() == given["username"].lower()]

    @_route("GET", "/projects/([^/]+)")
    def _get_project(self, by, given, name):
        return _found(name.lower() in (PATH, str(PROJECT)) and self.project, "Project")

    @_route("GET", "members/all/([0-9]+)")
    def _get_member(self, by, given, number):
        login = next((login for login, known in self.users.items() if known == int(number)), None)
        member = _found(self.members.get(login) or self.inherited.get(login), "Member")
        return self._user(login) | {"expires_at": None, "membership_state": "active"} | member

    @_route("GET", "events")
    def _get_events(self, by, given):
        return self._activity[::-1]

    @_route("GET", "labels")
    def _get_labels(self, by, given):
        return list(self.labels.values())

    @_route("POST", "labels", "name color description")
    def _post_label(self, by, given):
        if self._level(by) < _REPORTER:
            raise Refused(403, "403 Forbidden")
        if given["name"] in self.labels:
            raise Refused(409, "Label already exists")
        if "," in given["name"] or not re.fullmatch(r"#([0-9a-fA-F]{3}){1,2}", given["color"]):
            raise Refused(400, {"title or color": ["is invalid"]})
        return self.labels.setdefault(given["name"], given)

    @_route("GET", "repository/branches/([^/]+)")
    def _get_branch(self, by, given, name):
        return {"name": name, "commit": {"id": _found(self._tip(name), "Branch")}}

    @_route("GET", "repository/commits/([0-9a-f]+)")
    def _get_commit(self, by, given, sha):
        line = self.git(self.repository, "rev-list", "--parents", "-1", sha, check=False)
        return {"id": sha, "parent_ids": _found(line, "Commit").split()[1:]}

    @_route("GET", "repository/commits/([0-9a-f]+)/statuses")
    def _get_statuses(self, by, given, sha):
        jobs = [job for run in self.pipelines if run["sha"] == sha for job in run["jobs"].values()]
        return [{name: value for name, value in job.items() if name != "log"} for job in jobs]

    @_route("GET", "pipelines", "sha")
    def _get_pipelines(self, by, given):
        ours = [run for run in reversed(self.pipelines) if run["project_id"] == PROJECT]
        return [self._run(run) for run in ours if given.get("sha") in (None, run["sha"])]

    @_route("GET", "jobs/([0-9]+)/trace")
    def _get_trace(self, by, given, number):
        jobs = [job for run in self.pipelines for job in run["jobs"].values() if job["id"] == int(number)]
        return Reply(200, _found([job for job in jobs if job["log"] is not None], "Job")[0]["log"].encode())

    @_route("GET", "issues", "state order_by sort author_id")
    def _get_issues(self, by, given):
        items = self.items["issues"].values()
        if "author_id" in given:
            items = [item for item in items if self.users[item.author] == int(given["author_id"])]
        return self._sorted(items, given)

    @_route("POST", "issues", "title description labels")
    def _post_issue(self, by, given):
        labels = _split(given.get("labels"))
        return self._json(self._open("issues", by, given["title"], given.get("description", ""), labels))

    @_route("GET", "merge_requests", "state order_by sort source_branch")
    def _get_pulls(self, by, given):
        items = self.items["merge_requests"].values()
        return self._sorted([item for item in items if given.get("source_branch") in (None, item.branch)], given)

    @_route("POST", "merge_requests", "source_branch target_branch title description")
    def _post_pull(self, by, given):
        if self._level(by) < _DEVELOPER:
            raise Refused(403, "403 Forbidden")
        branches = given["source_branch"], given["target_branch"]
        return self._json(self._propose(by, *branches, given["title"], given.get("description", "")))

    @_route("GET", _ITEM)
    def _get_item(self, by, given, kind, number):
        item = self._at(kind, number)
        if not item.branch or "detailed_merge_status" in item.extra:
            return self._json(item)
        # The first look after a push only starts the check.
        checked, item.checked = item.checked, (item.sha, self._tip(item.base))
        waiting = checked != item.checked and item.state == "opened"
        return self._json(item) | {"detailed_merge_status": "checking" if waiting else self._merge_status(item)}

    @_route("PUT", _ITEM, "title description add_labels remove_labels assignee_ids state_event")
    def _put_item(self, by, given, kind, number):
        item = self._at(kind, number)
        if not given:
            raise Refused(400, "at least one parameter must be provided")
        if self._level(by) < _REPORTER and by != item.author:
            raise Refused(403, "403 Forbidden")
        self._rewrite(item, by, given.get("title"), given.get("description"))
        self._relabel(item, by, _split(given.get("add_labels")), _split(given.get("remove_labels")))
        if "assignee_ids" in given:
            self._assign(item, by, [login for login, known in self.users.items() if known in given["assignee_ids"]])
        if "state_event" in given:
            self._become(item, by, {"close": "closed", "reopen": "opened"}[given["state_event"]])
        return self._json(item)

    @_route("GET", f"{_ITEM}/resource_(label|state|milestone)_events")
    def _get_resource_events(self, by, given, kind, number, what):
        return self._at(kind, number).events[what]

    @_route("GET", f"{_ITEM}/discussions")
    def _get_discussions(self, by, given, kind, number):
        threads = {}
        for note in self._at(kind, number).notes:
            thread = {"id": note["thread"], "individual_note": note["type"] is None, "notes": []}
            shown = {name: value for name, value in note.items() if name != "thread"}
            threads.setdefault(note["thread"], thread)["notes"].append(shown)
        return list(threads.values())

    @_route("POST", f"{_ITEM}/notes", "body")
    def _post_note(self, by, given, kind, number):
        return self._say(self._at(kind, number), by, given["body"])

    @_route("POST", f"{_ITEM}/discussions/([0-9a-f]+)/notes", "body")
    def _post_reply(self, by, given, kind, number, thread):
        item = self._at(kind, number)
        first = _found([note for note in item.notes if note["thread"] == thread], "Discussion")[0]
        first["type"] = first["type"] or "DiscussionNote"
        shared = {name: first[name] for name in ("type", "position", "internal") if name in first}
        return self._say(item, by, given["body"], thread=thread, **shared)

    @_route("PUT", f"{_ITEM}(?:/discussions/[0-9a-f]+)?/notes/([0-9]+)", "body")
    def _put_note(self, by, given, kind, number, which):
        item = self._at(kind, number)
        note = _found([note for note in item.notes if note["id"] == int(which)], "Note")[0]
        if note["system"] or note["author"]["username"] != by:
            raise Refused(403, "403 Forbidden")
        note |= {"body": self._execute(item, by, given["body"]), "updated_at": _date(time.time())}
        self._touch(item)
        return note

    @_route("GET", "merge_requests/([0-9]+)/reviewers")
    def _get_reviewers(self, by, given, number):
        item = self._at("merge_requests", number)
        since = {"created_at": _date(item.created)}
        return [{"user": self._user(login), "state": state, **since} for login, state in item.reviewers.items()]

    @_route("PUT", "merge_requests/([0-9]+)/merge", "sha merge_commit_message squash_commit_message squash")
    def _put_merge(self, by, given, number):
        item = self._at("merge_requests", number)
        if "sha" not in given:
            raise Refused(400, "This group requires a SHA")
        if self._level(by) < self.merge_level:
            raise Refused(401, "401 Unauthorized")
        if given["sha"] != item.sha:
            raise Refused(409, f"The head of the source branch is {item.sha}")
        if self._merge_status(item) != "mergeable":
            raise Refused(405, "405 Method Not Allowed")
        self._land(item, by, given.get("merge_commit_message"), given.get("squash_commit_message"))
        return self._json(item)


def _split(names):
    return [name.strip() for name in (names or "").split(",") if name.strip()]
