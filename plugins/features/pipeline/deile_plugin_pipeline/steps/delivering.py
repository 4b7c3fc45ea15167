"""The implementer's clone, and getting its work out of there and onto the forge."""

from pathlib import Path

from deile.api import Git, GitError, defuse, one_line
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.markdown import block, quote
from deile_plugin_pipeline.mirror import Refused
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.steps.change import Change
from deile_plugin_pipeline.steps.job import Halt, Job
from deile_plugin_pipeline.steps.landing import closes


async def deliver(job: Job) -> None:
    """Commit what was left, look it over before anything leaves the machine, push it, and open the pull request."""
    progress, branch, head = job.progress, job.round.branch, job.seen.head
    assert progress.work
    if not _started(job).exists():
        await _set_back(job, records.Setback(cause="delivery", head=head, text="The clone was lost."))
        return
    parents, summary = _started(job).read_text("utf-8").split(), progress.work.summary
    with job.sandbox(job.folder / "implement") as sandbox:
        clone = job.mirror.confined(job.folder / "implement", sandbox)
        try:
            with job.span("git.commit") as span:
                await _commit(job, clone, parents, f"{one_line(job.title, 72)}\n\n{job.app.redact(summary)}")
                commit = span["vcs.ref.head.revision"] = await job.mirror.collect(clone.folder, job.place.slug)
            setback = await _fault(job, clone, parents[0], commit)
        except GitError as error:
            text = "The work could not be committed and fetched. The edits are kept."
            setback = records.Setback(cause="delivery", head=head, text=text, output=str(error))
    only_asked = progress.asked and not progress.setbacks and (head or job.round.role != "issue")
    if setback and setback.cause == "no_change" and only_asked:
        await job.record(_replying(job, "I changed nothing."))
    elif setback:
        await _set_back(job, setback)
    elif await _push(job, commit, parents[0]):
        pull = job.seen.pull if head else None
        if not pull:
            ends_it = job.place.number if closes(job) else None
            body = block(summary) + ("" if ends_it else f"\n\nRefs {job.seen.item.url or job.place}")
            with job.span("forge.pr_open") as span:
                pull = await job.forge.open_pull_request(branch, job.round.base, job.title, body, closes=ends_it)
                span["vcs.change.id"] = str(pull.number)
        done = f"I pushed {commit[:12]} to {pull.url or branch}. Its evidence comment will show what is proven."
        replying = [_replying(job, done)] if progress.asked else []
        await job.record(records.Delivered(commit=commit, pull_request=pull.number), *replying)
        _started(job).write_text(commit, "utf-8")


def _replying(job: Job, done: str) -> records.Replying:
    assert job.progress.work
    blind = f" I did not read the text above, for no writer has vouched for it, as the label `{labels.NEW}` does."
    told = job.progress.work.summary and f"{quote(job.progress.work.summary)}\n\n"
    return records.Replying(text=told + done + blind * (not job.round.wording and not job.place.pull))


async def _push(job: Job, commit: str, start: str) -> bool:
    branch = job.round.branch
    goes_on = job.seen.head or (job.seen.pull and job.seen.pull.head == start == await job.forge.tip(branch))
    try:
        with job.span("git.push", {"vcs.ref.head.revision": commit}) as span:
            if await job.mirror.push(commit, f"refs/heads/{branch}", replacing=start if goes_on else None):
                return True
            span["error.type"] = "overtaken"
    except Refused as refusal:
        raise Halt(f"The forge refuses the push to {branch}: {refusal}") from refusal
    if not job.seen.head:
        raise Halt(f"The branch {branch} exists already, with other commits. Rename or delete it.")
    text = f"Someone pushed to {branch} meanwhile, so the work starts again from their commit."
    await _set_back(job, records.Setback(cause="delivery", head=await job.forge.tip(branch), text=text))
    return False


def _started(job: Job) -> Path:
    """Names the commit that the clone goes on from, and the base that was merged into it, if any."""
    return job.folder / "implement.start"


async def working_clone(job: Job) -> Path:
    """The folder with the work so far. It is made anew only to take in someone's push, or a base that conflicts."""
    folder, marker, head = job.folder / "implement", _started(job), job.seen.head
    conflict = head and any(setback.cause == "conflict" for setback in job.progress.setbacks)
    earlier = marker.read_text("utf-8").split() if marker.exists() and folder.exists() else []
    dispatches = await job.app.ledger.read(records.Dispatched, subject=job.subject)
    ours = any(entry.record.stage == "implement" for entry in dispatches)  # A restore can give its number to another.
    if ours and earlier and head in (None, earlier[0]) and (not conflict or len(earlier) == 2):
        return folder
    marker.unlink(missing_ok=True)
    git = await job.mirror.clone(folder, head or job.base, job.round.branch)
    exclude = folder / ".git" / "info" / "exclude"
    exclude.parent.mkdir(exist_ok=True)
    exclude.write_text("\n".join([*job.policy.litter, ""]), "utf-8")
    for field, value in (await job.app.git().identity()).items():
        if field.startswith("GIT_AUTHOR_"):
            await git("config", f"user.{field.removeprefix('GIT_AUTHOR_').lower()}", value)
    if conflict:
        await git.attempt("merge", "--no-commit", "--no-ff", job.base)
    marker.write_text(f"{head} {job.base}" if conflict else head or job.base, "utf-8")
    return folder


async def stage_all(clone: Git) -> None:
    (clone.folder / ".git" / "index.lock").unlink(missing_ok=True)  # Left by a worker that was killed.
    await clone("add", "--all")


async def _commit(job: Job, clone: Git, parents: list[str], message: str) -> None:
    text = (defuse(message) if job.forge.hosted else message).replace("\0", "").encode()
    await stage_all(clone)
    if not (await clone.attempt("diff", "--cached", "--quiet")).ok or await clone.resolve("MERGE_HEAD"):
        await clone("commit", "--quiet", "--cleanup=whitespace", "--file=-", stdin=text)
    # A forge acts on closing words and mentions in commits too. Where the worker wrote any, its commits become one.
    if job.forge.hosted and defuse(said := await clone("log", "--format=%B", "HEAD", "--not", *parents)) != said:
        options = [word for parent in parents for word in ("-p", parent)]
        await clone("reset", "--soft", await clone("commit-tree", "HEAD^{tree}", *options, stdin=text))


async def _fault(job: Job, clone: Git, start: str, commit: str) -> records.Setback | None:
    git, progress, head = job.mirror.git, job.progress, job.seen.head
    change = await Change.between(git, job.base, commit)
    if secret := await change.secret(job.app.redact):
        await clone("reset", "--soft", start)  # Out of the history too, or a later push would carry it.
        text = f"There is a secret in {secret}. Nothing was pushed. Remove it."
        return records.Setback(cause="delivery", head=head, text=text)
    same = await git("rev-parse", f"{start}^{{tree}}") == await git("rev-parse", f"{commit}^{{tree}}")
    causes = {setback.cause for setback in progress.setbacks}
    new_claims = "claim" in causes and progress.work and progress.work.claims != progress.delivered_claims
    resolved = "conflict" in causes and change.tree
    if await change.is_empty() or (head and same and not new_claims and not resolved):
        return records.Setback(cause="no_change", head=head, text="The implementer changed nothing.")
    return None


async def _set_back(job: Job, setback: records.Setback) -> None:
    await job.record(setback)
    job.say("implement", setback.text, "failed")
    job.narrator.excerpt(setback.output)
