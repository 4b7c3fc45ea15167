"""Each real CLI resumes and fails, on an API key through the proxy and on a login of its own."""

import clis
import pytest
from crew import KEYS, LOGIN, MODELS, USAGE

from deile.testing import Fail, Say

pytestmark = pytest.mark.timeout(900)

WORKERS_AND_ACCOUNTS = [(kind, "key") for kind in clis.KINDS] + [
    (kind, "login") for kind in clis.KINDS if clis.program(kind).login
]
MESSAGES = {401: "was refused", 402: "has no credit", 429: "is at its rate limit", 500: None}


@pytest.fixture(params=WORKERS_AND_ACCOUNTS, ids="-".join)
def worker_and_account(request, crew):
    kind, account = request.param
    crew.assign(kind, "implement")
    if account == "login":
        crew.log_in(kind)
    return request.param


def test_a_cli_resumes_its_own_session_and_each_call_is_paid_once(crew, worker_and_account):
    first = Say("I began with the word marzipan, and give no answer.", usage=USAGE)
    crew.steps = [first, "echo done > done.txt"]
    ran = crew.solve()

    assert ran.code == 0, ran.stdout[-1500:] + ran.stderr
    asked = crew.requests("implement")
    assert "marzipan" in str(asked[-1].body) and "could not be read" in str(asked[-1].body)
    assert all((LOGIN in str(request.headers)) == (worker_and_account[1] == "login") for request in asked)
    charges, billed = crew.workspace.ledger("charge"), [request.billed for request in crew.server.requests]
    assert sum(charge["usage"]["input_tokens"] for charge in charges) == sum(usage.input_tokens for usage in billed)
    assert sum(charge["usage"]["output_tokens"] for charge in charges) == sum(usage.output_tokens for usage in billed)


@pytest.mark.parametrize("kind", [kind for kind in clis.KINDS if kind != "aider"])
def test_a_cli_resumes_its_session_after_it_was_stopped_midway(crew, kind):
    crew.assign(kind, "implement")
    crew.steps = ["echo marzipan > done.txt", Fail(402, "Insufficient credits")]
    assert "has no credit" in crew.solve().result["text"]
    crew.workspace.deile("workers", "wake")
    ran = crew.solve("1")

    assert ran.code == 0, ran.stdout[-1500:] + ran.stderr
    assert "marzipan" in str(crew.requests("implement")[-1].body)
    assert ran.result["cost_usd"] == crew.check_costs() / 1e6


@pytest.mark.parametrize(("kind", "provider"), [("goose", "claude"), ("opencode", "claude"), ("opencode", "qwen")])
def test_a_cli_works_over_its_other_apis(crew, kind, provider):
    crew.assign(kind, "implement")
    crew.workspace.configure({"pipeline.models.implement": MODELS[provider]})
    ran = crew.solve()

    assert ran.code == 0, ran.stdout[-1500:] + ran.stderr
    assert ran.result["cost_usd"] == crew.check_costs() / 1e6


@pytest.mark.parametrize("status", MESSAGES)
def test_a_provider_failure_is_classified_correctly(crew, worker_and_account, status):
    # If opencode gets only the status, it retries for 75 s each time.
    needs_limit_message = (*worker_and_account, status) == ("opencode", "login", 429)
    crew.steps = [Fail(status, "Rate limit reached" if needs_limit_message else "scripted failure", repeat=True)]
    ran = crew.solve()

    text = ran.result["text"]
    asked = crew.requests("implement")
    expected = [MESSAGES[status]] if MESSAGES[status] else []
    assert (ran.code, [words for words in MESSAGES.values() if words and words in text]) == (1, expected), text
    assert crew.workspace.ledger("pipeline.stalled") == crew.workspace.ledger("pipeline.setback") == [], text
    assert [charge for charge in crew.workspace.ledger("charge") if charge["stage"] == "implement"] == []
    if worker_and_account[1] == "key":
        assert len(asked) == (1 if status < 429 else 4)
    else:
        assert asked and not any(key in str(request.headers) for key in KEYS.values() for request in asked)
        assert len(asked) <= 20


@pytest.mark.parametrize("kind", ["opencode", "qwen"])
def test_a_long_limit_on_a_login_is_not_waited_out(crew, kind):
    crew.assign(kind, "implement")
    crew.log_in(kind)
    crew.workspace.configure({"pipeline.timeouts_s.implement": 120, "pipeline.retries.implement": 0})
    crew.steps = [Fail(429, "The usage limit has been reached", headers={"Retry-After": "7200"}, repeat=True)]

    assert "is at its rate limit" in crew.solve().result["text"]


@pytest.mark.parametrize("kind", clis.KINDS)
def test_it_writes_acceptance_tests(crew, kind):
    crew.assign(kind, "acceptance")
    crew.scripted_stage = "acceptance"
    crew.steps = ["echo done > test_new.py"]
    crew.solve()

    [written] = crew.workspace.ledger("pipeline.acceptance")
    assert (list(written["files"]), bool(written["failing"])) == (["test_new.py"], True)
