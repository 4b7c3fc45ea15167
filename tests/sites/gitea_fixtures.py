"""Fixtures for a conftest.py to import: `from sites.gitea_fixtures import gitea, gitea_site`."""

import os

import pytest

from sites.gitea import Gitea, GiteaSite, NotInstalled, program


@pytest.fixture(scope="session")
def gitea():
    """A running Gitea. Where there is no way to get one the test is skipped, but in CI it fails."""
    try:
        program()
    except NotInstalled as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    with Gitea() as running:
        yield running


@pytest.fixture
def gitea_site(gitea):
    return GiteaSite(gitea)
