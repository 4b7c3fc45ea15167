"""A fault put into a real project, inflection by Janne Vanhala, and fixed by a model that is scripted over HTTP."""

import subprocess
import sys
import tarfile

import pytest

from deile.testing import Say, answer, call

MODULE = "inflection/__init__.py"
RIGHT, FAULT, HALF_RIGHT = "number % 100 in (11, 12, 13)", "number in (11, 12)", "number in (11, 12, 13)"


@pytest.mark.timeout(900)
def test_a_fix_merges_only_once_the_projects_own_tests_pass(online, server, tmp_path):
    fetch = ["download", "--no-deps", "--no-binary", "inflection", "--dest", tmp_path, "inflection==0.5.1"]
    subprocess.run([sys.executable, "-m", "pip", *fetch], check=True, capture_output=True)
    with tarfile.open(tmp_path / "inflection-0.5.1.tar.gz") as package:
        files = {item.name.partition("/")[2]: package.extractfile(item).read() for item in package if item.isfile()}
    original = files[MODULE].decode()
    online.commit(files | {MODULE: original.replace(RIGHT, FAULT)})

    def attempt(old, new):
        edit = call("edit_file", file_path=MODULE, patches=[{"find": old, "replace": new}])
        steps = [call("find_in_files", query="def ordinal"), call("read_file", file_path=MODULE), edit]
        return Say("", steps, when="Stage: implement\n"), answer("implement", summary="All tests pass.")

    server.script(
        answer("classify", verdict="clear", type="bug", reason="A wrong suffix."),
        *attempt(FAULT, HALF_RIGHT),
        *attempt(HALF_RIGHT, RIGHT),
        answer("acceptance"),
        answer("pr_review", verdict="approve"),
    )
    ran = online.deile("solve", "ordinalize(113) gives 113rd, so test_ordinalize fails", "--model", "openai:gpt-5.4")

    assert ran.code == 0, ran.stderr
    assert (online.project / MODULE).read_text() == original
    assert any("test_ordinalize[111-111th]" in request.prompt for request in server.requests)
    assert " passed, 0 failed" in " ".join(ran.stdout.split())
    assert "on the old code, and pass on the new" in ran.stdout
    assert online.git("status", "--porcelain") == ""
