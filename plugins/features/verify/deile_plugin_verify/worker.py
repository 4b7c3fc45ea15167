"""The worker that runs tests. It calls no model, so its server needs no key."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from deile.api import Listener, Outcome, Task, UsageError, Worker
from deile.hookspecs import Route
from deile.internal import BaseUnusable, core_settings, write_atomically
from deile_plugin_verify import generated
from deile_plugin_verify.editor import Editor
from deile_plugin_verify.environments import ReadyCheckout, reads_changed
from deile_plugin_verify.git import plain_git, tracked_files
from deile_plugin_verify.plan import Step
from deile_plugin_verify.service import VerificationService
from deile_plugin_verify.testing import command_result, run_tests
from deile_plugin_verify.text import digest
from deile_support.verification import CommandResult, VerifyRequest

_NO_STAGE = "The verifier only runs proofs. Give the stage to another worker."
_RESULTS = TypeAdapter(list[CommandResult])
_STORED_RUNS = 20
_TRUST_FAILURES_S = 3600  # Their cause may have been outside the project, such as a database that was down.


class Verifier(Worker):
    async def check(self, route: Route) -> None:
        raise UsageError(_NO_STAGE)

    async def work(self, task: Task, listener: Listener) -> Outcome:
        raise UsageError(_NO_STAGE)

    async def prove(self, request: VerifyRequest) -> Sequence[CommandResult]:
        (service,) = self.app.capabilities(VerificationService)
        progress = request.progress or (lambda text: None)
        git = plain_git(self.app, request.folder)  # Safe only until the checkout's code has run.
        tree = await git("write-tree")
        spec = request.environment
        is_pristine = request.baseline and tree == await git.resolve(f"{spec.commit}^{{tree}}")
        try:
            async with service.environments.ready(request.folder, spec, progress, is_pristine=is_pristine) as ready:
                stored = self._stored_run(ready, request, tree)
                if request.baseline and (results := _load(stored)) is not None:
                    return results
                editor = await Editor.for_reruns(git, tree, request.reruns)
                results = await _run(ready, request, await _steps_to_repeat(ready), editor)
                if request.tests and not request.only:
                    _save(stored, [result for result in results if result.kind != "other" and result.rerun is None])
                return results
        except BaseUnusable as error:
            return [CommandResult(1, str(error), kind="environment")]

    def _stored_run(self, ready: ReadyCheckout, request: VerifyRequest, tree: str) -> Path:
        settings = self.app.settings
        sandbox = [
            settings[core_settings.SANDBOX],
            settings[core_settings.NETWORK],
            settings[core_settings.ALLOWED_HOSTS],
            settings[core_settings.READABLE],
            settings[core_settings.PASSED],
        ]
        commands = [str(step) for step in (*ready.shell.plan.build, *ready.shell.plan.tests)]
        terms = (tree, commands, request.environment.report, sandbox)
        return ready.environment / "runs" / f"{digest(terms)}.json"


async def _steps_to_repeat(ready: ReadyCheckout) -> list[Step]:
    """The user's set-up commands that build something from sources which are different here."""
    repeatable = [step for step in ready.manifest.custom_steps if step.repeatable]
    if not repeatable:
        return []
    tracked = await tracked_files(plain_git(ready.shell.app, ready.project.root))
    outdated = [index for index, step in enumerate(repeatable) if reads_changed(step, tracked)]
    steps = repeatable[outdated[0] :] if outdated else []
    generated.remove([path for step in steps for path in step.made if path not in tracked], ready.project.root)
    return [Step(step.command) for step in steps]


async def _run(
    ready: ReadyCheckout, request: VerifyRequest, repeated: Sequence[Step], editor: Editor
) -> list[CommandResult]:
    if failed_build := await _build(ready, request, repeated):
        return [failed_build]
    results = await _test(ready, request, request.only, linters=True) if request.tests else []
    if not any(result.problem for result in results):
        results += await _rerun(ready, request, repeated, editor)
    for command in request.commands:
        done = await ready.shell.run(Step(command), request.variables)
        results.append(command_result(ready, command, done))
        if done.code != 0:
            break
    return results


async def _build(ready: ReadyCheckout, request: VerifyRequest, repeated: Sequence[Step]) -> CommandResult | None:
    """The step that fails, if one does."""
    shell = ready.shell
    for step in (*repeated, *shell.plan.build):
        shell.progress(f"Building: `{str(step)[:200]}`")
        done = await shell.run(step, request.variables)
        if done.code != 0:
            return replace(command_result(ready, str(step), done), kind="build")
    return None


async def _test(
    ready: ReadyCheckout, request: VerifyRequest, only: Sequence[str], *, linters: bool
) -> list[CommandResult]:
    report, steps = request.environment.report, ready.shell.plan.tests
    results = [await run_tests(ready, step, only, report, request.variables, linters=linters) for step in steps]
    return [result for result in results if result]


async def _rerun(
    ready: ReadyCheckout, request: VerifyRequest, repeated: Sequence[Step], editor: Editor
) -> list[CommandResult]:
    results = []
    began = time.monotonic()
    for index, rerun in enumerate(request.reruns):
        if rerun.skip_after_s is not None and time.monotonic() - began > rerun.skip_after_s:
            continue
        timeout_s = min(ready.shell.timeout_s, rerun.timeout_s or math.inf)
        quiet = replace(ready, shell=replace(ready.shell, timeout_s=timeout_s, progress=lambda text: None))
        failed_build = await _build(quiet, request, repeated) if editor.switch_to(rerun.edits) else None
        found = [failed_build] if failed_build else await _test(quiet, request, rerun.only, linters=False)
        for result in found:
            failing = result.tests and tuple(test for test in result.tests if test.outcome in ("failed", "error"))
            results.append(replace(result, tests=failing, rerun=index))
    editor.switch_to(())
    return results


def _load(path: Path) -> list[CommandResult] | None:
    try:
        results = _RESULTS.validate_json(path.read_bytes())
        age = time.time() - path.stat().st_mtime
    except (OSError, ValidationError):
        return None
    return results if age < _TRUST_FAILURES_S or all(result.code == 0 for result in results) else None


def _save(path: Path, results: list[CommandResult]) -> None:
    """Once a change has merged, its run is the baseline of the next."""
    if any(result.problem or (result.code != 0 and not result.tests) for result in results):
        return
    with suppress(OSError):  # A full disk costs only time.
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, _RESULTS.dump_json(results))
        for old in sorted(path.parent.glob("*.json"), key=lambda run: run.stat().st_mtime)[:-_STORED_RUNS]:
            old.unlink()
