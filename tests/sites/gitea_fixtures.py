"""Fixtures for a conftest.py to import: `from sites.gitea_fixtures import gitea, gitea_site`."""

import pytest

from sites.gitea import Gitea, GiteaSite


@pytest.fixture(scope="session")
def gitea():
    with Gitea() as running:
        yield running


@pytest.fixture
def gitea_site(gitea):
    return GiteaSite(gitea)
