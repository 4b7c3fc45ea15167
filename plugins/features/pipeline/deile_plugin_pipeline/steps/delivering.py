"""The implementer's clone, and getting its work out of there and onto the forge."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from deile.api import Change, Git, GitError, defuse, one_line
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.markdown import block, quote
from deile_plugin_pipeline.mirror import Refused
from deile_plugin_pipeline.signing import CannotSign
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.steps import commit_message, environment
from deile_plugin_pipeline.steps.clean_filters import CleanFilters
from deile_plugin_pipeline.steps.commit_hooks import HookRunner
from deile_plugin_pipeline.steps.hook_files import Hooks
from deile_plugin_pipeline.steps.job import Halt, Job
from deile_plugin_pipeline.steps.landing import closes
from deile_plugin_pipeline.steps.lfs import LfsObjects
from deile_plugin_pipeline.steps.rejection import Rejected
from deile_plugin_pipeline.user_git import UserGit

_SUBJECTS_SHOWN = 5


async def commit_habit(job: Job) -> str:
    """A few lines for the implementer's brief on how this repository words and checks its commits."""
    subjects = await commit_message.recent_subjects(job)
    hooks = await Hooks.find(await job.mirror.user_git(), job.mirror.git, job.base)
    lines = ["Word `commit_message` as this repository does. Its latest subjects are:"]
    lines.append(block("\n".join(one_line(job.app.redact(subject)) for subject in subjects[:_SUBJECTS_SHOWN])))
    if commit_message.are_conventional(subjects):
        lines.append("They are Conventional Commits, with a prefix such as `fix:` or `feat:`.")
    if "commit-msg" in hooks.names:
        lines.append("A commit-msg hook checks the message.")
    if "pre-commit" in hooks.names:
        lines.append("A pre-commit hook checks your change, even if you commit with --no-verify.")
    return "\n".join(lines)


async def deliver(job: Job) -> None:
    """Commit what was left, look it over before anything leaves the machine, push it, and open the pull request."""
    progress, branch, head = job.progress, job.round.branch, job.seen.head
    assert progress.work
    if not _started(job).exists():
        await _set_back(job, records.Setback(cause="delivery", head=head, text="The clone was lost."))
        return
    parents, summary = _started(job).read_text("utf-8").split(), progress.work.summary
    user = await job.mirror.user_git()
    hooks, messages = await Hooks.find(user, job.mirror.git, job.base), await commit_message.candidates(job)
    with job.sandbox(job.folder / "implement") as sandbox:
        clone = job.mirror.confined(job.folder / "implement", sandbox)
        try:
            with job.span("git.commit") as span:
                await _commit(job, clone, parents, messages[0], hooks)
                commit = span["vcs.ref.head.revision"] = await job.mirror.collect(clone.folder, job.place.slug)
            setback = await _fault(job, clone, parents[0], commit)
            is_new = commit not in (parents[0], _last_finished(job))
            lfs = LfsObjects(job)
            if is_new and not setback and (final := await _rewrite(job, user, hooks, lfs, commit, messages)):
                setback = await _fault(job, clone, parents[0], final)
                if not setback:
                    await lfs.upload()
                    _finished(job).write_text(final, "utf-8")
                    await job.mirror.hand_back(final, clone, commit, job.place.slug)
                    commit = final
        except CannotSign as error:
            raise Halt(str(error)) from error
        except Rejected as error:
            setback = records.Setback(cause="delivery", head=head, text=str(error), output=error.output)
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


def starting_commit(job: Job) -> str:
    return _started(job).read_text("utf-8").split()[0]


def _finished(job: Job) -> Path:
    """Names the last commit that delivery wrote. After a crash the same one is pushed, not one that is signed anew."""
    return job.folder / "implement.finished"


def _last_finished(job: Job) -> str | None:
    return _finished(job).read_text("utf-8") if _finished(job).exists() else None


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


async def _commit(job: Job, clone: Git, parents: list[str], message: str, hooks: Hooks) -> None:
    text = message.encode()
    # The base's hooks run later, in a checkout of their own. Without any, those installed in the clone still run.
    hooks_path = os.devnull if hooks.names else ".git/hooks"
    await stage_all(clone)
    if not (await clone.attempt("diff", "--cached", "--quiet")).ok or await clone.resolve("MERGE_HEAD"):
        await clone(
            "-c", f"core.hooksPath={hooks_path}", "commit", "--quiet", "--cleanup=whitespace", "--file=-", stdin=text
        )
    # A forge acts on closing words and mentions in commits too. Where the worker wrote any, its commits become one.
    if job.forge.hosted and defuse(said := await clone("log", "--format=%B", "HEAD", "--not", *parents)) != said:
        options = [word for parent in parents for word in ("-p", parent)]
        await clone("reset", "--soft", await clone("commit-tree", "HEAD^{tree}", *options, stdin=text))


async def _rewrite(
    job: Job, user: UserGit, hooks: Hooks, lfs: LfsObjects, commit: str, messages: list[str]
) -> str | None:
    """With signing, hooks or filtered files, one commit that replaces those of the worker. Otherwise None."""
    mirror, filters, message = job.mirror, CleanFilters(job, user, lfs), messages[0]
    start, fork = starting_commit(job), await mirror.git("merge-base", job.base, commit)
    parents = [start] if await mirror.git.contains(start, fork) else [start, fork]  # The base was merged in.
    tree = await filters.store(commit, parents, job.folder / "implement")
    if not (tree or hooks.names or user.signs):
        return None
    tree = tree or await mirror.git("rev-parse", f"{commit}^{{tree}}")
    if hooks.names:
        job.say("implement", f"Running the commit hooks: {', '.join(sorted(hooks.names))}")
        runner, draft = HookRunner(job, hooks, _hook_git), await mirror.draft(tree, parents, job.place.slug)
        async with runner.staged(draft, parents) as git:
            await runner.pre_commit(git)
            message = commit_message.publishable(job, await runner.accepted_message(git, messages))
            if (fixed_tree := await git("write-tree")) != tree:
                await git("update-ref", "HEAD", await git("commit-tree", fixed_tree, "-p", draft, "-m", "A draft"))
                fixed = await mirror.collect(git.folder, job.place.slug)
                tree = await filters.store(fixed, [draft], git.folder) or fixed_tree
    return await mirror.commit(user, tree, parents, message)


@asynccontextmanager
async def _hook_git(job: Job, folder: Path) -> AsyncIterator[Git]:
    async with environment.prepared(job, folder, starting_commit(job)) as prepared:
        with job.sandbox(folder) as sandbox:
            git = job.mirror.confined(folder, prepared.apply(sandbox))
            yield replace(git, sandbox_variables=prepared.variables)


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
    last_check = progress.proof.checks[-1].name if progress.proof and progress.proof.checks else ""
    new_commands = last_check == "commands" and progress.work and progress.work.commands != progress.delivered_commands
    resolved = "conflict" in causes and change.tree
    if await change.is_empty() or (head and same and not (new_claims or new_commands or resolved)):
        return records.Setback(cause="no_change", head=head, text="The implementer changed nothing.")
    return None


async def _set_back(job: Job, setback: records.Setback) -> None:
    await job.record(setback)
    job.say("implement", setback.text, "failed")
    job.narrator.excerpt(setback.output)
