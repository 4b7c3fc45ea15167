"""Python imports this at start-up. It makes each test runner that a command starts leave a report of its own.

It runs in the project's interpreter, which may be as old as Python 3.6.
"""

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

HERE = Path(__file__).parent


def load_module(spec: Any) -> Any:
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class UnittestFinder:
    """Waits for unittest to be imported, so that other programs start as fast as before."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "unittest":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or not hasattr(spec.loader, "path"):
            return None
        load = spec.loader.exec_module

        def load_and_add_reporter(module: ModuleType) -> None:
            load(module)
            reporter = load_module(
                importlib.util.spec_from_file_location("deile_unittest", str(HERE / "deile_unittest.py"))
            )
            reporter.install(HERE.parent)

        spec.loader.exec_module = load_and_add_reporter
        return spec


def run_shadowed_sitecustomize() -> None:
    others = [entry for entry in sys.path if Path(entry) != HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None:
        load_module(spec)


# A process that a test starts belongs to that test, so it writes no report of its own.
if not (os.environ.get("PYTEST_CURRENT_TEST") or os.environ.get("DEILE_UNITTEST_RUNNING")):
    os.environ["DEILE_PYTEST_RUN"] = str(os.getpid())
    sys.meta_path.insert(0, UnittestFinder())
run_shadowed_sitecustomize()
