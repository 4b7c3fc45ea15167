"""A repository with one bug, and the steps of a model that works on it."""

import pytest
from sites.github import GitHubSite
from sites.gitlab import GitLabSite
from team import BUGGY, FIXED, NEW_TEST, OLD_TEST, PRICES, VERIFY, Team

from deile.testing import Say, answer, call


class Project:
    buggy, fixed, old_test, new_test = BUGGY, FIXED, OLD_TEST, NEW_TEST

    def __init__(self, workspace, server):
        self.workspace, self.server = workspace, server
        self.base = workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST, "notes.txt": "notes\n"})
        workspace.configure({"pipeline.verify": [VERIFY], "model.preferred": "openai:gpt-5.4"})
        workspace.configure({"model.catalog": PRICES})
        server.script(answer("follow_ups", issues=[], repeat=True), answer("acceptance", repeat=True))

    def attempt(self, files, *, before=None, summary="Done.", **fields):
        """One round of the implementer, which writes these files and answers."""
        calls = [call("write_file", file_path=path, content=text) for path, text in files.items()]
        reads = [call("read_file", file_path=path) for path in files]
        steps = [Say("", [*reads, *calls], when="Stage: implement\n", before=before)] if files else []
        self.server.script(*steps, answer("implement", summary=summary, **fields))

    def fix(self, **more):
        self.attempt({"calc.py": FIXED, "test_new.py": NEW_TEST}, **more)

    def solve(self, what="double(5) gives 7", *options, kind="bug", approve=True):
        self.server.script(answer("classify", verdict="clear", type=kind, reason="Clear.", repeat=True))
        if approve:
            self.server.script(answer("pr_review", verdict="approve", repeat=True))
        return self.workspace.deile("solve", "--json", what, *options)

    def briefs(self, stage):
        """Each brief that a worker was given for this stage."""
        first = [request.prompt for request in self.server.requests if not request.results]
        return [prompt for prompt in first if prompt.startswith(f"Stage: {stage}\n")]

    @property
    def calls(self):
        """To the model, but for the one that follows each merge."""
        return sum(not request.prompt.startswith("Stage: follow_ups") for request in self.server.requests)

    @property
    def unmoved(self):
        return self.workspace.git("rev-parse", "main") == self.base

    def on_main(self, path):
        return self.workspace.git("show", f"main:{path}") + "\n"


@pytest.fixture
def project(workspace, server):
    return Project(workspace, server)


@pytest.fixture
def team(request, workspace, server, tmp_path):
    """On GitHub's loopback server, or with `@on_both` on GitLab's too."""
    site = {"github": GitHubSite, "gitlab": GitLabSite}[getattr(request, "param", "github")](tmp_path / "forge")
    yield Team(workspace, server, site)
    site.stop()
