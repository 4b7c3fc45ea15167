"""The fields of the implementer's brief."""

from deile.api import BaseUnusable
from deile_plugin_pipeline.markdown import block
from deile_plugin_pipeline.steps import briefing, environment
from deile_plugin_pipeline.steps.delivering import commit_habit
from deile_plugin_pipeline.steps.job import Job

_FAILURES_SHOWN = 30
_NO_TESTS = (
    "No tests were detected in this project. If it has some, or you add some, say how they run by adding"
    ' `"commands": {"setup": ["..."], "verify": ["..."]}` to your answer. Code tries them, and a person confirms them.'
)


async def fields(job: Job) -> dict[str, str]:
    kind = job.progress.scope.kind
    return {
        "commands": await _commands(job),
        "limits": _limits(job),
        "commits": await commit_habit(job),
        "feedback": _feedback(job),
        "requests": briefing.requests(job),
        "type": kind or "request",
        "role": briefing.role(job, "debugger" if kind == "bug" else "developer"),
    }


async def _commands(job: Job) -> str:
    try:
        baseline = await environment.baseline(job)
    except BaseUnusable as error:
        if job.round.role == "issue":
            raise
        return f"The tests cannot run at present:\n\n{block(str(error))}"  # A request may be only a question.
    gates = [gate.command for gate in job.policy.gates if gate.command]
    commands = [*(result.command for result in baseline.results), *gates]
    parts = [block("\n".join(commands))] if commands else []
    if not baseline.results:
        return "\n\n".join([*parts, _NO_TESTS])
    parts.append(f"What they need is installed in your clone already. {baseline.summary}")
    if one_test := [result.test_one for result in baseline.results if result.test_one]:
        parts += ["To run one test:", block("\n".join(one_test))]
    if baseline.failing:
        failing = block("\n".join(baseline.failing[:_FAILURES_SHOWN]))
        parts += ["These fail without your change. You are not blamed for them, so fix only what is asked:", failing]
    return "\n\n".join(parts)


def _limits(job: Job) -> str:
    sentences = ["You can write only in your clone and in $TMPDIR. In the proof, tests have no network."]
    sentences.append("A new dependency waits for a person, so prefer those that the project has.")
    if seconds := job.policy.routes["implement"].timeout_s:
        time = f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:g} seconds"
        sentences.append(f"You have {time} from now.")
    return " ".join(sentences)


def _feedback(job: Job) -> str:
    setbacks, work = job.progress.setbacks, job.progress.work
    if not setbacks:
        return ""
    parts = ["## The last attempt", f"Its author wrote:\n\n{block(work.summary)}"] if work and work.summary else []
    reasons = (f"{setback.text}\n\n{block(setback.output)}" if setback.output else setback.text for setback in setbacks)
    return "\n\n".join([*parts, "## Why the last attempt failed", *dict.fromkeys(reasons)])
