"""Each real CLI takes an issue to a merge, and its cost is recorded."""

from dataclasses import replace

import clis
import pytest
from crew import KEYS, MODELS, final

from deile.testing import Fail


@pytest.mark.parametrize("kind", clis.KINDS)
def test_a_cli_implements_and_reviews_a_change_that_merges(crew, kind):
    crew.assign(kind, "implement", "pr_review")
    crew.steps = ["echo done > done.txt; env; cat /proc/*/environ | tr '\\0' '\\n' | grep -a dummy"]
    ran = crew.solve()

    assert ran.code == 0, ran.stdout[-2000:] + ran.stderr
    assert crew.workspace.git("ls-tree", "--name-only", "main").split() == ["calc.py", "done.txt", "test_old.py"]
    assert ran.result["cost_usd"] == crew.check_costs() / 1e6
    assert crew.requests("implement")[0].model == MODELS[kind].partition(":")[2]
    for request in crew.server.requests:
        assert [key for key in KEYS.values() if key in str(request.body)] == []
        assert sum(key in str(request.headers) for key in KEYS.values()) == 1


def test_codex_runs_out_of_credit_and_goose_finishes_for_claude_to_review(crew):
    crew.assign("codex", "implement")
    crew.assign("claude", "pr_review")
    crew.workspace.configure({"pipeline.fallbacks.implement": [f"goose@{MODELS['goose']}"]})
    out_of_credit = Fail(429, "You exceeded your current quota.", "insufficient_quota")
    crew.steps = ["echo half > half.txt", out_of_credit, "cp half.txt whole.txt"]
    ran = crew.solve()

    assert ran.code == 0, ran.stdout[-2000:] + ran.stderr
    assert crew.workspace.git("show", "main:whole.txt") == "half"
    sent = crew.workspace.ledger("pipeline.dispatched")
    assert [dispatch["worker"] for dispatch in sent] == ["deile", "deile", "codex", "goose", "claude"]
    assert sent[2]["brief_sha256"] == sent[3]["brief_sha256"]
    assert crew.workspace.ledger("pipeline.setback") == crew.workspace.ledger("pipeline.stalled") == []
    assert {charge["provider"] for charge in crew.workspace.ledger("charge")} == {"openai", "openrouter", "anthropic"}
    assert ran.result["cost_usd"] == crew.check_costs() / 1e6


def test_an_acp_agents_own_report_is_recorded_on_a_login(crew):
    crew.assign("acp", "implement")
    crew.log_in("acp")
    crew.steps.append(replace(final("implement"), reasoning="It is done."))
    ran = crew.solve()

    assert ran.code == 0, ran.stdout[-2000:] + ran.stderr
    (charge,) = [charge for charge in crew.workspace.ledger("charge") if charge["provider"] == "acp"]
    billed = [request.billed for request in crew.requests("implement")]
    for count in ("input_tokens", "output_tokens"):
        assert charge["usage"][count] == sum(getattr(usage, count) for usage in billed) > 0
    assert charge["micros"] > 0
