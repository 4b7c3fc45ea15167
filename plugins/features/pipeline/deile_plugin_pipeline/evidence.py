"""The evidence for a change: its checks, CI, reviews and approval, for the pull request and for the terminal."""

from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from deile.internal import Charge, Ledger, Spend
from deile_plugin_pipeline.markdown import code_block, code_span
from deile_plugin_pipeline.narration import OUTCOME_MARKS, hanging_indent
from deile_plugin_pipeline.observing.observation import Observation
from deile_plugin_pipeline.state import records

_FINDINGS_SHOWN = 5


class EvidenceLine(NamedTuple):
    outcome: str
    text: str


def evidence_lines(observed: Observation) -> list[EvidenceLine]:
    progress = observed.progress
    proof = progress.proof
    if not proof:
        return []
    lines = [EvidenceLine(check.outcome, check.text) for check in proof.checks]
    merge_request = progress.merge_request
    if observed.ci.state in ("passed", "failed"):
        lines.append(EvidenceLine(observed.ci.state, f"The forge's CI {observed.ci.state}: {observed.ci.names}."))
    elif not observed.head and merge_request and merge_request.head == proof.head and merge_request.ci_passed:
        lines.append(EvidenceLine("passed", "The forge's CI passed."))  # CI is not read again after the merge.
    lines += [_review_line(review) for review in progress.reviews.values() if review.head == proof.head]
    if progress.approved_commit == proof.head:
        lines.append(EvidenceLine("passed", "A person approved this commit."))
    return lines


def _review_line(review: records.Reviewed) -> EvidenceLine:
    subject = f"A review for '{review.gate}'" if review.gate else "A review"
    verdict = "approves the change" if review.approved else "asks for changes"
    findings = "".join(f" {finding}" for finding in review.findings[:_FINDINGS_SHOWN])
    outcome = "passed" if review.approved else "failed"
    return EvidenceLine(outcome, f"{subject} in a separate session {verdict}.{findings}")


async def total_spend(ledger: Ledger, subject: str) -> Spend:
    return sum((entry.record.spend for entry in await ledger.read(Charge, subject=subject)), Spend())


def as_comment(observed: Observation, spend: Spend) -> str:
    proof = observed.proof
    bullets = [f"- {OUTCOME_MARKS[line.outcome].symbol}{code_span(line.text)}" for line in evidence_lines(observed)]
    paragraphs = [
        f"### Evidence for {proof.head[:12]} on {proof.base[:12]}",
        "\n".join(bullets),
        *(code_block(check.output) for check in proof.checks if check.output),
        code_block(proof.diffstat),
        f"Cost so far: {spend}",
    ]
    return "\n\n".join(paragraphs)


def for_terminal(observed: Observation) -> list[RenderableType]:
    proof = observed.progress.proof
    if not proof:
        return []
    return [
        Text(f"Evidence for commit {proof.head[:8]}", "bold"),
        *(
            hanging_indent(Text.assemble("  ", OUTCOME_MARKS[outcome]), text)
            for outcome, text in evidence_lines(observed)
        ),
        Text(),
        *(Text(f" {line}") for line in proof.diffstat.split("\n")),
        Text(),
    ]
