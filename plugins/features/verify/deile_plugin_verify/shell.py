"""The sandbox and the variables that a project's commands run with."""

import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template

from deile.api import App
from deile.internal import PreparedCheckout, Progress, Sandbox, temporary_directory
from deile_plugin_verify import credentials
from deile_plugin_verify.limits import Execution, execute
from deile_plugin_verify.plan import DetectedSuite, Plan, Step
from deile_plugin_verify.store import RepositoryCache


@dataclass(frozen=True)
class Shell:
    """Runs commands in one checkout."""

    app: App
    plan: Plan
    cache: RepositoryCache
    checkout: Path
    timeout_s: float
    progress: Progress
    readable: tuple[Path, ...] = ()

    def variables(self, suites: Sequence[DetectedSuite], *, setup: bool = False) -> dict[str, str]:
        """Where suites disagree the first wins, and in a search path it comes first."""
        merged: dict[str, str] = {}
        for found in reversed(suites):
            places = {
                "DIRECTORY": str(self.checkout / found.directory),
                "PACKAGES": str(self.cache.packages),
                "DOWNLOADS": str(self.cache.downloads),
            }
            templates = {**found.suite.variables, **(found.suite.setup_variables if setup else {})}
            known = ChainMap(places, dict(merged), dict(self.app.env))
            merged |= {name: _expand(template, known) for name, template in templates.items()}
        return merged

    def suites_for(self, step: Step) -> Sequence[DetectedSuite]:
        """The suites whose tools and variables the step gets. A user's own command gets all of them.

        A detected step gets those of its directory, with its own suite first, since a Makefile there may call any of
        their tools.
        """
        if not step.origin:
            return self.plan.suites
        neighbours = [found for found in self.plan.suites if found.directory == step.directory]
        return sorted(neighbours, key=lambda found: found != step.origin)

    async def set_up(self, step: Step) -> Execution:
        """Runs a set-up step with the network, the user's credentials and writable caches. Use it only on the base."""
        suites = self.suites_for(step)
        with temporary_directory() as scratch:
            sandbox = self.app.sandbox(
                scratch, [self.checkout, self.cache.packages, self.cache.downloads], profile="setup"
            )
            revealed = credentials.user_files(suites)
            sandbox = replace(sandbox, hidden=tuple(path for path in sandbox.hidden if path not in revealed))
            variables = {**credentials.user_variables(suites), **self.variables(suites, setup=True)}
            return await self._execute(step, sandbox, variables)

    async def run(self, step: Step, variables: Mapping[str, str], reports: Path | None = None) -> Execution:
        """Runs a step that may execute the change's code.

        It is confined as a worker is, and can write only to the checkout, the reports and a scratch directory.
        """
        with temporary_directory() as scratch:
            sandbox = self.app.sandbox(scratch, [self.checkout, *([reports] if reports else [])], profile="worker")
            hidden = tuple(credentials.user_files(self.plan.suites))
            sandbox = PreparedCheckout(readable=self.readable, hidden=hidden).apply(sandbox)
            # Proxy variables can change a test's outcome, so they are set only if they lead somewhere.
            sandbox = replace(sandbox, announces_proxy=sandbox.reaches_other_machines)
            variables = {**self.variables(self.suites_for(step)), **variables}
            if sandbox.backend == "bubblewrap" and not sandbox.allowed_hosts:  # Its own empty network is all it needs.
                return await self._execute(step, sandbox, variables)
            async with sandbox.connected(sandbox.refuser(self.progress)) as connected:
                return await self._execute(step, connected, variables)

    async def _execute(self, step: Step, sandbox: Sandbox, variables: Mapping[str, str]) -> Execution:
        env = {"CI": "true", **variables}
        directory = self.checkout / step.directory
        if not directory.is_dir():
            return Execution(127, f"The directory {step.directory} is gone.", "", "")
        execution = await execute(self.app, step.command, directory, sandbox, env, self.timeout_s, self.progress)
        if execution.code and (hint := sandbox.network_hint(execution.output)):
            self.app.out.warn(f"A command of the project could not connect. {hint}")
            return replace(execution, output=f"{execution.output}\n[{hint}]")
        return execution


def _expand(template: str, known: Mapping[str, str]) -> str:
    """Replaces each `$NAME` in the template with its value.

    A variable that is not set is empty, and leaves no stray separator in a search path.
    """
    values = {name: known.get(name, "") for name in Template(template).get_identifiers()}
    return Template(template).safe_substitute(values).strip(f"{os.pathsep} ")
