"""Handing a disputed acceptance test to a person, once its author has reconsidered and the change still fails it."""

import re

from deile.internal import one_line
from deile_plugin_pipeline.invariants import required
from deile_plugin_pipeline.state.acceptance import Acceptance
from deile_plugin_pipeline.state.values import Check, Dispute
from deile_support.text import summarise_list
from deile_support.verification import ProofResult


def disputed_failures(acceptance: Acceptance, result: ProofResult) -> tuple[str, ...]:
    """The tests that an approval would overrule. Empty if the dispute has no bearing on this result."""
    dispute = acceptance.dispute_for_person
    last = result.checks[-1]
    if not dispute or last.outcome != "failed":
        return ()
    has_only_exit_code = last.name == "verify" and not any(result.tests.values())
    if last.name != "acceptance" and not has_only_exit_code:
        return ()
    named = tuple(name for name in last.names if is_about(dispute, name))
    return named or last.names or (dispute.test or "the disputed test",)


def is_about(dispute: Dispute, test: str) -> bool:
    """Runners and models write the same test in different ways, such as `a.b.test_c` and `a/b.py::test_c`."""
    short_name = re.escape(dispute.test.rpartition("::")[2].strip())
    return bool(re.search(rf"(?<!\w){short_name}(?!\w)", test))


def question_for_person(acceptance: Acceptance, failure: Check, tests: tuple[str, ...]) -> Check:
    dispute = required(acceptance.dispute_for_person, "a dispute")
    reply = f' Its author says: "{one_line(acceptance.authors_reply, 300)}"' if acceptance.authors_reply else ""
    text = (
        f"The change fails a disputed acceptance test: {summarise_list(tests)}."
        " Approve if the test is wrong, or reject if it is right."
        f' The implementer says: "{one_line(dispute.reason, 300)}"{reply}'
    )
    return Check(name="dispute", outcome="person", text=text, output=failure.output, names=tests)
