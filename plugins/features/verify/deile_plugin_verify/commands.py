"""`deile verify` and `deile environments`."""

import shutil
import time
from dataclasses import asdict, replace

import click
from rich.text import Text

from deile.api import App, Git, UsageError, with_app
from deile.internal import BaseUnusable, one_line, temporary_directory
from deile_plugin_verify import config, outcomes, store
from deile_plugin_verify.git import IDENTITY, plain_git
from deile_plugin_verify.service import VerificationService
from deile_support import shared_settings
from deile_support.snapshots import snapshot_tree
from deile_support.text import format_duration
from deile_support.verification import Baseline, CheckResult, ProofRequest, ProofResult, Source

_MARKS = {"passed": ("✓ ", "green"), "failed": ("✗ ", "red"), "person": ("? ", "yellow"), "reviewer": ("! ", "yellow")}
_USUAL_BASES = ("refs/remotes/origin/HEAD", "main", "master", "origin/main", "origin/master")
_NO_TESTS = f"No tests were found, so nothing is proven. Set {config.VERIFY.key} to the commands that run them."


@click.command()
@click.argument("ref", required=False)
@click.option("--base", metavar="REF", help="What it would merge into. The default branch if left out.")
@click.option("--bug", is_flag=True, help="It fixes a bug, so a test must fail on the old code.")
@click.option("--refactor", is_flag=True, help="It keeps behaviour, so a test need only run each changed function.")
@click.option("--approve-dependencies", is_flag=True, help="Install the dependencies that it adds.")
@with_app
async def verify(
    app: App, ref: str | None, base: str | None, bug: bool, refactor: bool, approve_dependencies: bool
) -> int:
    """Prove REF against its base, with no model and no forge. Without REF, prove the files as they are now.

    With nothing changed, show the toolchains, the commands and the base's own results. Exit 0 means proven.
    """
    if ignored := sorted(key for key in app.settings.withheld if key.startswith(("pipeline.", "verify."))):
        raise UsageError(f"This project sets {', '.join(ignored)}. Read its settings, then run `deile trust`.")
    if bug and refactor:
        raise UsageError("A change cannot be both a bug fix and a refactor. Give either --bug or --refactor.")
    kind = "refactor" if refactor else ""
    git = plain_git(app, app.project)
    if not await git.resolve("HEAD^{commit}"):
        raise UsageError("This is not a git repository with a commit. Run `git init`, and commit the project.")
    common = (app.project / await git("rev-parse", "--git-common-dir")).resolve()
    key = f"local:{common.parent if common.name == '.git' else common}"
    (service,) = app.capabilities(VerificationService)
    source = Source(git, key, str(common), await service.confirmed_commands(key))
    base_commit = await _commit(git, base) if base else await _default_base(git)
    head = await _commit(git, ref) if ref else await _working_tree(app, git)
    changed = await git.combine(base_commit, head) != await git("rev-parse", f"{base_commit}^{{tree}}")

    def progress(text: str) -> None:
        app.out.progress(Text(text, "dim"), data={"type": "progress", "text": text})

    baseline = None
    try:
        baseline = await service.baseline(source, base_commit, progress)
        result = _unchanged(baseline)
        if changed:
            request = ProofRequest(
                source,
                base_commit,
                head,
                kind="bug" if bug else kind,
                issue=await git("log", "--format=%B", f"{base_commit}..{head}"),
                gates=[gate for gate in app.catalog.gates(app.settings).values() if gate.command],
                protected=app.settings[shared_settings.PROTECTED_PATHS],
                approved_dependencies=["*"] if approve_dependencies else [],
            )
            result = await service.prove(request, progress, lambda check: None)
    except BaseUnusable as error:
        result = ProofResult((CheckResult("setup", "failed", str(error)),), outcomes.counts(()))
    if baseline and not baseline.results:
        result = replace(result, checks=(*result.checks, CheckResult("verify", "person", _NO_TESTS)))
    setup = await _setup_commands(service, source, base_commit) if baseline else []
    return _show(app, result, baseline, setup, base_commit, head if changed else None)


async def _commit(git: Git, ref: str) -> str:
    if commit := await git.resolve(f"{ref}^{{commit}}"):
        return commit
    raise UsageError(f"This repository has no branch or commit named {one_line(ref)}. See `git branch --all`.")


async def _default_base(git: Git) -> str:
    """The default branch. Its local copy is preferred, for that is what `deile solve` merges into."""
    remote = await git.attempt("symbolic-ref", "--short", _USUAL_BASES[0])
    named = [remote.text.strip().removeprefix("origin/")] if remote.ok else []
    for name in (*named, *_USUAL_BASES):
        if commit := await git.resolve(f"{name}^{{commit}}"):
            return commit
    branches = (await git("for-each-ref", "--count=2", "--format=%(objectname)", "refs/heads")).split()
    if len(branches) <= 1:
        return branches[0] if branches else await git("rev-parse", "HEAD")
    raise UsageError("The repository's default branch is not known. Name it with --base.")


