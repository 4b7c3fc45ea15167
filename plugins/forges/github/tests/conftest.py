import pytest
from sites.github import GitHubSite

from deile.testing.contracts import connected


@pytest.fixture
def site(tmp_path):
    site = GitHubSite(tmp_path / "site")
    yield site
    site.stop()


@pytest.fixture
def user(workspace, site):
    workspace.commit({"README": "Read me.\n"})
    workspace.env |= site.env
    return workspace


@pytest.fixture
def forge(user):
    with connected(user) as forge:
        yield forge


@pytest.fixture
def refuse(site):
    """`refuse("GET", "/user", reply)` sends `reply` to every GET whose path ends in /user."""

    def arrange(method, ending, reply):
        site.before = lambda request: reply if request.method == method and request.path.endswith(ending) else None

    return arrange
