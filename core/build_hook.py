"""Adds the support package to the core's wheel, so that any of DEILE's plugins can be installed beside it."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SupportPackage(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = Path(self.root).parent / "support" / "deile_support"
        if package.is_dir():  # A source distribution has its own copy.
            build_data["force_include"][str(package)] = package.name
