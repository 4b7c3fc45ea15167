"""The implement stage, and getting its work out of the clone and onto the forge."""

from pathlib import Path

from deile.api import Git, GitError, one_line
from deile_plugin_pipeline import briefing, config, records
from deile_plugin_pipeline.answers import Implementation, Unreadable
from deile_plugin_pipeline.change import Change
from deile_plugin_pipeline.dispatch import dispatch
from deile_plugin_pipeline.job import Halt, Job
from deile_plugin_pipeline.markdown import block

# What running a project's tests leaves behind, where the project does not ignore it itself.
_LITTER = "__pycache__/ *.pyc *.egg-info/ .pytest_cache/ .mypy_cache/ .ruff_cache/ .hypothesis/ .coverage .tox/ .venv/"
_LITTER += " node_modules/ .worktrees/ .deile-progress.*"


async def implement(job: Job) -> None:
    progress = job.seen.progress
    job.say("implement", f"Attempt {len(progress.failures) + 1}")
    fields = {"commands": briefing.commands(await job.recipe()), "feedback": briefing.feedback(job)}
    try:
        answer = await dispatch(job, "implement", await _clone(job), Implementation, type=progress.kind or "", **fields)
    except Unreadable:
        answer = Implementation(summary="The implementer gave no readable summary.")  # The proof does not need one.
    except TimeoutError:
        text = f"The implementer ran out of time ({config.TIMEOUTS['implement'].key}). Its edits are kept."
        await _set_back(job, records.Setback(cause="timeout", head=job.seen.head, text=text))
        return
    if answer.blocked:
        reason = answer.blocked if isinstance(answer.blocked, str) else answer.summary
        raise Halt(f"The implementer cannot go on: {reason.rstrip('.')}.")
    claims = tuple(claim for claim in answer.claims if claim.command.strip())
    await job.record(records.Implemented(summary=answer.summary, claims=claims))
    job.say("implement", f"It says: {answer.summary}")


async def deliver(job: Job) -> None:
    """Commit what was left, look it over before anything leaves the machine, push it, and open the pull request."""
    issue, progress = job.seen.issue, job.seen.progress
    assert progress.work and progress.base
    if not _started(job).exists():
        await _set_back(job, records.Setback(cause="delivery", head=job.seen.head, text="The clone was lost."))
        return
    start = _started(job).read_text("utf-8").split()[0]
    with job.sandbox(job.folder / "implement") as sandbox:
        clone = job.mirror.confined(job.folder / "implement", sandbox)
        try:
            await _commit(clone, f"{one_line(issue.title, 72)}\n\n{job.app.redact(progress.work.summary)}")
            commit = await job.mirror.collect(clone.folder, job.number)
            setback = await _fault(job, clone, start, commit)
        except GitError as error:
            text = "The work could not be committed and fetched. The edits are kept."
            setback = records.Setback(cause="delivery", head=job.seen.head, text=text, output=str(error))
    if setback:
        await _set_back(job, setback)
        return
    if not await job.mirror.push(commit, job.branch, replacing=start if job.seen.head else None):
        if not job.seen.head:
            raise Halt(f"The branch {job.branch} exists already, with other commits. Rename or delete it.")
        text = f"Someone pushed to {job.branch} meanwhile, so the work starts again from their commit."
        await _set_back(job, records.Setback(cause="delivery", head=await job.forge.tip(job.branch), text=text))
        return
    body = f"{block(progress.work.summary)}\n\nCloses #{job.number}"
    pull = await job.forge.open_pull_request(job.branch, progress.base, issue.title, body)
    await job.record(records.Delivered(commit=commit, pull_request=pull.number))
    _started(job).write_text(commit, "utf-8")


def _started(job: Job) -> Path:
    """Names the commit that the clone goes on from, and the base that was merged into it, if any."""
    return job.folder / "implement.start"


async def _clone(job: Job) -> Path:
    """The folder with the work so far. It is made anew only to take in someone's push, or a base that conflicts."""
    folder, marker, head = job.folder / "implement", _started(job), job.seen.head
    conflict = head and any(setback.cause == "conflict" for setback in job.seen.progress.setbacks)
    earlier = marker.read_text("utf-8").split() if marker.exists() and folder.exists() else []
    if earlier and head in (None, earlier[0]) and (not conflict or len(earlier) == 2):
        return folder
    marker.unlink(missing_ok=True)
    git = await job.mirror.clone(folder, head or job.base, job.branch)
    exclude = folder / ".git" / "info" / "exclude"
    exclude.parent.mkdir(exist_ok=True)
    exclude.write_text(_LITTER.replace(" ", "\n") + "\n", "utf-8")
    for field, value in (await job.app.git().identity()).items():
        if field.startswith("GIT_AUTHOR_"):
            await git("config", f"user.{field.removeprefix('GIT_AUTHOR_').lower()}", value)
    if conflict:
        await git.attempt("merge", "--no-commit", "--no-ff", job.base)
    marker.write_text(f"{head} {job.base}" if conflict else head or job.base, "utf-8")
    return folder


async def _commit(clone: Git, message: str) -> None:
    (clone.folder / ".git" / "index.lock").unlink(missing_ok=True)  # Left by a worker that was killed.
    await clone("add", "--all")
    if not (await clone.attempt("diff", "--cached", "--quiet")).ok or await clone.resolve("MERGE_HEAD"):
        await clone("commit", "--quiet", "--cleanup=whitespace", "--file=-", stdin=message.replace("\0", "").encode())


async def _fault(job: Job, clone: Git, start: str, commit: str) -> records.Setback | None:
    git, progress, head = job.mirror.git, job.seen.progress, job.seen.head
    change = await Change.between(git, job.base, commit)
    if secret := await change.secret(job.app.redact):
        await clone("reset", "--soft", start)  # Out of the history too, or a later push would carry it.
        text = f"There is a secret in {secret}. Nothing was pushed. Remove it."
        return records.Setback(cause="delivery", head=head, text=text)
    same = await git("rev-parse", f"{start}^{{tree}}") == await git("rev-parse", f"{commit}^{{tree}}")
    causes = {setback.cause for setback in progress.setbacks}
    new_claims = "claim" in causes and progress.work and progress.work.claims != progress.delivered_claims
    resolved = "conflict" in causes and await git.combine(job.base, commit)
    if not change.paths or (head and same and not new_claims and not resolved):
        return records.Setback(cause="no_change", head=head, text="The implementer changed nothing.")
    return None


async def _set_back(job: Job, setback: records.Setback) -> None:
    await job.record(setback)
    job.say("implement", setback.text, "failed")
    job.narrator.excerpt(setback.output)
