"""Asking the verify plugin to prove a commit, and recording the result."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial

from deile.internal import BaseUnusable, one_line
from deile_plugin_pipeline.policy import digest
from deile_plugin_pipeline.state.acceptance import Acceptance
from deile_plugin_pipeline.state.progress import Progress
from deile_plugin_pipeline.state.records import Proof
from deile_plugin_pipeline.state.values import BlockReason, Check
from deile_plugin_pipeline.steps import acceptance_files, disputes, environment, proposed_commands
from deile_plugin_pipeline.steps.errors import Halt
from deile_plugin_pipeline.steps.job import Job
from deile_support.change import Change
from deile_support.ci_files import OWN_JOB
from deile_support.text import summarise_list
from deile_support.verification import (
    ASKS_FOR_TESTS,
    AcceptanceTests,
    CheckResult,
    ProofRequest,
    ProofResult,
    Verification,
)

# Fewer than the CI files that hold a push: a leftover file of another CI system must not make a merge wait for checks.
_SIGNS_OF_CI = (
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
_CONFLICT = CheckResult(
    "diff",
    "failed",
    "The change conflicts with its base, which is now merged into the clone. Resolve the conflict markers.",
)


async def verify(job: Job, change: Change) -> None:
    """`change` is the pull request's commit on the current base."""

    def report(check: CheckResult) -> None:
        job.say("verify", check.text, check.outcome)
        if check.outcome == "failed":
            job.narrator.show_excerpt(check.output)

    is_behind = change.fork != job.base
    combined = f", combined with the base at {job.base[:8]}" if is_behind else ""
    job.say("verify", f"Proving {job.head[:8]} in a fresh checkout{combined}")
    if change.tree and not change.paths and not await change.is_empty():
        raise Halt(
            BlockReason.ALREADY_IN_BASE,
            "The base already contains this change."
            f" If it was merged by hand, delete the branch {job.round.branch}. If not, close the issue.",
        )

    proposal = await proposed_commands.awaiting_approval(job) if change.tree else None
    if change.tree is None or proposal:
        only_check = await proposed_commands.try_commands(job, proposal) if proposal else _CONFLICT
        report(only_check)
        result = ProofResult((only_check,))
    else:
        result = await prove(job, job.head, report)
        await proposed_commands.confirm_if_passed(job, result)

    checks = [Check(**asdict(check)) for check in result.checks]
    disputed_tests = disputes.disputed_failures(job.progress.acceptance, result)
    if disputed_tests:
        checks[-1] = disputes.question_for_person(job.progress.acceptance, checks[-1], disputed_tests)
    if job.progress.is_issue_round and change.tree and not proposal:
        checks = [*_notes_on_acceptance(job.progress.acceptance), *checks]

    ci_files = await _ci_files(job)
    await job.record(
        Proof(
            head=job.head,
            base=job.base,
            tree=change.tree,
            checks=tuple(checks),
            diffstat=await change.diffstat(),
            terms=job.policy.proof_digest,
            behind=is_behind,
            ci_files=digest(ci_files) if ci_files else "",
            tests=dict(result.tests),
            altered_tests=result.altered_tests,
            unapproved_dependencies=result.unapproved_dependencies,
            unapproved_commands=proposal if result.checks[-1].outcome == "person" else None,
            disputed_tests=disputed_tests,
        )
    )


async def _ci_files(job: Job) -> str:
    """A listing of the base's CI configuration. Empty if it has none but the pipeline's own job."""
    git = job.mirror.git
    files = (await git("ls-tree", "-r", "--name-only", job.base, "--", *_SIGNS_OF_CI)).splitlines()
    if len(files) == 1 and files[0] == ".gitlab-ci.yml":
        lines = (await git("cat-file", "blob", f"{job.base}:{files[0]}")).splitlines()
        files = [line for line in lines if line.strip() not in ("", "include:") and not line.startswith("#")]
    if all(OWN_JOB in name for name in files):
        return ""
    return await git("ls-tree", job.base, "--", *_SIGNS_OF_CI)


async def prove(job: Job, commit: str, report: Callable[[CheckResult], None]) -> ProofResult:
    progress = job.progress
    is_last_attempt = len(progress.failed_attempts) >= job.policy.retries("implement")
    may_send_back = progress.is_issue_round and not is_last_attempt
    texts = filter(None, (progress.scope.human_text, progress.scope.text))
    request = replace(
        await _proof_request(job, job.base, commit),
        issue="\n".join(f"{text.title}\n{text.body}" for text in texts),
        acceptance=await _acceptance_tests(job),
        done_commands=progress.done_commands,
        ask_person=progress.checks_sent_back if may_send_back else ASKS_FOR_TESTS,
    )
    return await Verification.of(job.app).prove(request, partial(job.say, "verify"), report)


