"""How often the whole test suite runs when eight independent issues are queued at once, with the default settings.

The project's own conftest.py logs each run of pytest. The model is scripted.
"""

import sys
import tempfile
from pathlib import Path

from deile.testing import ModelServer, Workspace

sys.path.insert(0, str(Path(__file__).parents[1]))
from team import NOVA, Model

ISSUES, TARGET = 8, 12
# No change touches test_old.py, so a run of selected files leaves it out.
CONFTEST = """
def pytest_collection_finish(session):
    is_full = any(item.path.name == "test_old.py" for item in session.items)
    with open({log!r}, "a") as log:
        log.write("full\\n" if is_full else "selected\\n")
"""


def count_full_runs(user: Workspace, server: ModelServer) -> int:
    log = user.home.parent / "runs" / "log"
    log.parent.mkdir()
    user.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    user.configure({"model.preferred": "openai:gpt-5.4", "pipeline.status_port": 0})
    user.configure({"sandbox.writable": [str(log.parent)]})
    user.commit({"conftest.py": CONFTEST.format(log=str(log)), "test_old.py": "def test_old():\n    assert True\n"})
    model = Model(server)
    for factor in range(2, ISSUES + 2):
        name = f"times_{factor}"
        code = f"def {name}(n):\n    return n * {factor}\n"
        test = f"from {name} import {name}\n\ndef test_{name}():\n    assert {name}(10) == {factor * 10}\n"
        model.on("implement", f": Add {name}\n", files={f"{name}.py": code, f"test_{name}.py": test})
        user.open_issue(f"Add {name}", "", NOVA)
    ran = user.deile("pipeline", "run", "--until-idle", "--json")
    if len(ran.result["finished"]) != ISSUES:
        raise RuntimeError(f"Not every change was merged: {ran.result}")
    return log.read_text().split().count("full")


def main() -> int:
    with tempfile.TemporaryDirectory() as directory, ModelServer() as server:
        runs = count_full_runs(Workspace(Path(directory), server), server)
    print(f"{ISSUES} independent issues at once: {runs} full test runs, the baseline included (target {TARGET})")
    return int(runs > TARGET)


if __name__ == "__main__":
    sys.exit(main())
