"""The proof: code, not a prompt, checks one exact commit in fresh, sandboxed checkouts."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from deile.api import Recipe, Trial, a_few, one_line
from deile.hookspecs import GateSpec
from deile_plugin_pipeline import config
from deile_plugin_pipeline.markdown import ends
from deile_plugin_pipeline.policy import digest
from deile_plugin_pipeline.state.records import Check, Proof
from deile_plugin_pipeline.steps.change import Change
from deile_plugin_pipeline.steps.job import Halt, Job

_OUTPUT_CHARACTERS = 8_000
_NOT_RUNNABLE = (126, 127)
_VARIABLES = {"CI": "true", "NO_COLOR": "1", "LANGUAGE": "en"}
# Runners that exit 0 having run nothing. make does so as soon as a folder has the name of its target.
_NOTHING_RAN = re.compile(
    r"\A(g?make\S*: (Nothing to be done for )?[`'](tests?|check)'( is up to date)?\.|-+\nRan 0 tests in \S+\s+OK)\Z"
    r"|\A(> .*\n|\n)*(TAP version \d+\n1\.\.0\n)?\W tests 0\n"
)


@dataclass(frozen=True)
class Failure:
    command: str
    code: int | None
    """None for a timeout, and 0 for a command that ran no test."""
    output: str
    in_setup: bool

    def __str__(self) -> str:
        how = {None: "timed out", 0: "runs no test"}.get(self.code, f"exits {self.code}")
        return f"`{one_line(self.command, 200)}` {how}"


async def try_commit(
    job: Job, commit: str, setup: Sequence[str], commands: Sequence[str], overlay: Mapping[str, str] | None = None
) -> Failure | None:
    """Run commands in a fresh checkout, up to the first that fails. `overlay` takes paths from other commits."""
    async with job.mirror.checkout(job.folder / "verify", commit, job.round.branch) as git:
        for source in set((overlay or {}).values()):
            held = {*(await git("ls-tree", "-r", "--name-only", "-z", source)).split("\0")}
            held |= {*(await git("ls-files", "-z")).split("\0")}
            if paths := [path for path, origin in (overlay or {}).items() if origin == source and path in held]:
                options = (
                    f"--source={source}",
                    "--staged",
                    "--worktree",
                    "--pathspec-from-file=-",
                    "--pathspec-file-nul",
                )
                await git("--literal-pathspecs", "restore", *options, stdin=os.fsencode("\0".join(paths)))
        trial = Trial(
            git.folder,
            [*setup, *commands],
            timeout_s=job.app.settings[config.VERIFY_TIMEOUT],
            variables={**_VARIABLES, "BASE_COMMIT": job.base},
            repository=job.forge.key,
        )
        results = await job.app.worker("verifier").prove(trial)
    for index, (command, tried) in enumerate(zip(trial.commands, results, strict=False)):
        if tried.code != 0 or (index >= len(setup) and _NOTHING_RAN.search(tried.output.strip())):
            return Failure(
                command, tried.code, ends(job.app.redact(tried.output), _OUTPUT_CHARACTERS), index < len(setup)
            )
    return None


async def verify(job: Job) -> None:
    change = await Change.between(job.mirror.git, job.base, job.head)
    moved = "" if change.fork == job.base else f", combined with the base at {job.base[:8]}"
    job.say("verify", f"Proving {job.head[:8]} in a fresh checkout{moved}")
    checks = []
    async with aclosing(_checks(job, change)) as found:
        async for check in found:
            checks.append(check)
            job.say("verify", check.text, check.outcome)
            if check.outcome == "failed":
                job.narrator.excerpt(check.output)
                break
    ci_files = await change.ci_files()
    await job.record(
        Proof(
            head=job.head,
            base=job.base,
            tree=change.tree,
            checks=tuple(checks),
            diffstat=await change.diffstat(),
            terms=job.policy.terms,
            behind=change.fork != job.base,
            ci_files=ci_files and digest(ci_files),
        )
    )


async def _checks(job: Job, change: Change) -> AsyncGenerator[Check, None]:
    """Cheapest first. The caller stops at the first that fails."""
    yield await _diff(job, change)
    assert change.tree
    if protected := change.protected(job.policy.protected):
        yield Check(name="protected", outcome="person", text=f"It changes protected paths: {a_few(protected)}.")
    recipe, commit = await job.recipe(), await job.mirror.combined(job.base, job.head, change.tree, job.place.slug)
    for check in await _commands(job, commit, recipe):
        yield check
    for gate in job.policy.gates:
        if gate.command:
            yield await _gate(job, change, commit, recipe, gate)
    harness = await change.harness([*recipe.setup, *recipe.verify])
    if harness and recipe.verify:
        yield await _harness(job, commit, recipe, harness)
    if job.progress.scope.kind == "bug":
        yield await _reproduces(job, change, commit, recipe, harness)
    elif job.progress.scope.kind != "refactor" and (tried := await _new_tests(job, change, commit, recipe, harness)):
        yield tried
    if altered := await change.altered_tests():
        yield await _old_tests(job, change, commit, recipe, harness, altered)


async def _diff(job: Job, change: Change) -> Check:
    if change.tree is None:
        fault = "The change conflicts with its base, which is now merged into the clone. Resolve the conflict markers."
    elif change.tree == await job.mirror.git("rev-parse", f"{job.base}^{{tree}}"):
        if not await change.is_empty():
            how = f"If it was merged by hand, delete the branch {job.round.branch}; if not, close the issue."
            raise Halt(f"The base holds this change already. {how}")
        fault = "The change adds nothing to its base."
    elif secret := await change.secret(job.app.redact):
        fault = f"There is a secret in {secret}."
    elif marked := await change.conflict_markers():
        fault = f"Conflict markers are left in {a_few(marked)}."
    else:
        return Check(name="diff", outcome="passed", text="The diff is not empty, and holds no secret.")
    return Check(name="diff", outcome="failed", text=fault)


async def _commands(job: Job, commit: str, recipe: Recipe) -> list[Check]:
    """The project's commands, and only then the claims: the implementer wrote those, and one could doctor the tree."""
    claims = {claim.command: claim for claim in job.progress.delivered_claims}
    commands = list(dict.fromkeys([*recipe.verify, *claims]))
    failure = await try_commit(job, commit, recipe.setup, commands) if commands else None
    if failure and (failure.in_setup or failure.command in recipe.verify):
        on_base = await try_commit(job, job.base, recipe.setup, [] if failure.in_setup else [failure.command])
        if on_base and (on_base.in_setup or on_base.code in _NOT_RUNNABLE):
            key = config.SETUP.key if on_base.in_setup else config.VERIFY.key
            said = one_line(on_base.output[-300:], 300)
            raise Halt(f"{on_base} on the base too, so nothing can be proven: {said} Mend {key}.")
        text = f"{failure}, and it fails on the base too." if on_base else f"{failure}. It passes on the base."
        return [
            Check(name="setup" if failure.in_setup else "verify", outcome="failed", text=text, output=failure.output)
        ]
    checks = [
        Check(name="verify", outcome="passed", text=f"`{one_line(command, 200)}` passes.") for command in recipe.verify
    ]
    for command, claim in claims.items():
        if failure and command == failure.command:
            text = f'The claim "{one_line(claim.text)}" is false: {failure}.'
            return [*checks, Check(name="claim", outcome="failed", text=text, output=failure.output)]
        if command not in recipe.verify:
            text = f'The claim "{one_line(claim.text)}" has a command that passes: `{one_line(command, 200)}`.'
            checks.append(Check(name="claim", outcome="passed", text=text))
    return checks


