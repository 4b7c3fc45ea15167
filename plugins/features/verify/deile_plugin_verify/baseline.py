"""The base's own test run, which tells what a change can be blamed for."""

import re
from collections.abc import Sequence

from deile.internal import BaseUnusable, one_line
from deile_plugin_verify import config, outcomes
from deile_plugin_verify.runs import Runner
from deile_plugin_verify.testing import NO_REPORT, NO_TEST
from deile_plugin_verify.text import cause_in
from deile_support.text import summarise_list
from deile_support.verification import Baseline, CommandResult

_NOT_RUNNABLE = (126, 127)
# No change to the project's own files supplies an installed package, or the network.
_NEEDS_SETUP = re.compile(
    r"^.*(Cannot find (module|package) '[^./]|EAI_AGAIN|ENOTFOUND|Could not resolve host|failure in name resolution).*",
    re.MULTILINE,
)


async def make_baseline(runner: Runner, base: str) -> Baseline:
    """Runs the tests on the base, and returns their results.

    Raises `BaseUnusable` if no change could be proven on this base.
    """
    results = await runner.run(base, baseline=True)
    proposed = runner.source.commands[1] if runner.source.commands else ()
    for result in results:
        # A proposed command may be a script that the change adds.
        if not (result.command in proposed and result.code in _NOT_RUNNABLE):
            _check_usable(result)
    failing = outcomes.names(outcomes.failing(outcomes.tests_of(results)))
    return Baseline(tuple(results), tuple(failing), _summary(results, failing))


def _check_usable(result: CommandResult) -> None:
    """Raises `BaseUnusable` if the result shows that the base's tests cannot run.

    A failing test is no obstacle: it may be the very bug that is to be fixed.
    """
    tests = result.tests or ()
    if result.problem == NO_TEST:
        return  # The change may add the missing target.
    if result.problem == NO_REPORT and result.code == 0:
        fault = outcomes.describe_failure(result)
        cause = "The command succeeded, so it found no tests to run, or does not write a report where one is expected."
    elif result.kind == "build" or result.problem or (result.code in _NOT_RUNNABLE and not tests):
        fault, cause = outcomes.describe_failure(result), cause_in(result.output)
    elif len(tests) > 1 and all(test.outcome == "error" for test in tests):
        fault, cause = f"{outcomes.quoted(result)} cannot load any test", cause_in(tests[0].output)
    elif result.tests is None and result.code != 0 and (missing := _NEEDS_SETUP.search(result.output)):
        fault, cause = outcomes.describe_failure(result), one_line(missing[0], 300)
    else:
        return
    advice = f"Fix that on the base, or set {config.SETUP.key} and {config.VERIFY.key}. Tests have no network."
    raise BaseUnusable("\n".join(filter(None, [f"The base's tests cannot run: {fault}.", cause, advice])))


def _summary(results: Sequence[CommandResult], failing: Sequence[str]) -> str:
    if not results:
        return "No tests were found."
    sentences = []
    for result in results:
        if result.tests is not None:
            sentences.append(f"On the base, {outcomes.quoted(result)}: {outcomes.describe_counts(result.tests)}.")
        elif outcomes.went_wrong(result):
            sentences.append(f"On the base, {outcomes.describe_failure(result)}.")
        else:
            sentences.append(f"On the base, {outcomes.quoted(result)} passes.")
    if failing:
        sentences.append(f"Already failing: {summarise_list(failing)}.")
    return " ".join(sentences)