async def _working_tree(app: App, git: Git) -> str:
    """HEAD, or a commit on top of it with what is not committed yet. No branch and no index is changed."""
    head = await git("rev-parse", "HEAD")
    with temporary_directory() as scratch:
        index = app.project / await git("rev-parse", "--git-path", "index")
        if index.exists():
            shutil.copy2(index, scratch / "index")
        # The user's own settings hold here, such as for line ends, so that the files are read as a commit would.
        private = Git(app.project, {**app.env, **IDENTITY, "GIT_INDEX_FILE": str(scratch / "index")})
        tree = await snapshot_tree(private)
        if tree == await git("rev-parse", "HEAD^{tree}"):
            return head
        return await private("commit-tree", "--no-gpg-sign", tree, "-p", head, "-m", "Uncommitted changes")


async def _setup_commands(service: VerificationService, source: Source, base: str) -> list[str]:
    plan = (await service.environments.detect(source.git.folder, service.environment(source, base))).plan
    return [str(step) for step in (*plan.setup, *plan.build)]


def _unchanged(baseline: Baseline) -> ProofResult:
    tests = outcomes.tests_of(baseline.results)
    checks = []
    if baseline.results:
        broken = [result for result in baseline.results if outcomes.went_wrong(result) and result.tests is None]
        reported = all(result.tests is not None for result in baseline.results)
        usable = not broken and (bool(outcomes.passing(tests)) or not reported)
        output = "\n".join(result.output for result in broken) or outcomes.failure_output(
            [*outcomes.failing(tests).values()]
        )
        checks.append(CheckResult("baseline", "passed" if usable else "failed", baseline.summary, output))
    return ProofResult(tuple(checks), outcomes.counts(tests.values()))


def _show(
    app: App, result: ProofResult, baseline: Baseline | None, setup: list[str], base: str, head: str | None
) -> int:
    proven = all(check.outcome in ("passed", "reviewer") for check in result.checks)
    runs = baseline.results if baseline else ()
    lines = [Text.assemble(("Set-up  ", "bold"), command) for command in setup]
    lines += [
        Text.assemble(("Tests   ", "bold"), run.command, (f"  ({run.toolchain or config.VERIFY.key})", "dim"))
        for run in runs
    ]
    heading = f"Evidence for {head[:8]} on {base[:8]}" if head else f"Nothing differs from the base, {base[:8]}"
    lines += [Text(), Text(heading, "bold")] if lines else [Text(heading, "bold")]
    for check in result.checks:
        lines.append(Text.assemble("  ", _MARKS[check.outcome], check.text.replace("\n", "\n    ")))
        lines += [Text(f"    {line}", "dim") for line in check.output.splitlines()]
    if result.unapproved_dependencies:
        lines.append(Text("To install them, run this again with --approve-dependencies."))
    if head:
        lines.append(Text("Proven.", "bold green") if proven else Text("Not proven.", "bold red"))
    data = {
        "proven": proven,
        "base": base,
        "head": head or base,
        "setup": setup,
        "suites": [{"toolchain": run.toolchain, "command": run.command} for run in runs],
        "already_failing": list(baseline.failing if baseline else ()),
        "tests": dict(result.tests),
        "checks": [asdict(check) for check in result.checks],
    }
    app.out.result(data, *lines)
    return 0 if proven else 1


@click.group(invoke_without_command=True)
@click.pass_context
def environments(context: click.Context) -> object:
    """List or remove the cached test environments. A removed one is built again when it is needed."""
    return None if context.invoked_subcommand else context.invoke(list_environments)


@environments.command("list")
@with_app
async def list_environments(app: App) -> None:
    """Show each one's repository, size and last use."""
    rows, lines = [], []
    for stored in reversed(store.stored_environments(app)):
        if manifest := stored.manifest:
            rows.append({"repository": manifest.repository, "path": str(stored.path), "bytes": manifest.size})
            used = format_duration(time.time() - stored.last_used)
            lines.append(f"{manifest.repository}  {manifest.size / 1e6:,.0f} MB  used {used} ago")
    app.out.result({"environments": rows}, *(lines or ["No environment is cached."]))


@environments.command()
@click.option("--all", "everything", is_flag=True, help="Remove all that are not in use, and the package caches.")
@with_app
async def prune(app: App, everything: bool) -> None:
    """Remove those that are half-built, unused for 30 days, or over verify.cache_gb."""
    freed = await store.prune(app, 0 if everything else app.settings[config.DISK] * 1e9)
    app.out.result({"freed_bytes": freed}, f"Freed {freed / 1e6:,.0f} MB.")
