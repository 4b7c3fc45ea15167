"""The project's settings for pytest."""

import posixpath
import re
from dataclasses import dataclass

from deile_plugin_python.files import Table, read_ini, read_toml, strings, table
from deile_plugin_python.manifest import Manifest

# pytest stops at an option that no installed plugin knows.
_PLUGIN_OPTIONS = {
    r"--cov|--no-cov": "pytest-cov",
    r"-n|--numprocesses|--dist": "pytest-xdist",
    r"--timeout": "pytest-timeout",
    r"--benchmark": "pytest-benchmark",
    r"--ds\b|--reuse-db|--no-?migrations": "pytest-django",
    r"--asyncio-mode": "pytest-asyncio",
}
_PLUGIN_SETTINGS = {"asyncio_mode": "pytest-asyncio", "django_settings_module": "pytest-django"}


@dataclass(frozen=True)
class PytestConfig:
    exists: bool
    settings: Table

    def words(self, setting: str) -> list[str]:
        return " ".join(strings(self.settings.get(setting))).split()

    @property
    def testpaths(self) -> list[str]:
        return [posixpath.normpath(path) for path in self.words("testpaths")]

    @property
    def plugins(self) -> list[str]:
        """The pytest plugins that these settings need."""
        options = self.words("addopts")
        by_option = []
        for pattern, plugin in _PLUGIN_OPTIONS.items():
            if any(re.match(pattern, option) for option in options):
                by_option.append(plugin)
        by_setting = [name for setting, name in _PLUGIN_SETTINGS.items() if setting in self.settings]
        return [*self.words("required_plugins"), *by_option, *by_setting]


def read_pytest_config(manifest: Manifest) -> PytestConfig:
    """Reads the first file that has pytest settings, searching in the same order as pytest."""
    project = manifest.project
    candidates = [
        *(read_toml(project, name).get("pytest", {}) for name in ("pytest.toml", ".pytest.toml") if project.has(name)),
        *(read_ini(project, name).get("pytest", {}) for name in ("pytest.ini", ".pytest.ini") if project.has(name)),
        manifest.tool("pytest").get("ini_options", manifest.tool().get("pytest")),
        read_ini(project, "tox.ini").get("pytest"),
        manifest.setup_cfg.get("tool:pytest"),
    ]
    found = next((candidate for candidate in candidates if candidate is not None), None)
    return PytestConfig(found is not None, {name.lower(): value for name, value in table(found).items()})