async def _gate(job: Job, change: Change, commit: str, recipe: Recipe, gate: GateSpec) -> Check:
    if failure := await try_commit(job, commit, recipe.setup, [gate.command]):
        also = ", and it fails on the base too" if await try_commit(job, job.base, recipe.setup, [gate.command]) else ""
        return Check(name="gate", outcome="failed", text=f"Gate {gate.name}: {failure}{also}.", output=failure.output)
    paths = await change.harness([gate.command], arguments=False)
    alone = await _harness(job, commit, Recipe(recipe.setup, (gate.command,)), paths) if paths else None
    if alone and alone.outcome != "passed":
        return alone
    return Check(name="gate", outcome="passed", text=f"Gate {gate.name}: `{one_line(gate.command, 200)}` passes.")


async def _harness(job: Job, commit: str, recipe: Recipe, paths: list[str]) -> Check:
    failure = await try_commit(job, commit, recipe.setup, recipe.verify, dict.fromkeys(paths, job.base))
    if failure:
        text = f"It passes only with its own {a_few(paths)}: with the base's, {failure}."
        return Check(name="harness", outcome="person", text=text, output=failure.output)
    return Check(name="harness", outcome="passed", text=f"It passes without its changes to {a_few(paths)}.")


async def _reproduces(job: Job, change: Change, commit: str, recipe: Recipe, harness: list[str]) -> Check:
    if not recipe.verify:
        return Check(name="reproduces", outcome="person", text="With no test command, the bug cannot be shown.")
    tests = _own_tests(change, harness)
    failure = await try_commit(job, job.base, recipe.setup, recipe.verify, dict.fromkeys(tests, commit))
    if failure and failure.code != 0 and not failure.in_setup:
        which = "with the change's tests " if tests else ""
        return Check(name="reproduces", outcome="passed", text=f"The bug is real: {which}the old code fails.")
    if tests and not failure:
        text = "The change's tests pass on the old code too, so they do not show the bug."
        return Check(name="reproduces", outcome="failed", text=text)
    return Check(name="reproduces", outcome="person", text="No test fails on the old code, so the fix is not proven.")


