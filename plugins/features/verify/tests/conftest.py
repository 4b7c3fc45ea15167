import pytest

BUGGY = "def double(n):\n    return n + 2\n"
FIXED = "def double(n):\n    return n * 2\n"
OLD_TEST = "from calc import double\n\ndef test_two():\n    assert double(2) == 4\n"
NEW_TEST = "from calc import double\n\ndef test_five():\n    assert double(5) == 10\n"


class Project:
    """A Python project with one bug, and a person who works on it with `deile verify` and no key."""

    buggy, fixed = BUGGY, FIXED
    fix = {"calc.py": FIXED, "test_new.py": NEW_TEST}  # noqa: RUF012

    def __init__(self, workspace):
        self.workspace = workspace
        workspace.env.pop("OPENAI_API_KEY", None)
        workspace.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        workspace.commit({"calc.py": BUGGY, "test_old.py": OLD_TEST})

    def branch(self, files):
        self.workspace.git("switch", "--quiet", "--force-create", "topic", "main")
        self.workspace.commit(files)
        self.workspace.git("switch", "--quiet", "main")

    def verify(self, *arguments):
        ran = self.workspace.deile("verify", "--json", *arguments)
        assert ran.stdout, ran.stderr
        return ran

    def prove(self, files, *options):
        """The exit code, and the text of each check by its name and outcome."""
        self.branch(files)
        ran = self.verify("topic", *options)
        self.result = ran.result
        return ran.code, {(check["name"], check["outcome"]): check["text"] for check in ran.result["checks"]}

    def base_failure(self):
        ran = self.verify()
        [check] = ran.result["checks"]
        assert (ran.code, check["outcome"]) == (1, "failed")
        return check["text"]


@pytest.fixture
def project(workspace):
    return Project(workspace)
