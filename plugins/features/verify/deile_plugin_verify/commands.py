"""`deile verify` and `deile environments`."""

import shutil
import time
from dataclasses import asdict, replace
from pathlib import Path

import click
from rich.text import Text

from deile.api import App, Git, UsageError, with_app
from deile.internal import BaseUnusable, one_line, temporary_directory
from deile_plugin_verify import config, outcomes, store
from deile_plugin_verify.git import IDENTITY, plain_git
from deile_plugin_verify.service import VerificationService
from deile_support import shared_settings
from deile_support.change import Change
from deile_support.evidence import OUTCOME_MARKS, Evidence
from deile_support.evidence_report import as_markdown
from deile_support.forge_text import escape_for_forge
from deile_support.snapshots import snapshot_tree
from deile_support.text import format_duration
from deile_support.verification import ASKS_FOR_TESTS, Baseline, CheckResult, ProofRequest, ProofResult, Source

_USUAL_BASES = ("refs/remotes/origin/HEAD", "main", "master", "origin/main", "origin/master")
_NO_TESTS = f"No tests were found, so nothing is proven. Set {config.VERIFY.key} to the commands that run them."
_SHALLOW = "This clone is shallow. Run `git fetch --unshallow`, or let the CI job check out the whole history."


@click.command()
@click.argument("ref", required=False)
@click.option("--base", metavar="REF", help="What it would merge into. The default branch if left out.")
@click.option("--bug", is_flag=True, help="It fixes a bug, so a test must fail on the old code.")
@click.option("--refactor", is_flag=True, help="It keeps behaviour, so a test need only run each changed function.")
@click.option("--approve-dependencies", is_flag=True, help="Install the dependencies that it adds.")
@click.option("--approve", is_flag=True, help="A person accepts it: waive the checks that ask for a person or a test.")
@click.option(
    "--markdown",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write the evidence to this file, for a comment or a CI job's summary.",
)
@with_app
async def verify(
    app: App,
    ref: str | None,
    base: str | None,
    bug: bool,
    refactor: bool,
    approve_dependencies: bool,
    approve: bool,
    markdown: Path | None,
) -> int:
    """Prove REF against its base, with no model and no forge. Without REF, prove the files as they are now.

    With nothing changed, show the toolchains, the commands and the base's own results. Exit 0 means proven.
    """
    if ignored := sorted(key for key in app.settings.withheld if key.startswith(("pipeline.", "verify."))):
        raise UsageError(f"This project sets {', '.join(ignored)}. Read its settings, then run `deile trust`.")
    if bug and refactor:
        raise UsageError("A change cannot be both a bug fix and a refactor. Give either --bug or --refactor.")
    if markdown and not markdown.parent.is_dir():
        raise UsageError(f"The directory for --markdown does not exist: {one_line(str(markdown.parent))}. Create it.")
    kind = "refactor" if refactor else ""
    git = plain_git(app, app.project)
    if not await git.resolve("HEAD^{commit}"):
        raise UsageError("This is not a git repository with a commit. Run `git init`, and commit the project.")
    common = (app.project / await git("rev-parse", "--git-common-dir")).resolve()
    key = f"local:{common.parent if common.name == '.git' else common}"
    (service,) = app.capabilities(VerificationService)
    source = Source(git, key, str(common), await service.confirmed_commands(key))
    base_commit = await named_commit(git, base) if base else await default_base(git)
    head = await named_commit(git, ref) if ref else await working_tree(app, git)
    if await _is_shallow(git) and not (await git.attempt("merge-base", base_commit, head)).ok:
        raise UsageError(f"The commit where the change left its base is missing. {_SHALLOW}")
    changed = await git.combine(base_commit, head) != await git("rev-parse", f"{base_commit}^{{tree}}")

    def progress(text: str) -> None:
        app.out.progress(Text(text, "dim"), data={"type": "progress", "text": text})

    if not changed and head != base_commit:
        progress(f"The base already has all that {head[:8]} changes, so only the base is tested.")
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
                approved_dependencies=["*"] if approve_dependencies or approve else [],
                ask_person=ASKS_FOR_TESTS if approve else (),
            )
            result = await service.prove(request, progress, lambda check: None)
    except BaseUnusable as error:
        result = ProofResult((CheckResult("setup", "failed", str(error)),), outcomes.counts(()))
    if baseline and not baseline.results:
        result = replace(result, checks=(*result.checks, CheckResult("verify", "person", _NO_TESTS)))
    setup = await _setup_commands(service, source, base_commit) if baseline else []
    evidence = Evidence(
        head if changed else base_commit,
        base_commit,
        [_redacted(app, check) for check in result.checks],
        tests=result.tests,
        approved=approve and changed,
        diffstat=await (await Change.between(git, base_commit, head)).diffstat() if changed and markdown else "",
    )
    code = _show(app, evidence, baseline, setup, needs_installing=bool(result.unapproved_dependencies))
    if markdown:
        _write_report(app, markdown, evidence)
    return code


