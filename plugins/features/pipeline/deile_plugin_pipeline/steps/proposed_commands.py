"""Where no tests are detected, the implementer proposes commands. Code tries them, and a person confirms them once."""

from functools import partial

from deile.api import CheckResult, ProofResult, Verification
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.steps import environment
from deile_plugin_pipeline.steps.job import Job


async def awaiting_approval(job: Job) -> records.Commands | None:
    proposal = job.progress.work and job.progress.work.commands
    if not proposal or job.round.role != "issue" or (await environment.baseline(job)).results:
        return None
    return proposal


async def try_out(job: Job, proposal: records.Commands) -> CheckResult:
    """With no network, for until a person approves them they are only a model's words."""
    verification, source = Verification.of(job.app), await environment.source(job)
    needed = await environment.for_worker(job, job.head)
    commands = [*proposal.setup, *proposal.verify]
    results = await verification.run(source, job.head, needed, commands, progress=partial(job.say, "verify"))
    last = results[-1]
    if last.code != 0 and len(results) > len(proposal.setup):
        return CheckResult("commands", "failed", f"The proposed test command `{last.command}` fails.", last.output)
    text = f"No tests were detected. The implementer proposes to run them with {_listed(proposal.verify)}"
    if proposal.setup:
        text += f", after the set-up {_listed(proposal.setup)}, which may use the network once it is approved"
    tried = "They pass on this commit." if last.code == 0 else f"With no network, `{last.command}` fails."
    kept = "If you approve, they prove this change and later ones in this repository."
    return CheckResult("commands", "person", f"{text}. {tried} {kept}", last.output)


async def keep_if_they_work(job: Job, result: ProofResult) -> None:
    approved = job.progress.approved_setup
    commands = approved and approved.unapproved_commands
    passed = any(check.name == "verify" and check.outcome == "passed" for check in result.checks)
    if commands and passed:
        await Verification.of(job.app).confirm_commands(job.forge.key, commands.setup, commands.verify)


def _listed(commands: tuple[str, ...]) -> str:
    return " and ".join(f"`{command}`" for command in commands)