async def _acceptance_tests(job: Job) -> AcceptanceTests | None:
    acceptance = job.progress.acceptance
    tests = acceptance.tests
    if not (tests and acceptance.has_tests):
        return None
    return AcceptanceTests(
        await acceptance_files.texts_on_base(job, tests.base, acceptance.given),
        await acceptance_files.texts_on_base(job, tests.base, acceptance.withheld),
        names=tests.names,
        fail_on_base=bool(tests.failing),
        overruled=acceptance.overruled,
    )


def _notes_on_acceptance(acceptance: Acceptance) -> list[Check]:
    """What makes the acceptance tests weaker evidence than usual."""
    notes = []
    if not acceptance.has_tests:
        reason = acceptance.tests.untestable if acceptance.tests else "The work began without that stage."
        notes.append(("no_acceptance", f"There are no acceptance tests. {one_line(reason, 300)}"))
    if dispute := acceptance.reconsidered:
        outcome = "changed the tests" if acceptance.was_corrected else "kept it"
        objection = f'An implementer disputed {one_line(dispute.test)}: "{one_line(dispute.reason, 300)}"'
        notes.append(("disputed", f"{objection} Its author {outcome}."))
    if acceptance.revealed:
        names = summarise_list(sorted(acceptance.revealed))
        advice = "Check that the change does not treat them as special cases."
        notes.append(
            ("revealed", f"An earlier attempt failed the withheld examples in {names}, and saw them. {advice}")
        )
    return [Check(name=name, outcome="reviewer", text=text) for name, text in notes]


async def proof_applies(job: Job, proof: Proof, change: Change) -> bool:
    """Whether `change`, which is the proven commit on another base, merges and touches only files that it did then."""
    if not (change.tree and change.paths):
        return False
    proven = await Change.between(job.mirror.git, proof.base, proof.head)
    return change.paths.items() <= proven.paths.items()


async def run_checks(job: Job, base: str, commit: str, changes: Sequence[Progress] = ()) -> Sequence[CheckResult]:
    """Run the tests and the gates on a commit, and compare with `base`. Raises `BaseUnusable`.

    The claims, conditions of done and withheld examples of the `changes` that it holds are run too.
    """
    request = replace(
        await _proof_request(job, base, commit),
        claims=[(claim.text, claim.command) for progress in changes for claim in progress.delivered_claims],
        done_commands=list(dict.fromkeys(command for progress in changes for command in progress.done_commands)),
    )
    withheld = await _withheld_tests(job, changes)
    return await Verification.of(job.app).check_merged(request, partial(job.say, "merge"), withheld)


async def _withheld_tests(job: Job, changes: Sequence[Progress]) -> list[AcceptanceTests]:
    """In as few sets as possible: two changes can share one unless their files have the same name."""
    sets: list[dict[str, str]] = []
    for progress in changes:
        tests = progress.acceptance.tests
        if tests and progress.acceptance.withheld:
            files = await acceptance_files.texts_on_base(job, tests.base, progress.acceptance.withheld)
            if sets and sets[-1].keys().isdisjoint(files):
                sets[-1] |= files
            else:
                sets.append(files)
    return [AcceptanceTests({}, files) for files in sets]


async def check_merged(job: Job, base: str, commit: str, changes: Sequence[Progress] = ()) -> Sequence[CheckResult]:
    """As `run_checks`, for after a merge, when tests that cannot run are a failure and block nothing."""
    try:
        return await run_checks(job, base, commit, changes)
    except BaseUnusable as error:
        return [CheckResult("setup", "failed", "The tests cannot run.", str(error))]


async def _proof_request(job: Job, base: str, head: str) -> ProofRequest:
    progress = job.progress
    # Set-up runs the commit's own code with network access, so an approval of dependencies covers only one commit.
    # A merge of the base that the pipeline made itself counts as the same commit.
    update = progress.branch_update
    original_head = update.was if update and update.head == head else head
    approved = progress.approved_setup
    return ProofRequest(
        await environment.source(job),
        base,
        head,
        kind=progress.scope.type or "",
        claims=[(claim.text, claim.command) for claim in progress.delivered_claims],
        gates=[gate for gate in job.policy.gates if gate.command],
        protected=job.policy.protected_paths,
        approved_dependencies=approved.unapproved_dependencies if approved and approved.head == original_head else (),
    )