def _redacted(app: App, check: CheckResult) -> CheckResult:
    """Before anything is shortened, since a secret that is cut in half would not be recognised."""
    names = tuple(map(app.redact, check.names))
    return replace(check, text=app.redact(check.text), output=app.redact(check.output), names=names)


def _write_report(app: App, path: Path, evidence: Evidence) -> None:
    try:
        path.write_text(escape_for_forge(app.redact(as_markdown(evidence))) + "\n", "utf-8", errors="replace")
    except OSError as error:
        raise UsageError(f"The report cannot be written to {one_line(str(path))}: {error.strerror}.") from error


async def _is_shallow(git: Git) -> bool:
    return await git("rev-parse", "--is-shallow-repository") == "true"


async def named_commit(git: Git, ref: str) -> str:
    if commit := await git.resolve(f"{ref}^{{commit}}"):
        return commit
    advice = _SHALLOW if await _is_shallow(git) else "See `git branch --all`."
    raise UsageError(f"This repository has no branch or commit named {one_line(ref)}. {advice}")


async def default_base(git: Git) -> str:
    """The default branch. Its local copy is preferred, for that is what `deile solve` merges into."""
    remote = await git.attempt("symbolic-ref", "--short", _USUAL_BASES[0])
    named = [remote.text.strip().removeprefix("origin/")] if remote.ok else []
    for name in (*named, *_USUAL_BASES):
        if commit := await git.resolve(f"{name}^{{commit}}"):
            return commit
    branches = (await git("for-each-ref", "--count=2", "--format=%(objectname)", "refs/heads")).split()
    if len(branches) == 1:
        return branches[0]
    # A CI job's checkout has a remote and no branch. Comparing its HEAD with itself would pass any change.
    if not (branches or await git("remote")):
        return await git("rev-parse", "HEAD")
    raise UsageError("The repository's default branch is not known. Name it with --base.")


async def working_tree(app: App, git: Git) -> str:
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
        names = outcomes.first_names(baseline.failing)
        checks.append(CheckResult("baseline", "passed" if usable else "failed", baseline.summary, output, names))
    return ProofResult(tuple(checks), outcomes.counts(tests.values()))


def _show(app: App, evidence: Evidence, baseline: Baseline | None, setup: list[str], *, needs_installing: bool) -> int:
    verdict = evidence.verdict
    proven = verdict.outcome in ("passed", "reviewer")
    base, head = evidence.base, evidence.head
    runs = baseline.results if baseline else ()
    lines = [Text.assemble(("Set-up  ", "bold"), command) for command in setup]
    lines += [
        Text.assemble(("Tests   ", "bold"), run.command, (f"  ({run.toolchain or config.VERIFY.key})", "dim"))
        for run in runs
    ]
    heading = f"Evidence for {head[:8]} on {base[:8]}" if head != base else f"Nothing differs from the base, {base[:8]}"
    lines += [Text(), Text(heading, "bold")] if lines else [Text(heading, "bold")]
    for check in evidence.checks:
        lines.append(Text.assemble("  ", OUTCOME_MARKS[check.outcome], check.text.replace("\n", "\n    ")))
        lines += [Text(f"    {line}", "dim") for line in check.output.splitlines()]
    if needs_installing:
        lines.append(Text("To install them, run this again with --approve-dependencies."))
    if head != base:
        lines.append(Text(str(verdict), f"bold {OUTCOME_MARKS[verdict.outcome].style}"))
    elif proven and baseline and baseline.failing:
        lines.append(Text("DEILE can work here. It will not blame a change for the tests that already fail.", "bold"))
    data = {
        "proven": proven,
        "verdict": str(verdict),
        "base": base,
        "head": head,
        "setup": setup,
        "suites": [{"toolchain": run.toolchain, "command": run.command} for run in runs],
        "already_failing": list(baseline.failing if baseline else ()),
        "tests": dict(evidence.tests),
        "checks": [asdict(check) for check in evidence.checks],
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
