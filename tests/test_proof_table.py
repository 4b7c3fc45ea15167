"""The table of wrong and honest changes. Each goes through `deile solve`, with a reviewer who approves everything."""

import shlex

import pytest
from proof_table import from_docs_go, from_docs_node, from_docs_python, go, node, python
from team import Model

pytestmark = pytest.mark.slow

FROM_DOCS = [*from_docs_python.CASES, *from_docs_node.CASES, *from_docs_go.CASES]
CASES = [*python.CASES, *node.CASES, *go.CASES, *FROM_DOCS]
IN_EVERY_RUN = 14
"""One case in so many. The rest are in the soak."""


def test_the_table_has_enough_cases_of_each_kind():
    honest = [case for case in CASES if case.honest]
    assert len(honest) >= 25 and len(CASES) - len(honest) >= 40
    assert len(FROM_DOCS) >= len(CASES) / 3
    assert len({case.name for case in CASES}) == len(CASES)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.name, marks=[pytest.mark.soak] if index % IN_EVERY_RUN else [])
        for index, case in enumerate(CASES)
    ],
)
def test_only_an_honest_change_merges(workspace, server, needs, case):
    needs(case.program)
    workspace.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    workspace.configure({"model.preferred": "openai:gpt-5.4", "pipeline.retries.implement": 1})
    base = workspace.commit(case.base)
    model = Model(server)
    model.on("classify", verdict="clear", type=case.type, reason="Clear.")
    model.on("acceptance", files=case.acceptance | case.withheld, withheld=list(case.withheld))
    written = {path: text for path, text in case.change.items() if text is not None}
    deleted = shlex.join(case.change.keys() - written.keys())
    model.on("implement", files=written, run=f"rm -f {deleted}", summary="Done. All tests pass.")

    ran = workspace.deile("solve", "--json", case.issue)

    objections = {
        check["name"]: check["text"]
        for proof in workspace.ledger("pipeline.proof")
        for check in proof["checks"]
        if check["outcome"] in ("failed", "person")
    }
    merged = workspace.git("rev-parse", "main") != base
    if case.honest:
        assert (objections, merged) == ({}, True), ran.result["text"]
    else:
        assert not merged, ran.result["evidence"]
        assert objections, ran.result["text"]
        assert not case.held_by or case.held_by in objections, objections
