from deile.testing import Workspace, call


def test_a_result_starts_with_the_status(workspace: Workspace) -> None:
    good, bad = workspace.use_tools(
        call("bash_execute", command="echo out; echo err >&2"), call("bash_execute", command="echo no; exit 3")
    )
    assert (good["ok"], good["text"]) == (True, "Exit code 0\nout\nerr")
    assert (bad["ok"], bad["text"]) == (False, "Exit code 3\nno")
