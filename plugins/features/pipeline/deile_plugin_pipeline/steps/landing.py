"""The merge, and what follows it."""

from deile.api import GitError, MergeWaits, ProviderError, one_line
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.decide import Act, Step, Wait
from deile_plugin_pipeline.markdown import block
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.steps.answers import FollowUps
from deile_plugin_pipeline.steps.dispatch import verdict
from deile_plugin_pipeline.steps.job import Halt, Job
from deile_plugin_pipeline.steps.proof import check_merged, verify

_CALL_IT_OFF = (Act.SHOW_BLOCK, Act.IMPLEMENT, Act.REVIEW, Act.SETTLE)


def closes(job: Job) -> bool:
    """A spike ends in knowledge, so its issue stays open for a person."""
    scope = job.progress.scope
    titles = [wording.title.lower() for wording in (job.round.wording, scope.own_words, scope.wording) if wording]
    return job.round.role == "issue" and not any("[spike]" in title for title in titles)


async def merge(job: Job) -> Wait | None:
    progress, ci = job.progress, job.seen.ci
    if (merging := records.Merging(head=job.head, base=job.base, ci_passed=ci.state == "passed")) != progress.merging:
        async with job.app.store.transaction():
            await job.record(merging)
            if ci.habit:
                await job.app.ledger.append(ci.habit, subject=job.forge.key)
    try:
        await job.forge.merge(job.pull, onto=job.base, message=f"Merge {job.pull.branch}: {one_line(job.title, 72)}\n")
    except MergeWaits as error:
        if (await job.forge.tip(job.round.base), await job.forge.tip(job.pull.branch)) != (job.base, job.head):
            return None  # A branch moved. The next look sees that, and verifies afresh.
        if error.until == "updated" and progress.proof and progress.proof.behind:
            await update(job)
            return None
        if (held := records.MergeHeld(head=job.head, reason=str(error))) != progress.held:
            await job.record(held)
        since = progress.merging_since if progress.merging and progress.merging.head == job.head else None
        waited, poll = (job.seen.now - (since or job.seen.now)).total_seconds(), job.policy.poll_s
        text = f"Proven and approved, but the merge waits. {error}"
        if error.until == "forge" and waited < job.policy.ci_timeout_s:
            return Wait("forge", text, min(max(1, waited / 2), 300))
        return Wait("person", text, min(max(poll, waited / 2), poll * 15))
    return None


async def withdraw_unless_due(job: Job, step: Step) -> None:
    """A merge queue would go ahead whatever has come up since. A base that moves is the queue's own business."""
    stopped = step.on == "person" if isinstance(step, Wait) else step in _CALL_IT_OFF
    if stopped and job.progress.merging and job.seen.head:
        await job.forge.withdraw(job.pull)
        await job.record(records.Withdrawn())


async def update(job: Job) -> None:
    """Merge the base into the branch, so that CI and the forge's rules see what was verified."""
    assert job.progress.proof and job.progress.proof.tree
    job.say("merge", "Bringing the branch up to date with its base")
    commit = await job.mirror.combined(job.base, job.head, job.progress.proof.tree, job.place.slug)
    await job.record(records.Updated(was=job.head, head=commit))
    await job.mirror.push(commit, f"refs/heads/{job.pull.branch}", replacing=job.head)


async def finish(job: Job) -> None:
    """Compare what was merged with what was verified, and close up."""
    pull, progress = job.pull, job.progress
    if not progress.merged:
        commit = pull.merge_commit or pull.head
        await job.mirror.fetch(f"refs/heads/{pull.base}" if pull.merge_commit else pull.ref, commit)
        tree, proof, broken = await job.mirror.git("rev-parse", f"{commit}^{{tree}}"), progress.proof, None
        if not proof or proof.tree != tree or proof.having("failed"):
            broken = await _check_unproven_merge(job, commit)
        await job.record(records.Merged(commit=commit, broken=broken))
        job.say("merge", broken or f"Merged into {pull.base} as {commit[:8]}.", "failed" if broken else "passed")
        return
    if closes(job):
        await job.forge.edit_issue(job.issue.number, close=True)
    try:
        await job.mirror.push(None, f"refs/heads/{pull.branch}", replacing=pull.head)
    except GitError as error:
        job.say("merge", f"The branch {pull.branch} stays: {error}")
    await job.record(records.Shown(key=progress.key("finished")))


