"""Reading the user's branches with GitPython."""

import os
import subprocess
import sys

from deile_plugin_local.refs import RefReader


def test_loose_and_packed_branches_are_read(workspace):
    workspace.commit({"a": "a"})
    workspace.git("branch", "packed")
    workspace.git("pack-refs", "--all")
    workspace.commit({"b": "b"})
    refs = RefReader(workspace.project / ".git", os.environ["PATH"])

    for branch in ("main", "packed"):
        assert refs.resolve(f"refs/heads/{branch}") == workspace.git("rev-parse", branch)
    assert [refs.resolve(f"refs/heads/{branch}") for branch in ("missing", "not..valid")] == [None, None]


def test_importing_gitpython_does_not_run_a_git_inside_the_project(workspace):
    marker = workspace.home / "marker"
    workspace.commit({"bin/git": f"#!/bin/sh\n: > {marker}\n"})
    (workspace.project / "bin/git").chmod(0o755)
    env = workspace.env | {"PATH": f"{workspace.project}/bin:{workspace.env['PATH']}"}
    code = "import os; from deile_plugin_local.refs import RefReader; RefReader('.git', os.environ['PATH'])"

    subprocess.run([sys.executable, "-c", code], cwd=workspace.project, env=env, check=True)

    assert not marker.exists()
