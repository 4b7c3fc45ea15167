"""Having the verify plugin prove a commit, and recording what it found."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

from deile.api import BaseUnusable, Change, CheckResult, ProofRequest, ProofResult, Verification
from deile_plugin_pipeline.policy import digest
from deile_plugin_pipeline.state.records import Check, Proof
from deile_plugin_pipeline.steps import environment, proposed_commands
from deile_plugin_pipeline.steps.job import Halt, Job

_CI_FILES = (
    ".github/workflows",
    ".gitea/workflows",
    ".forgejo/workflows",
    ".gitlab-ci.yml",
    ".circleci",
    ".buildkite",
    ".woodpecker",
    ".woodpecker.yml",
    ".drone.yml",
    ".travis.yml",
    "Jenkinsfile",
    "azure-pipelines.yml",
)
_CONFLICT = "The change conflicts with its base, which is now merged into the clone. Resolve the conflict markers."


async def verify(job: Job) -> None:
    def report(check: CheckResult) -> None:
        job.say("verify", check.text, check.outcome)
        if check.outcome == "failed":
            job.narrator.excerpt(check.output)

    change = await Change.between(job.mirror.git, job.base, job.head)
    moved = "" if change.fork == job.base else f", combined with the base at {job.base[:8]}"
    job.say("verify", f"Proving {job.head[:8]} in a fresh checkout{moved}")
    if change.tree and not change.paths and not await change.is_empty():
        how = f"If it was merged by hand, delete the branch {job.round.branch}; if not, close the issue."
        raise Halt(f"The base holds this change already. {how}")
    proposal = await proposed_commands.awaiting_approval(job) if change.tree else None
    if change.tree is None or proposal:
        check = await proposed_commands.try_out(job, proposal) if proposal else CheckResult("diff", "failed", _CONFLICT)
        report(check)
        result = ProofResult((check,))
    else:
        request = await _request(job, job.base, job.head)
        result = await Verification.of(job.app).prove(request, partial(job.say, "verify"), report)
        await proposed_commands.keep_if_they_work(job, result)
    ci_files = await job.mirror.git("ls-tree", job.base, "--", *_CI_FILES)
    await job.record(
        Proof(
            head=job.head,
            base=job.base,
            tree=change.tree,
            checks=tuple(Check(**asdict(check)) for check in result.checks),
            diffstat=await change.diffstat(),
            terms=job.policy.terms,
            behind=change.fork != job.base,
            ci_files=ci_files and digest(ci_files),
            tests=dict(result.tests),
            altered_tests=result.altered_tests,
            unapproved_dependencies=result.unapproved_dependencies,
            unapproved_commands=proposal if result.checks[-1].outcome == "person" else None,
        )
    )


async def check_merged(job: Job, commit: str) -> Sequence[CheckResult]:
    """The tests and gates on a commit of the base branch, compared with the commit before it."""
    before = await job.mirror.git.resolve(f"{commit}^") or commit
    try:
        return await Verification.of(job.app).check_merged(
            await _request(job, before, commit), partial(job.say, "merge")
        )
    except BaseUnusable as error:
        return [CheckResult("setup", "failed", "Its tests cannot run.", str(error))]


async def _request(job: Job, base: str, head: str) -> ProofRequest:
    progress, approved = job.progress, job.progress.approved_setup
    # Set-up runs the commit's own code with the network, so an approval holds for one commit.
    judged = progress.updated.was if progress.updated and progress.updated.head == head else head
    return ProofRequest(
        await environment.source(job),
        base,
        head,
        kind=progress.scope.kind or "",
        claims=[(claim.text, claim.command) for claim in progress.delivered_claims],
        gates=[gate for gate in job.policy.gates if gate.command],
        protected=job.policy.protected,
        approved_dependencies=approved.unapproved_dependencies if approved and approved.head == judged else (),
    )
