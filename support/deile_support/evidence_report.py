"""The evidence for a change in Markdown: a verdict, a summary to take in at a glance, and the rest collapsed.

Whatever a check says is shown as code, since it can quote users, tests and models.
"""

from collections.abc import Iterable, Sequence

from deile_support.evidence import FAIL_BEFORE, MAX_NAMES, OUTCOME_MARKS, REASON_WIDTH, Evidence, Verdict
from deile_support.forge_text import escape_for_forge
from deile_support.markdown import code_block, code_span, sentence, truncate_middle
from deile_support.verification import CheckResult

# In bytes, once escaped. With the verdict and the diffstat, they stay well below GitHub's 65,536 for a comment.
_SUMMARY_BYTES = 14_000
_CHECKS_BYTES = 14_000
_OUTPUTS_BYTES = 16_000
_DIFFSTAT_BYTES = 8_000
# In characters.
_NAME_WIDTH = 150
_TEXT_WIDTH = 1_500
_OUTPUT_SIZE = 3_000

_NAMES_SHOWN = 5
_PROBLEMS_SHOWN = 5
_WORST_FIRST = ("failed", "person", "reviewer", "passed")
_COUNTS = {"passed": "passed", "failed": "failed", "error": "could not be loaded", "skipped": "skipped"}
# The checks that the summary always shows, in its order.
_ALWAYS_SHOWN = (
    *FAIL_BEFORE,
    *("acceptance", "withheld", "no_acceptance", "noticed", "baseline", "unchecked", "ci", "review", "approval"),
)
# What a check's `names` are, by its name and whether it passed.
_LABELS = {
    **{(name, True): "Failed before, pass now" for name in FAIL_BEFORE},
    ("fixed", True): "Old tests that failed before, and pass now",
    ("acceptance", True): "Acceptance tests that pass",
    ("acceptance", False): "Acceptance tests that fail",
    ("withheld", True): "Withheld examples that pass",
    ("withheld", False): "Withheld examples that fail",
    ("noticed", False): "No test notices",
    ("baseline", True): "Already failing or flaky on the base",
}


def as_markdown(evidence: Evidence) -> str:
    """It fits in a comment on any forge, whatever the evidence holds."""
    checks = sorted(evidence.checks, key=lambda check: _WORST_FIRST.index(check.outcome))
    check_lines = (_bullet(check, sentence(check.text, _TEXT_WIDTH)) for check in checks)
    outputs = (_output(check) for check in checks if check.output.strip())
    diffstat = [code_block(truncate_middle(evidence.diffstat, _OUTPUT_SIZE))] if evidence.diffstat else []
    paragraphs = [
        _verdict_line(evidence.verdict),
        _fit(_summary(evidence, checks), _SUMMARY_BYTES, "\n", "Lines"),
        f"<details><summary>Evidence for {evidence.head[:12]} on {evidence.base[:12]}: all checks</summary>",
        _fit(check_lines, _CHECKS_BYTES, "\n", "Checks"),
        _fit(outputs, _OUTPUTS_BYTES, "\n\n", "Outputs"),
        _fit(diffstat, _DIFFSTAT_BYTES, "\n\n", "Lists of changed files"),
        "</details>",
    ]
    return "\n\n".join(filter(None, paragraphs))


def _verdict_line(verdict: Verdict) -> str:
    reason = sentence(verdict.cause.text, REASON_WIDTH) if verdict.cause else ""
    headline = f"**{OUTCOME_MARKS[verdict.outcome].symbol}{verdict.headline}**"
    return " ".join(filter(None, [headline, verdict.detail, reason]))


def _summary(evidence: Evidence, worst_first: Sequence[CheckResult]) -> list[str]:
    cause = evidence.verdict.cause
    told_by_verdict = cause if cause and len(cause.text) <= REASON_WIDTH else None
    problems = [
        check
        for check in worst_first
        if check.outcome != "passed" and check.name not in _ALWAYS_SHOWN and check is not told_by_verdict
    ]
    lines = [_bullet(check, sentence(check.text)) for check in problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"- Further checks that need attention: {len(problems) - _PROBLEMS_SHOWN:,}.")
    lines.append(f"- **Tests:** {_test_counts(evidence)}")
    lines += [_labelled(check) for name in _ALWAYS_SHOWN for check in evidence.named(name)]
    if evidence.cost:
        lines.append(f"- **Cost so far:** {evidence.cost}")
    return lines


def _test_counts(evidence: Evidence) -> str:
    counts = [f"{evidence.tests[key]:,} {words}" for key, words in _COUNTS.items() if evidence.tests.get(key)]
    if counts:
        return ", ".join(counts)
    return "no results for single tests" if evidence.named("verify", "baseline") else "no results"


def _labelled(check: CheckResult) -> str:
    """Without names, as in a proof by an older release, only the check's own words say what was shown."""
    label = _LABELS.get((check.name, check.outcome == "passed"))
    if not (label and check.names):
        return _bullet(check, sentence(check.text, _TEXT_WIDTH))
    line = f"**{label}:** {_names(check.names)}"
    return f"- {line}" if check.name == "baseline" else _bullet(check, line)


def _names(names: Sequence[str]) -> str:
    shown = ", ".join(code_span(name, _NAME_WIDTH) for name in names[:_NAMES_SHOWN])
    if len(names) <= _NAMES_SHOWN:
        return shown
    at_least = "at least " if len(names) >= MAX_NAMES else ""
    return f"{shown} and {at_least}{len(names) - _NAMES_SHOWN} more"


def _bullet(check: CheckResult, markdown: str) -> str:
    return f"- {OUTCOME_MARKS[check.outcome].symbol}{markdown}"


def _output(check: CheckResult) -> str:
    output = code_block(truncate_middle(check.output, _OUTPUT_SIZE))
    return f"Output of {code_span(check.name, _NAME_WIDTH)}:\n\n{output}"


def _posted_size(text: str) -> int:
    return len(escape_for_forge(text).encode(errors="replace"))


def _fit(blocks: Iterable[str], room: int, separator: str, noun: str) -> str:
    """The blocks that fit in `room` bytes, and how many do not. None is cut, which could leave a fence open."""
    kept = []
    left_out = 0
    for block in blocks:
        if len(block) <= room and (size := _posted_size(block + separator)) <= room:
            kept.append(block)
            room -= size
        else:
            left_out += 1
    text = separator.join(kept)
    return f"{text}\n\n{noun} left out for lack of room: {left_out:,}.".lstrip() if left_out else text
