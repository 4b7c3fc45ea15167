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
from deile._contracts.environments import PreparedCheckout
from deile._contracts.tool import Execute, Need, Read, Write
from deile._sandbox.bubblewrap import TMP
from deile._sandbox.git_guard import GitGuard, describe_reverted
from deile._sandbox.sandbox import Sandbox
from deile._sandbox.working_copy import hide_from_git, hooks_in_work_tree
from deile._system import process
from deile._system.git import shared_git_directories
from deile._system.scratch import temporary_directory

# These record a branch's name and upstream in git's configuration.
_BRANCH_COMMAND = re.compile(r"git (branch|checkout|switch)( |$)")
_NETWORK_FAILURE = re.compile(
    r"connection refused|ECONNREFUSED|(Failed to|Couldn't) connect|Network is unreachable|ENETUNREACH|EAI_AGAIN"
    r"|failure in name resolution|Could not resolve host|UnknownHostException",
    re.IGNORECASE,
)
_NETWORK_HINT = (
    "In DEILE's sandbox, localhost is private, and other machines are reached only through $HTTPS_PROXY. The user can"
    " open a host, or a port such as localhost:5432, in the setting sandbox.allowed_hosts."
)
_GIT_FAILURE = re.compile(r"\.git/(config|hooks)\b.*(busy|Read-only file system)")
_GIT_HINT = "DEILE's sandbox refuses changes to git's hooks and configuration. Use `git -c`, or ask the user."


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
        self._guard = GitGuard(app.git(root))
        self._hosts: NewHosts = NewHosts(app, self._all_paused, parent._hosts if parent else None)
        self._sandbox: Sandbox | None = None
        self._hooks: list[Path] = []
        self._processes: list[process.Process] = []
        self._needs: Sequence[Need] = ()
        self._opened_in_tmp: set[Path] = set()

    @property
    def running(self) -> list[process.Process]:
        return [started for started in self._processes if started.code is None]

    def begin_call(self, needs: Sequence[Need], ask: AskAboutHosts) -> None:
        """Note what a tool call has been allowed to do. Until it ends, the user can be asked about a new host."""
        self._needs = needs
        self._hosts.begin_call(None if self._unattended else ask)
        # Commands have a /tmp of their own. A file in the real one is shown to them once the user has allowed its use.
        is_command = any(isinstance(need, Execute) for need in needs)
        paths = {need.path for need in needs if isinstance(need, Read | Write) and TMP in need.path.parents}
        paths -= {need.path for need in needs if is_command and isinstance(need, Write)}
        if not self._unattended:
            real = (Path(os.path.realpath(path)) for path in paths)
            self._opened_in_tmp.update(path for path in real if self.in_own_tmp(path) == path)

    async def end_call(self, output: str, *, ok: bool) -> list[str]:
        """What the model should be told about the sandbox, given the call's output."""
        sandbox = self._sandbox
        if sandbox is None or sandbox.backend is None:
            return []
        self._processes = self.running
        refused = await self._hosts.end_call(still_running=bool(self._processes))
        notes = [sandbox.describe_refusal(address) for address in refused]
        notes += await self._revert_git_changes()
        for note in notes:
            self._app.out.warn(note)
        if any(isinstance(need, Execute) for need in self._needs):
            if not (ok or refused) and sandbox.gateway and _NETWORK_FAILURE.search(output):
                notes.append(_NETWORK_HINT)
            if _GIT_FAILURE.search(output):
                notes.append(_GIT_HINT)
        return notes

    def cancel_call(self) -> None:
        self._hosts.cancel_call()

    async def start(
        self, argv: Sequence[str], cwd: Path, variables: Mapping[str, str], log: Path | None
    ) -> process.Process:
        # `env` sets the model's variables inside the sandbox. Outside, LD_PRELOAD or PATH would act on bwrap itself.
        assignments = [f"{name}={value}" for name, value in variables.items()]
        argv = ["env", "--", *assignments, *argv] if assignments else argv
        sandbox = await self._sandbox_for_command()
        wrapped, env = sandbox.wrap(argv, self._app.env, self._prepared.variables if self._prepared else None)
        # Under bubblewrap a command's daemons end with its process namespace, so there are none to search for.
        started = await process.start(wrapped, cwd=cwd, env=env, log=log, sweep=sandbox.backend != "bubblewrap")
        self._processes.append(started)
        return started

    def in_own_tmp(self, path: Path) -> Path:
        """Where the file is that a command left at `path` in its own /tmp. Any other path is returned as it is."""
        if TMP in path.parents and not os.path.lexists(path):
            private = self._scratch / path.relative_to(TMP)
            if os.path.lexists(private):
                return private
        return path

    def apply_settings(self) -> None:
        """The next command gets a new sandbox. Those that are running keep theirs."""
        self._sandbox = None

    async def close(self) -> None:
        async with self._exits:
            for running in self._processes:
                await running.stop()
            self._processes = []
            for note in await self._revert_git_changes():
                self._app.out.warn(note)

    async def _sandbox_for_command(self) -> Sandbox:
        sandbox = self._sandbox = self._sandbox or await self._open_sandbox()
        if opened := [path for path in self._opened_in_tmp if sandbox.nearest_rule(path) == TMP and path.exists()]:
            sandbox = replace(sandbox, readable=(*sandbox.readable, *opened))
        if _only_works_on_branches(self._needs):
            return await self._guard.protect(sandbox, config=False)
        return await self._guard.protect(sandbox, more=self._hooks)

    async def _open_sandbox(self) -> Sandbox:
        writable = [self._root, *(() if self._is_copy else shared_git_directories(self._root))]
        sandbox = self._app.sandbox(self._scratch, writable, profile="worker" if self._unattended else "conversation")
        if self._prepared:
            sandbox = self._prepared.apply(sandbox)
        if sandbox.backend and not self._is_copy and (self._root / ".git").exists():
            git = self._app.git(self._root)
            self._hooks = await hooks_in_work_tree(git)
            sandbox = await hide_from_git(sandbox, git, self._exits.enter_context(temporary_directory()))
        return await self._exits.enter_async_context(sandbox.connected(self._hosts.allows))

    async def _revert_git_changes(self) -> list[str]:
        reverted = await self._guard.revert(keep_watching=bool(self._processes))
        return [describe_reverted(path) for path in reverted]

    @contextmanager
    def _all_paused(self) -> Iterator[None]:
        with ExitStack() as paused:
            for running in self._processes:
                paused.enter_context(running.paused())
            yield


def _only_works_on_branches(needs: Sequence[Need]) -> bool:
    changes = [need for need in needs if not (isinstance(need, Read) or (isinstance(need, Execute) and need.harmless))]
    return bool(changes) and all(isinstance(need, Execute) and _BRANCH_COMMAND.match(need.command) for need in changes)
