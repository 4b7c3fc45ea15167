"""Running the base's commit hooks on a change, confined, in a fresh checkout that the worker never touched."""

import os
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import Finished, Git, one_line
from deile_plugin_pipeline.markdown import ends
from deile_plugin_pipeline.steps.hook_files import Hooks
from deile_plugin_pipeline.steps.job import Halt, Job
from deile_plugin_pipeline.steps.rejection import Rejected

_OUTPUT_CHARACTERS = 8_000
_NOT_RUNNABLE = (126, 127)
_NO_PROGRAM = re.compile(r"\d+: \S+: (command )?not found|^(error|fatal): cannot (run|exec) ", re.MULTILINE)
_NO_LIBRARY = re.compile(r"No module named|Cannot find module|could not determine executable|missing packages")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_MESSAGE_FILE = ".git/COMMIT_EDITMSG"
_KEPT = "The work is kept, and is delivered when the issue is reset."


@dataclass(frozen=True)
class HookRunner:
    job: Job
    hooks: Hooks
    confine: Callable[[Job, Path], AbstractAsyncContextManager[Git]]
    """Gives sandboxed git for a checkout, with the project's tools."""

    @asynccontextmanager
    async def staged(self, commit: str, parents: Sequence[str], name: str = "hooks") -> AsyncIterator[Git]:
        """A checkout as just before `git commit`: HEAD is the first parent, and the commit's tree is in the index."""
        job = self.job
        async with job.mirror.checkout(job.folder / name, commit, job.round.branch) as checkout:
            await checkout("reset", "--soft", parents[0])
            if parents[1:]:
                await checkout("update-ref", "MERGE_HEAD", parents[1])
            await self.hooks.install(checkout)
            async with self.confine(job, checkout.folder) as git:
                yield replace(git, env={**git.env, **await job.app.git().identity(), "GIT_EDITOR": ":"})

    async def pre_commit(self, git: Git) -> None:
        """What the hook fixes is left in the index."""
        changed_by_set_up = await _unstaged(git)
        done = await self._run(git, "pre-commit")
        if not done.ok and not done.timed_out and (fixed := await _unstaged(git) - changed_by_set_up):
            # A formatter fails when it changes a file. A person would add the file and commit again.
            await git("update-index", "--remove", "-z", "--stdin", stdin=os.fsencode("\0".join(fixed)))
            done = await self._run(git, "pre-commit")
        if done.ok:
            return
        self._halt_if_unusable("pre-commit", done, git)
        async with self.staged(self.job.base, [self.job.base], "hooks-base") as base:
            on_base = await self._run(base, "pre-commit")
        if on_base.code == done.code:
            cause = self._cause(on_base, base)
            raise Halt(f"The pre-commit hook fails on the unchanged base too: {cause} Fix that, or the hook. {_KEPT}")
        raise Rejected("The pre-commit hook rejected the change. The edits are kept.", self._output(done, git))

    async def accepted_message(self, git: Git, messages: Sequence[str]) -> str:
        """The first of these that the hooks accept, as they left it."""
        if not self.hooks.names - {"pre-commit"}:
            return messages[0]
        refusals = []
        for message in messages:
            await self._shell(git, f"cat > {_MESSAGE_FILE}", message)
            if not (done := await self._run(git, "prepare-commit-msg", _MESSAGE_FILE, "message")).ok:
                raise Halt(f"The prepare-commit-msg hook fails: {self._cause(done, git)} Fix the hook. {_KEPT}")
            if (done := await self._run(git, "commit-msg", _MESSAGE_FILE)).ok:
                return await self._shell(git, f"git stripspace < {_MESSAGE_FILE}") or message
            self._halt_if_unusable("commit-msg", done, git)
            refusals.append(f"Message: {message.splitlines()[0]}\n{self._output(done, git)}")
        text = "The commit-msg hook rejected the commit message. The edits are kept. Give a new `commit_message`."
        raise Rejected(text, "\n\n".join(refusals))

    async def _run(self, git: Git, name: str, *arguments: str) -> Finished:
        git = replace(git, env={**git.env, "GIT_INDEX_FILE": str(git.folder / ".git" / "index")})
        hooks_path = f"core.hooksPath={self.hooks.directory}"
        return await git.attempt("-c", hooks_path, "hook", "run", "--ignore-missing", name, "--", *arguments)

    async def _shell(self, git: Git, command: str, stdin: str = "") -> str:
        """Files are read and written inside the sandbox, because a hook could have replaced them with links."""
        return await git("-c", f"alias.deile-shell=!{command}", "deile-shell", stdin=stdin.encode())

    def _halt_if_unusable(self, name: str, done: Finished, git: Git) -> None:
        if done.timed_out:
            raise Halt(f"The {name} hook timed out. Make it faster, or turn it off. {_KEPT}")
        # In pre-commit, a library can be missing through the change's fault. The run on the base decides that.
        no_library = name != "pre-commit" and _NO_LIBRARY.search(done.text)
        if done.code in _NOT_RUNNABLE or _NO_PROGRAM.search(done.text) or no_library:
            cause = self._cause(done, git)
            raise Halt(f"The {name} hook needs a tool that is missing: {cause} Install it, or fix the hook. {_KEPT}")

    def _output(self, done: Finished, git: Git) -> str:
        text = _COLOUR.sub("", done.text).replace(f"{git.folder}/", "").strip()
        return ends(self.job.app.redact(text), _OUTPUT_CHARACTERS) or f"It printed nothing, and exited {done.code}"

    def _cause(self, done: Finished, git: Git) -> str:
        return one_line(ends(self._output(done, git), 580), 600).rstrip(".") + "."


async def _unstaged(git: Git) -> set[str]:
    return set((await git("diff", "--name-only", "-z", "--ignore-submodules")).split("\0")) - {""}
