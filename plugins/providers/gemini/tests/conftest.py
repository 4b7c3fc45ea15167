import pytest

from deile.api import Settings
from deile.internal import Credentials
from deile_plugin_gemini import deile_providers, deile_settings
from deile_plugin_gemini.provider import Gemini


@pytest.fixture
def provider(tmp_path, monkeypatch, server):
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = Settings(deile_settings(), {}, tmp_path, {})
    return lambda url=server.url, key="the-key": Gemini(deile_providers()[0], Credentials(key, url), settings)
