"""Turning the implementer's clone into a commit in the mirror that is safe to push."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import Git
from deile.internal import GitError, printable
from deile_plugin_pipeline.signing import CannotSign
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.values import BlockReason
from deile_plugin_pipeline.steps import commit_message, environment
from deile_plugin_pipeline.steps.clean_filters import CleanFilters
from deile_plugin_pipeline.steps.commit_hooks import HookRunner
from deile_plugin_pipeline.steps.errors import CommitRejected, Halt
from deile_plugin_pipeline.steps.hook_files import Hooks
from deile_plugin_pipeline.steps.job import Job
from deile_plugin_pipeline.steps.lfs import LfsObjects
from deile_plugin_pipeline.steps.push_approval import has_superseded_ci_files
from deile_plugin_pipeline.steps.working_clone import WorkingClone
from deile_plugin_pipeline.user_git import UserGit
from deile_support.change import Change
from deile_support.snapshots import snapshot_clone
from deile_support.verification import ASKS_FOR_TESTS


async def commit_work(job: Job, clone: WorkingClone) -> str | records.AttemptFailed:
    """The commit to push, or why the work goes back to the implementer. No commit leaves this machine here."""
    head = job.observed.head
    if not clone.parents:
        return records.AttemptFailed(cause="delivery", head=head, text="The clone was lost.")
    user = await job.mirror.user_git()
    hooks = await Hooks.find(user, job.mirror.git, job.base)
    messages = await commit_message.candidates(job)
    with job.sandbox(clone.path) as sandbox:
        git = job.mirror.confined_git(clone.path, sandbox)
        try:
            await clone.add_acceptance_tests()  # Their author may have corrected them since the implementer ran.
            return await _Committer(job, clone, git, user, hooks, messages).run()
        except CannotSign as error:
            raise Halt(BlockReason.CANNOT_COMMIT, str(error)) from error
        except CommitRejected as error:
            return records.AttemptFailed(cause="delivery", head=head, text=str(error), output=error.output)
        except GitError as error:
            text = "The work could not be committed and fetched. The edits are kept."
            return records.AttemptFailed(cause="delivery", head=head, text=text, output=str(error))


@dataclass(frozen=True)
class _Committer:
    job: Job
    clone: WorkingClone
    git: Git
    """Runs in the clone, inside the sandbox."""
    user: UserGit
    hooks: Hooks
    messages: list[str]
    """The commit message, followed by an alternative to try if a hook rejects it."""

    async def run(self) -> str | records.AttemptFailed:
        job = self.job
        with job.span("git.commit") as span:
            await self._commit_in_clone()
            commit = await job.mirror.fetch_from_clone(self.clone.path, job.ref.slug)
            span["vcs.ref.head.revision"] = commit
        if failure := await self._check(commit):
            return failure
        if commit in (self.clone.start_commit, self.clone.final_commit):
            return commit  # There is nothing new to sign or filter.

        lfs = LfsObjects(job)
        final = await self._replacement_commit(commit, lfs)
        if not final:
            return commit
        if failure := await self._check(final):
            return failure
        await lfs.upload()
        self.clone.save_final_commit(final)
        await job.mirror.reset_clone(self.git, commit, final, job.ref.slug)
        return final

    async def _commit_in_clone(self) -> None:
        """Commit whatever the worker left uncommitted."""
        git = self.git
        message = self.messages[0].encode()
        hooks_option = f"core.hooksPath={os.devnull}"  # The base's hooks run later, in a clone of their own.
        await snapshot_clone(git)
        has_staged_changes = not (await git.attempt("diff", "--cached", "--quiet")).ok
        if has_staged_changes or await git.resolve("MERGE_HEAD"):
            await git("-c", hooks_option, "commit", "--quiet", "--cleanup=whitespace", "--file=-", stdin=message)

    async def _replacement_commit(self, commit: str, lfs: LfsObjects) -> str | None:
        """One commit to replace the worker's, if signing, hooks, filtered files or its history require that."""
        job = self.job
        mirror = job.mirror
        parents = [self.clone.start_commit]
        fork_point = await mirror.git("merge-base", job.base, commit)
        if not await mirror.git.contains(self.clone.start_commit, fork_point):
            parents.append(fork_point)  # The base was merged in.
        filters = CleanFilters(job, self.user, lfs)
        filtered_tree = await filters.filtered_tree(commit, parents, self.clone.path)
        if not (filtered_tree or self.hooks.names or self.user.signs or await self._history_is_unfit(commit)):
            return None
        tree = filtered_tree or await mirror.git("rev-parse", f"{commit}^{{tree}}")
        message = self.messages[0]
        if self.hooks.names:
            tree, message = await self._run_hooks(tree, parents, filters)
        return await mirror.commit(self.user, tree, parents, message)

    async def _history_is_unfit(self, commit: str) -> bool:
        """Whether the worker's commits hold words that a forge or a terminal would act on, or an unseen CI file."""
        job = self.job
        start_commit = self.clone.start_commit
        log = await job.mirror.git("log", "-z", "--format=%an %ae %cn %ce%n%B", commit, "--not", start_commit, job.base)
        for entry in log.split("\0"):
            names, _, message = entry.partition("\n")
            if printable(names) != names or commit_message.as_text(message) != message:
                return True
        return await has_superseded_ci_files(job, commit, start_commit)

    async def _run_hooks(self, tree: str, parents: list[str], filters: CleanFilters) -> tuple[str, str]:
        """Returns the tree and the commit message as the hooks left them."""
        job = self.job
        job.say("implement", f"Running the commit hooks: {', '.join(sorted(self.hooks.names))}")
        runner = HookRunner(job, self.hooks, _git_with_project_tools)
        draft = await job.mirror.draft_commit(tree, parents, job.ref.slug)
        async with runner.staged(draft, parents) as git:
            await runner.pre_commit(git)
            message = commit_message.publishable(job, await runner.accepted_message(git, self.messages))
            fixed_tree = await git("write-tree")
            if fixed_tree == tree:
                return tree, message
            await git("update-ref", "HEAD", await git("commit-tree", fixed_tree, "-p", draft, "-m", "A draft"))
            fixed_commit = await job.mirror.fetch_from_clone(git.folder, job.ref.slug)
            return await filters.filtered_tree(fixed_commit, [draft], git.folder) or fixed_tree, message

    async def _check(self, commit: str) -> records.AttemptFailed | None:
        """A commit must hold no secret, and must change something."""
        job = self.job
        git = job.mirror.git
        head = job.observed.head
        start_commit = self.clone.start_commit
        change = await Change.between(git, job.base, commit)
        if location := await change.secret(job.app.redact):
            await self.git("reset", "--soft", start_commit)  # Drop the commits, or a later push would include them.
            text = f"There is a secret in {location}. Nothing was pushed. Remove it."
            return records.AttemptFailed(cause="delivery", head=head, text=text)
        tree = await git("rev-parse", f"{commit}^{{tree}}")
        is_as_delivered = bool(head) and tree == await git("rev-parse", f"{start_commit}^{{tree}}")
        is_unchanged = is_as_delivered or tree == self.clone.untouched_tree
        if await change.is_empty() or (is_unchanged and not self._needs_no_edits(change, is_as_delivered)):
            is_repeat = is_as_delivered and job.observed.restart and tree != self.clone.untouched_tree
            text = "The implementer made the same change again." if is_repeat else "The implementer changed nothing."
            return records.AttemptFailed(cause="no_change", head=head, text=text)
        return None

    def _needs_no_edits(self, change: Change, is_as_delivered: bool) -> bool:
        """Whether the next proof can end differently although the files are the same."""
        progress = self.job.progress
        answer = self.job.implementation
        if answer.dispute and progress.acceptance.dispute_for_person:
            return True
        if not is_as_delivered:
            return False
        causes = {failure.cause for failure in progress.unresolved_failures}
        checks = progress.proof.checks if progress.proof else ()
        has_new_claims = "claim" in causes and answer.claims != progress.delivered_claims
        stopped_at_commands = bool(checks) and checks[-1].name == "commands"
        has_new_commands = stopped_at_commands and answer.commands != progress.delivered_commands
        resolved_conflict = "conflict" in causes and bool(change.tree)
        failed = {check.name for check in checks if check.outcome == "failed"}
        goes_to_person = bool(failed) and failed <= set(ASKS_FOR_TESTS)
        has_new_tests = progress.acceptance.branch_is_behind
        return has_new_claims or has_new_commands or resolved_conflict or goes_to_person or has_new_tests


@asynccontextmanager
async def _git_with_project_tools(job: Job, clone: Path) -> AsyncIterator[Git]:
    async with environment.prepared(job, clone, WorkingClone(job).start_commit) as prepared:
        with job.sandbox(clone) as sandbox:
            git = job.mirror.confined_git(clone, prepared.apply(sandbox))
            yield replace(git, sandbox_variables=prepared.variables)
