"""Which forge serves a repository. Only the last tests connect, and those to a loopback server."""

import asyncio
import os
from unittest.mock import patch

import pytest
from sites.github import GitHubSite

from deile._app.app import App
from deile._app.catalog import Catalog
from deile._app.forges import locate
from deile._app.runtime import Runtime
from deile.api import UsageError
from deile.testing.contracts import connected

WIDGETS = "github https://github.com acme/widgets"


@pytest.fixture
def detect(workspace, monkeypatch):
    """Keywords are variables; those in lower case have `DEILE_` in front."""
    workspace.commit({"README": "Read me.\n"})
    monkeypatch.chdir(workspace.project)

    async def look(url):
        app = App(Runtime(Catalog((), ())), {})
        async with app.runtime.cleanup:
            spec, address = await locate(app.catalog.forges, app.settings, app.git(), url)
        return f"{spec.name} {address.site} {address.path}" if address else spec.name

    def detect(origin=None, url=None, **variables):
        if origin:
            workspace.git("config", "remote.origin.url", origin)
        given = {name if name.isupper() else f"DEILE_{name.upper()}": value for name, value in variables.items()}
        with patch.dict(os.environ, workspace.env | given, clear=True):
            return asyncio.run(look(url))

    return detect


@pytest.fixture
def site(tmp_path):
    site = GitHubSite(tmp_path / "site")
    yield site
    site.stop()


@pytest.mark.parametrize(
    ("origin", "found"),
    [
        ("https://github.com/acme/widgets", WIDGETS),
        ("https://github.com/acme/widgets.git/", WIDGETS),
        ("https://someone:word@github.com:443/acme/widgets.git", WIDGETS),
        ("HTTPS://GitHub.COM/Acme/Widgets.git", "github https://github.com Acme/Widgets"),
        ("http://github.com/acme/widgets", WIDGETS),
        ("git://github.com/acme/widgets.git", WIDGETS),
        ("git@github.com:acme/widgets.git", WIDGETS),
        ("github.com:/acme/widgets", WIDGETS),
        ("ssh://git@github.com:22/acme/widgets.git", WIDGETS),
        ("git@gitlab.com:group/sub/widgets.git", "gitlab https://gitlab.com group/sub/widgets"),
        (None, "local"),
        ("/srv/git/widgets.git", "local"),
        ("../github.com/acme/widgets", "local"),
        ("https://git.test/acme/widgets", "local"),
        ("https://github.com.git.test/acme/widgets", "local"),
        ("https://github.com@git.test/acme/widgets", "local"),
        ("https://git.test/github.com/acme/widgets", "local"),
        ("https://github.com:8443/acme/widgets", "local"),
    ],
)
def test_by_the_host_of_the_remote(detect, origin, found):
    assert detect(origin) == found


@pytest.mark.parametrize(
    ("hosts", "origin", "site"),
    [
        ("Git.Test", "git@git.test:acme/widgets.git", "https://git.test"),
        ("one.test, git.test", "https://git.test/acme/widgets", "https://git.test"),
        ("git.test:8443", "https://git.test:8443/acme/widgets", "https://git.test:8443"),
        ("git.test:8443", "ssh://git@git.test:2222/acme/widgets", "https://git.test:8443"),
        ("git.test:8443", "https://git.test/acme/widgets", None),
        ("git.test:8443", "https://git.test:9443/acme/widgets", None),
        ("http://[::1]:3000/", "http://[::1]:3000/acme/widgets", "http://[::1]:3000"),
        ("https://git.test/Hub/", "https://git.test/Hub/acme/widgets.git", "https://git.test/Hub"),
        ("https://git.test/hub", "git@git.test:acme/widgets.git", "https://git.test/hub"),
        ("https://git.test/hub", "https://git.test/hubs/acme/widgets", None),
        ("git.test", "https://github.com/acme/widgets", None),
    ],
)
def test_by_a_host_that_the_user_named(detect, hosts, origin, site):
    assert detect(origin, github_host=hosts) == (f"github {site} acme/widgets" if site else "local")


