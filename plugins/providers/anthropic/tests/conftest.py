import pytest

from deile.api import Settings
from deile.internal import Credentials
from deile_plugin_anthropic import deile_providers
from deile_plugin_anthropic.provider import Anthropic


@pytest.fixture
def provider(tmp_path, monkeypatch, server):
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = Settings([], {}, tmp_path, {})
    return lambda url=server.url, key="the-key": Anthropic(deile_providers()[0], Credentials(key, url), settings)
