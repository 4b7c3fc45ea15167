"""Telling an old test whose expected value is corrected from one that is loosened."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from deile_plugin_verify import outcomes, paths
from deile_plugin_verify.comparison import Comparison
from deile_plugin_verify.old_code import OldCodeRun
from deile_plugin_verify.runs import Overlay
from deile_support.verification import CommandResult

_LITERAL = re.compile(r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|-?\b\d[\d_.]*+|\b(?:[Tt]rue|[Ff]alse)\b)""")
_MAX_LINES = 20_000


async def only_corrects(run: OldCodeRun, altered: Sequence[str], old_tests_on_new_code: Comparison) -> bool:
    """Whether the old tests, with nothing changed but single values, pass on the new code and fail on the old.

    All else that the change does to them is left out. Or an assertion that it adds could cover for one that it loosens.
    """
    change = run.tests.change
    if any(paths.is_snapshot(path) or path not in run.tests.files or change.paths[path] != "M" for path in altered):
        return False
    corrected = {}
    for path in altered:
        old, new = [await change.git("cat-file", "blob", f"{end}:{path}") + "\n" for end in (change.base, change.tree)]
        corrected[path] = with_corrected_values(old, new)
    broken = [test for key, test in old_tests_on_new_code.broken.items() if key not in run.flaky]
    only = outcomes.files_of(broken)

    async def compare(reverted: Sequence[str]) -> Comparison:
        results = await run.runner.run(run.commit, overlay=Overlay(change.base, reverted, corrected), only=only)
        return Comparison.of(run.base_vs_change.baseline, results, only)

    # Tests are counted and not matched by name, for a name can hold the expected value.
    def passing(results: Sequence[CommandResult]) -> int:
        return sum(not only or test.file in only for test in outcomes.passing(outcomes.tests_of(results)).values())

    on_new_code = await compare([*run.tests.files, *run.harness])
    if on_new_code.command_failure() or on_new_code.test_failure(run.flaky):
        return False
    if min(passing(on_new_code.results), passing(run.base_vs_change.results)) < passing(run.base_vs_change.baseline):
        return False
    on_old_code = await compare(list(change.paths))
    return sum(test.outcome == "failed" for test in on_old_code.broken.values()) >= len(broken)


def with_corrected_values(old: str, new: str) -> str:
    """`old`, with each line replaced that `new` rewrites by changing one string, number or boolean."""
    lines, new_lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    if max(len(lines), len(new_lines)) > _MAX_LINES:
        return old
    for kind, start, end, new_start, new_end in SequenceMatcher(None, lines, new_lines).get_opcodes():
        candidates = new_lines[new_start:new_end] if kind == "replace" else []
        for index in range(start, end):
            if match := next((line for line in candidates[:50] if _differs_in_one_value(lines[index], line)), None):
                candidates = candidates[candidates.index(match) + 1 :]
                lines[index] = match
    return "".join(lines)


def _differs_in_one_value(old: str, new: str) -> bool:
    old_parts, new_parts = _LITERAL.split(old), _LITERAL.split(new)
    same_code = old_parts[::2] == new_parts[::2]
    return same_code and sum(one != other for one, other in zip(old_parts, new_parts, strict=True)) == 1
