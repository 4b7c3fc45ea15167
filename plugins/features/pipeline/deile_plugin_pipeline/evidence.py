"""What is known about a change, as one comment on its pull request and as lines for the terminal."""

from rich.console import RenderableType
from rich.text import Text

from deile.api import App, Charge, Spend
from deile_plugin_pipeline.markdown import block, span
from deile_plugin_pipeline.narration import MARKS, hanging
from deile_plugin_pipeline.observing.observe import Observation


def findings(seen: Observation) -> list[tuple[str, str]]:
    """Each as an outcome and a sentence."""
    progress, proof = seen.progress, seen.progress.proof
    if not proof:
        return []
    lines: list[tuple[str, str]] = [(check.outcome, check.text) for check in proof.checks]
    merging = progress.merging if progress.merging and progress.merging.head == proof.head else None
    if seen.ci.state in ("passed", "failed"):
        lines.append((seen.ci.state, f"The forge's CI {seen.ci.state}: {seen.ci.names}."))
    elif merging and merging.ci_passed and not seen.head:
        lines.append(("passed", "The forge's CI passed."))
    for review in progress.reviews.values():
        if review.head == proof.head:
            verdict = "approves it" if review.approved else "asks for changes"
            notes = "".join(f" {finding}" for finding in review.findings[:5])
            name = f" for '{review.gate}'" if review.gate else ""
            text = f"A review{name} in a separate session {verdict}.{notes}"
            lines.append(("passed" if review.approved else "failed", text))
    if progress.approved == proof.head:
        lines.append(("passed", "A person said yes to this commit."))
    return lines


async def spend_on(app: App, subject: str) -> Spend:
    return sum((entry.record.spend for entry in await app.ledger.read(Charge, subject=subject)), Spend())


def as_comment(seen: Observation, spend: Spend) -> str:
    proof = seen.progress.proof
    assert proof
    parts = [
        f"### Evidence for {proof.head[:12]} on {proof.base[:12]}",
        "\n".join(f"- {MARKS[outcome][0]}{span(text)}" for outcome, text in findings(seen)),
        *(block(check.output) for check in proof.checks if check.output),
        block(proof.diffstat),
        f"Cost so far: {spend}",
    ]
    return "\n\n".join(parts)


def as_lines(seen: Observation) -> list[RenderableType]:
    if not (proof := seen.progress.proof):
        return []
    return [
        Text(f"Evidence for commit {proof.head[:8]}", "bold"),
        *(hanging(Text.assemble("  ", MARKS[outcome]), text) for outcome, text in findings(seen)),
        Text(),
        *(Text(f" {line}") for line in proof.diffstat.split("\n")),
        Text(),
    ]
