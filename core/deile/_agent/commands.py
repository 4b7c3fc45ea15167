"""Starts a session's commands, all in one sandbox, and reports what that sandbox refused them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from deile._agent.new_hosts import AskAboutHosts, NewHosts
from deile._app.app import App
from deile._app.environment import existing_credentials
from deile._contracts.environments import PreparedCheckout
from deile._contracts.tool import Execute, Need, Read, Write
from deile._sandbox.bubblewrap import TMP
from deile._sandbox.git_guard import GitGuard
from deile._sandbox.hosts import LOCALHOST
from deile._sandbox.launcher import Launchers
from deile._sandbox.sandbox import Sandbox
from deile._sandbox.working_copy import hide_from_git, linked_worktree_files, paths_that_git_runs
from deile._settings.settings import Settings
from deile._system import process
from deile._system.git import shared_git_directories
from deile._system.scratch import temporary_directory

_GIT_COMMAND = re.compile(
    r"git (branch|checkout|switch|fetch|pull|push|merge|rebase|stash|reset|restore|cherry-pick|worktree|submodule)( |$)"
)
_RUNS_A_PROGRAM = re.compile(r" (-x|--exec|foreach|--upload-pack|--receive-pack)")
_GIT_FAILURE = re.compile(r"(config|hook|husky).*(resource busy|Read-only file system)", re.IGNORECASE)
_GIT_HINT = (
    "DEILE's sandbox refuses changes to git's hooks and configuration. A command that only switches, merges or fetches"
    " branches works if it is run alone. For anything else use `git -c`, or ask the user."
)


class Commands:
    def __init__(
        self,
        app: App,
        root: Path,
        scratch: Path,
        *,
        unattended: bool,
        is_copy: bool,
        prepared: PreparedCheckout | None,
        parent: Commands | None,
    ) -> None:
        self._app = app
        self._root = root
        self._scratch = scratch
        self._unattended: bool = parent._unattended if parent else unattended
        self._is_copy = is_copy
        self._prepared = prepared
        self._exits = AsyncExitStack()
        self._launchers = Launchers()
        self._guard = GitGuard(app.git(root))
        self._hosts: NewHosts = NewHosts(app, self._all_paused, parent._hosts if parent else None)
        self._sandbox: Sandbox | None = None
        self._settings: Settings | None = None
        self._credentials: list[str] = []
        self._processes: list[process.Process] = []
        self._started_in_call: list[process.Process] = []
        self._needs: Sequence[Need] = ()
        self._opened_in_tmp: dict[Path, bool] = {}
        """The files in the real /tmp that commands can see, and whether they may write to each."""

    @property
    def running(self) -> list[process.Process]:
        return [started for started in self._processes if started.code is None]

    def begin_call(self, needs: Sequence[Need], ask: AskAboutHosts) -> None:
        """Note what a tool call has been allowed to do. Until it ends, the user can be asked about a new host."""
        self._needs = needs
        self._started_in_call = []
        self._hosts.begin_call(None if self._unattended else ask)
        # Commands have a /tmp of their own. A file in the real one is shown to them once the user has allowed its use.
        if self._unattended:
            return
        is_command = any(isinstance(need, Execute) for need in needs)
        written = {need.path for need in needs if isinstance(need, Write)}
        for path in {need.path for need in needs if isinstance(need, Read | Write) and TMP in need.path.parents}:
            real = Path(os.path.realpath(path))
            if self.in_own_tmp(real) == real and not (is_command and path in written):
                self._opened_in_tmp[real] = path in written or self._opened_in_tmp.get(real, False)

    async def end_call(self, output: str, *, ok: bool) -> list[str]:
        """What the model should be told about the sandbox, given the call's output."""
        self._started_in_call = []
        sandbox = self._sandbox
        if sandbox is None or sandbox.backend is None:
            return []
        self._processes = self.running
        refused = await self._hosts.end_call(still_running=bool(self._processes))
        notes = [sandbox.describe_refusal(address) for address in refused]
        for note in notes:
            self._app.out.warn(note)
        notes += await self._revert_git_changes()
        if any(isinstance(need, Execute) for need in self._needs):
            if not (ok or refused) and (hint := sandbox.network_hint(output)):
                notes.append(hint)
            if _GIT_FAILURE.search(output):
                notes.append(_GIT_HINT)
        return notes

    async def cancel_call(self) -> str:
        """Returns what the call's commands had printed."""
        self._hosts.cancel_call()
        output = "".join(started.read() for started in self._started_in_call if started.code is not None)
        await self._revert_git_changes()
        return output

    async def start(
        self, argv: Sequence[str], cwd: Path, variables: Mapping[str, str], log: Path | None
    ) -> process.Process:
        # `env` sets the model's variables inside the sandbox. Outside, LD_PRELOAD or PATH would act on bwrap itself.
        assignments = [f"{name}={value}" for name, value in variables.items()]
        argv = ["env", "--", *assignments, *argv] if assignments else argv
        sandbox = await self._sandbox_for_command()
        prepared_variables = self._prepared.variables if self._prepared else None
        if sandbox.backend == "bubblewrap":
            argv, env = sandbox.prepare(argv, self._app.env, prepared_variables)
            started = await self._launchers.start(sandbox, argv, cwd=cwd, env=env, log=log)
        else:
            argv, env = sandbox.wrap(argv, self._app.env, prepared_variables)
            started = await process.start(argv, cwd=cwd, env=env, log=log, sweep=True)
        self._processes.append(started)
        self._started_in_call.append(started)
        return started

    def in_own_tmp(self, path: Path) -> Path:
        """Where the file is that a command left at `path` in its own /tmp. Any other path is returned as it is."""
        if TMP in path.parents and path not in self._opened_in_tmp:
            private = self._scratch / path.relative_to(TMP)
            if os.path.lexists(private) and not (private.is_dir() and path.is_dir()):
                return private
        return path

    async def close(self) -> None:
        async with self._exits:
            for running in self._processes:
                await running.stop()
            await self._launchers.close()
            await self._revert_git_changes()

    async def _revert_git_changes(self) -> list[str]:
        messages = await self._guard.revert(keep_watching=bool(self.running))
        for message in messages:
            self._app.out.warn(message)
        return messages

    async def _sandbox_for_command(self) -> Sandbox:
        credentials = existing_credentials()
        if self._sandbox is None or self._settings is not self._app.settings or credentials != self._credentials:
            self._settings = self._app.settings
            self._credentials = credentials
            self._sandbox = await self._connect(await self._build_sandbox())
        sandbox = self._sandbox
        for path, may_write in self._opened_in_tmp.items():
            is_secret = any(hidden != TMP and path.is_relative_to(hidden) for hidden in sandbox.hidden)
            if sandbox.nearest_rule(path) == TMP and path.exists() and not is_secret:
                writable = (*sandbox.writable, path) if may_write else sandbox.writable
                sandbox = replace(sandbox, readable=(*sandbox.readable, path), writable=writable)
        return await self._guard.protect(sandbox, only_git=_runs_only_git(self._needs))

    async def _build_sandbox(self) -> Sandbox:
        writable = [self._root, *(() if self._is_copy else shared_git_directories(self._root))]
        sandbox = self._app.sandbox(self._scratch, writable, profile="worker" if self._unattended else "conversation")
        if self._prepared:
            sandbox = self._prepared.apply(sandbox)
        if not sandbox.backend or self._is_copy or not (self._root / ".git").exists():
            return sandbox
        git = self._app.git(self._root)
        self._guard.work_tree_paths = await paths_that_git_runs(git)
        sandbox = replace(sandbox, readable=(*sandbox.readable, *linked_worktree_files(self._root)))
        return await hide_from_git(sandbox, git, self._exits.enter_context(temporary_directory()))

    async def _connect(self, sandbox: Sandbox) -> Sandbox:
        """After a change of settings the network is kept if it can be, so that running servers stay in reach."""
        self._hosts.listed = sandbox.allowed_hosts
        old = self._sandbox
        if old and _network_of(old) == _network_of(sandbox):
            return replace(sandbox, gateway=old.gateway)
        local = tuple(rule for rule in sandbox.allowed_hosts if rule.host == LOCALHOST)
        connecting = replace(sandbox, allowed_hosts=local).connected(self._hosts.allows)
        return await self._exits.enter_async_context(connecting)

    @contextmanager
    def _all_paused(self) -> Iterator[None]:
        with ExitStack() as paused:
            for running in self._processes:
                paused.enter_context(running.paused())
            yield


def _network_of(sandbox: Sandbox) -> object:
    return sandbox.backend, sandbox.network, sandbox.local_ports


def _runs_only_git(needs: Sequence[Need]) -> bool:
    changes = [need for need in needs if not (isinstance(need, Read) or (isinstance(need, Execute) and need.harmless))]
    return bool(changes) and all(
        isinstance(need, Execute) and _GIT_COMMAND.match(need.command) and not _RUNS_A_PROGRAM.search(need.command)
        for need in changes
    )
