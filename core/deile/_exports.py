"""Modules whose names are imported on first use, so that a command loads only what it needs."""

import re
from importlib import import_module
from pathlib import Path

_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


class LazyExports:
    """The names that a package's `__init__.pyi` imports. That file is the one list of them."""

    def __init__(self, package: str, init_file: str) -> None:
        self._package = package
        self._sources: dict[str, tuple[str, str]] = {}
        for module, names in _IMPORT.findall(Path(f"{init_file}i").read_text("utf-8")):
            for name, alias in re.findall(r"(\w+)(?: as (\w+))?", names):
                self._sources[alias or name] = (module, name)

    @property
    def names(self) -> list[str]:
        return sorted(self._sources)

    def load(self, name: str) -> object:
        if name not in self._sources:
            raise AttributeError(f"module '{self._package}' has no attribute '{name}'")
        module, original = self._sources[name]
        return getattr(import_module(module), original)