def test_two_forges_on_one_host_are_told_apart(detect):
    hosts = {"github_host": "git.test:8443", "gitea_host": "https://git.test/tea"}
    assert detect("https://git.test/tea/acme/widgets", **hosts) == "gitea https://git.test/tea acme/widgets"
    assert detect("https://git.test:8443/acme/widgets", **hosts) == "github https://git.test:8443 acme/widgets"


@pytest.mark.parametrize(
    ("origin", "variables", "found"),
    [
        ("git@github.com:acme/widgets", {"forge_kind": "local"}, "local"),
        ("git@github.com:acme/widgets", {"forge_kind": "GitHub"}, WIDGETS),
        ("git@github.com:me/fork", {"forge_repo": "acme/widgets"}, WIDGETS),
        ("git@gitlab.com:me/mirror", {"forge_kind": "github", "forge_repo": "acme/widgets"}, WIDGETS),
        ("git@gitlab.com:me/mirror", {"forge_repo": "https://github.com/acme/widgets"}, WIDGETS),
        ("git@gitlab.com:me/fork", {"forge_repo": "acme/widgets"}, "gitlab https://gitlab.com acme/widgets"),
        (None, {"forge_repo": "acme/widgets"}, WIDGETS),
        (None, {"pipeline_repo": "acme/widgets"}, WIDGETS),
        (None, {"forge_repo": "a/b/c", "GITHUB_TOKEN": "x"}, "gitlab https://gitlab.com a/b/c"),
        (None, {"forge_repo": "a/b", "GITLAB_TOKEN": "x"}, "gitlab https://gitlab.com a/b"),
        (None, {"forge_repo": "acme/widgets", "GITLAB_TOKEN": "x", "GITHUB_APP_ID": "1"}, WIDGETS),
        (None, {"forge_repo": "a/b", "gitea_host": "git.test", "GITHUB_TOKEN": "x"}, "gitea https://git.test a/b"),
    ],
)
def test_by_the_settings_and_the_shape_of_the_path(detect, origin, variables, found):
    assert detect(origin, **variables) == found


@pytest.mark.parametrize(
    ("origin", "variables", "said"),
    [
        (None, {"forge_kind": "githib"}, "Did you mean 'github'"),
        (None, {"forge_kind": "github"}, "Set forge.repo"),
        (None, {"forge_kind": "gitea", "forge_repo": "a/b"}, "Set DEILE_GITEA_HOST"),
        ("git@git.test:a/b", {"forge_kind": "github"}, "git.test is not a known forge.*DEILE_GITHUB_HOST"),
        (None, {"forge_repo": "https://git.test/a/b"}, "git.test is not a known forge"),
        (None, {"forge_kind": "github", "forge_repo": "a/b/c"}, "not the path of a repository"),
        (None, {"forge_kind": "github", "forge_repo": "a/.."}, "not the path of a repository"),
        (None, {"forge_kind": "github", "forge_repo": "a/b?c"}, "not the path of a repository"),
        ("git@git.test:a/b", {"github_host": "ftp://git.test"}, "host names or base URLs"),
    ],
)
def test_a_mistake_is_named(detect, origin, variables, said):
    with pytest.raises(UsageError, match=said):
        detect(origin, **variables)


def test_a_url_is_served_only_on_a_known_host(detect):
    assert detect(url="https://github.com/acme/widgets", forge_kind="local") == WIDGETS
    with pytest.raises(UsageError, match="not a known forge"):
        detect(url="https://git.test/acme/widgets")


def test_an_untrusted_project_cannot_name_a_host(detect, workspace):
    workspace.write({".env": "DEILE_GITHUB_HOST=git.test\n"})
    workspace.write({".deile/settings.json": '{"forge": {"github_host": "git.test"}}'})
    assert detect("https://git.test/acme/widgets") == "local"


def test_every_checkout_of_a_repository_has_the_same_key(workspace, site):
    workspace.commit({"README": "Read me.\n"})
    workspace.env |= {name: site.env[name] for name in ("DEILE_GITHUB_HOST", "GITHUB_TOKEN")}
    keys = set()
    for origin in (f"{site.address}/acme/widgets.git", "git@127.0.0.1:Acme/Widgets"):
        workspace.git("config", "remote.origin.url", origin)
        with connected(workspace) as forge:
            keys.add((forge.key, forge.account))
    assert keys == {(f"{site.address.removeprefix('http://')}/acme/widgets", "deile-one")}