async def _new_tests(job: Job, change: Change, commit: str, recipe: Recipe, harness: list[str]) -> Check | None:
    """Unlike a bug's, these may rightly pass on the old code, as when the issue asks for more tests."""
    tests = _own_tests(change, harness)
    if not (recipe.verify and tests and change.paths.keys() - change.tests):
        return None
    if not (failure := await try_commit(job, job.base, recipe.setup, recipe.verify, dict.fromkeys(tests, commit))):
        text = "The change's tests pass on the old code too, so they would not catch its absence."
        return Check(name="new_tests", outcome="reviewer", text=text)
    fails = failure.code != 0 and not failure.in_setup
    return Check(name="new_tests", outcome="passed", text="The change's tests fail without it.") if fails else None


def _own_tests(change: Change, harness: list[str]) -> list[str]:
    return [path for path in change.tests if path not in harness and change.paths[path] != "D"]


async def _old_tests(
    job: Job, change: Change, commit: str, recipe: Recipe, harness: list[str], altered: list[str]
) -> Check:
    if not recipe.verify:
        return Check(name="old_tests", outcome="reviewer", text=f"The change alters old tests: {a_few(altered)}.")
    # With the base's harness too, or a blunted test and a blunted runner would each vouch for the other.
    old = dict.fromkeys([*change.tests, *harness], job.base)
    if failure := await try_commit(job, commit, recipe.setup, recipe.verify, old):
        text = f"The old tests fail on the new code, and the change alters them: {a_few(altered)}."
        return Check(name="old_tests", outcome="person", text=text, output=failure.output)
    if await change.weakens(altered):
        text = (
            f"The old tests pass on the new code, but the change removes, rewrites or skips some in {a_few(altered)}."
        )
        return Check(name="old_tests", outcome="reviewer", text=text)
    return Check(
        name="old_tests", outcome="passed", text=f"The old tests pass on the new code. It adds to {a_few(altered)}."
    )