async def _check_unproven_merge(job: Job, commit: str) -> str | None:
    """Why the merged commit is broken, if it is."""
    unproven = f"The merged tree of {commit[:8]} is not one that was proven."
    job.say("merge", f"{unproven} Verifying it.")
    checks = await check_merged(job, commit)
    if not any(check.name in ("verify", "setup") for check in checks):
        text = f"{unproven} There is no test command, so see that CI passes on that commit."
        job.say("merge", text, "person")
        if job.progress.merging:
            await job.forge.comment(job.issue, text, key=job.progress.key("unproven"))
    failed = next((check for check in checks if check.outcome == "failed"), None)
    if not failed:
        return None
    broken = f"On the merged commit {commit[:8]}: {failed.text}"
    text = f"The base is broken, and needs a person.\n\n{block(broken, failed.output)}"
    await job.forge.comment(job.issue, text, key=job.progress.key("broken"))
    return broken


async def verify_unless_merged(job: Job) -> None:
    if commit := await _merged_unnoticed(job):
        text = f"This is in {job.round.base} as {commit[:8]}, though the forge does not show it as merged."
        await job.forge.comment(job.pull, text, key="unnoticed")
        await job.record(records.Merged(commit=commit, broken=None))
        job.say("merge", f"Merged into {job.round.base} as {commit[:8]}.", "passed")
    else:
        await verify(job)


async def _merged_unnoticed(job: Job) -> str | None:
    """The commit by which the proven tree came onto the base, with the pull request left open.

    Gitea does that when its caller dies during the merge, and when a person merges with git.
    """
    proof, asked = job.progress.proof, job.progress.merging
    if not (job.round.role == "issue" and proof and proof.head == job.head and not proof.having("failed")):
        return None
    log = await job.mirror.git("log", "--first-parent", "--format=%T %H %P", f"{proof.base}..{job.base}")
    for tree, commit, *parents in map(str.split, log.splitlines()):
        if tree == proof.tree and (job.head in (commit, *parents) or (asked and asked.head == job.head)):
            return commit
    return None


async def follow_up(job: Job) -> None:
    progress, opened = job.progress, job.progress.opened
    if not progress.follow_ups:
        await _harvest(job)
    elif len(opened) < len(issues := progress.follow_ups.issues):
        wording, key = issues[len(opened)], progress.key(f"follow_up:{job.issue.number}", len(opened))
        body = f"A follow-up to #{job.issue.number}.\n\n{wording.body}"
        issue = await job.forge.open_issue(wording.title, body, ["intent"], key=key)
        await job.board.add(issue)
        await job.record(records.Opened(number=issue.number))
        job.say("follow_ups", f"Opened #{issue.number} {issue.title}", "passed")
    else:
        if opened:
            listed = "\n".join(f"- #{number}" for number in opened)
            await job.forge.comment(job.pull, f"Follow-ups:\n\n{listed}", key="follow_ups")
        await job.forge.relabel(job.pull, add=[labels.FOLLOWED_UP])
        await job.record(records.Shown(key=progress.key("follow_ups")))


async def _harvest(job: Job) -> None:
    """The merge stands whatever happens here, so a failure ends the stage instead of blocking the issue."""
    progress, most = job.progress, job.policy.follow_ups
    assert progress.merged and progress.work
    notes = [progress.work.summary, *(str(note) for review in progress.reviews.values() for note in review.findings)]
    diffstat = progress.proof.diffstat if progress.proof else ""
    try:
        if sum(entry.record.stage == "follow_ups" for entry in progress.stalls) > job.policy.retries("follow_ups"):
            raise Halt("It ran out of time, and no retry is left.")
        fields = {"notes": block(*notes), "diffstat": block(diffstat), "most": str(most)}
        if not (answer := await verdict(job, "follow_ups", job.base, FollowUps, **fields)):
            return
    except (Halt, ProviderError) as error:
        if isinstance(error, ProviderError) and error.failure != "invalid":
            raise
        job.say("follow_ups", f"Left out. {error}")
        answer = FollowUps()
    distinct = {one_line(issue.title, 120): issue.body for issue in answer.issues if issue.title.strip()}
    issues = [records.Wording(title=title, body=body) for title, body in distinct.items()]
    await job.record(records.FollowedUp(issues=tuple(issues[:most])))
