import pytest
from sites.gitlab import GitLabSite

from deile.testing.contracts import connected


@pytest.fixture
def site(tmp_path, request):
    site = GitLabSite(tmp_path / "gitlab", getattr(request, "param", ""))
    yield site
    site.stop()


@pytest.fixture
def gitlab(workspace, site):
    workspace.env |= site.env
    with connected(workspace) as forge:
        yield forge
