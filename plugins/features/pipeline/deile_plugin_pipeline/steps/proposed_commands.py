"""If no tests are detected, the implementer proposes test commands. They are tried, and a person approves them once."""

from functools import partial

from deile_plugin_pipeline.state.values import Commands
from deile_plugin_pipeline.steps import environment
from deile_plugin_pipeline.steps.job import Job
from deile_support.verification import CheckResult, ProofResult, Verification


async def awaiting_approval(job: Job) -> Commands | None:
    """The implementer's proposal, if the project has no test commands yet."""
    implementation = job.progress.implementation
    if not (implementation and implementation.commands and job.progress.is_issue_round):
        return None
    has_test_commands = bool((await environment.baseline(job)).results)
    return None if has_test_commands else implementation.commands


async def try_commands(job: Job, proposal: Commands) -> CheckResult:
    """They are confined as tests are, because no person has approved them yet."""
    source = await environment.source(job)
    environment_spec = await environment.for_worker(job, job.head)
    commands = [*proposal.setup, *proposal.verify]
    results = await Verification.of(job.app).run(
        source, job.head, environment_spec, commands, progress=partial(job.say, "verify")
    )
    last = results[-1]
    got_past_setup = len(results) > len(proposal.setup)  # Set-up may fail only because it needs the network.
    if last.code != 0 and got_past_setup:
        return CheckResult("commands", "failed", f"The proposed test command `{last.command}` fails.", last.output)
    text = f"No tests were detected. The implementer proposes to run them with {_join(proposal.verify)}"
    if proposal.setup:
        text += f", after the set-up {_join(proposal.setup)}, which may use the network once it is approved"
    outcome = "They pass on this commit." if last.code == 0 else f"With no network, `{last.command}` fails."
    consequence = "If you approve, they are used to prove this change and later ones in this repository."
    return CheckResult("commands", "person", f"{text}. {outcome} {consequence}", last.output)


async def confirm_if_passed(job: Job, result: ProofResult) -> None:
    """Once approved commands have passed, store them as the repository's test commands."""
    approved = job.progress.approved_setup
    commands = approved.unapproved_commands if approved else None
    passed = any(check.name == "verify" and check.outcome == "passed" for check in result.checks)
    if commands and passed:
        await Verification.of(job.app).confirm_commands(job.forge.key, commands.setup, commands.verify)


def _join(commands: tuple[str, ...]) -> str:
    return " and ".join(f"`{command}`" for command in commands)
