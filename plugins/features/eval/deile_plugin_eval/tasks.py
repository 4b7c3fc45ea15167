"""Finding tasks, in a repository's history or in a file in SWE-bench's format."""

import json
import shlex
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from deile.api import App, UsageError
from deile.internal import GitError, Output, Project, first_line
from deile_plugin_eval.task_repo import TaskRepo
from deile_support.verification import Verification

_MAX_COMMITS = 1000
_MAX_CHANGED_FILES = 20
_MAX_FILE_BYTES = 500_000_000
_TESTS_PER_COMMAND = 200  # A command line is limited to 128 KB.
_DOCUMENT_SUFFIXES = (".md", ".rst", ".txt")


@dataclass(frozen=True)
class EvalTask:
    name: str
    brief: str
    before: str
    """The git tree that a worker starts from."""
    after: str
    """The git tree with the known answer and the withheld tests."""
    test_paths: frozenset[str]
    repository: Path
    test_commands: tuple[str, ...] = ()
    """If empty, the project's own test command is used."""


def _parse_test_names(value: object) -> object:
    """Parse a list of test names.

    SWE-bench stores a list as JSON inside a string.
    """
    if not value:
        return ()
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except ValueError:
        raise ValueError("must be a list of test names") from None


_TestNames = Annotated[tuple[str, ...], BeforeValidator(_parse_test_names)]


class _SweBenchInstance(BaseModel):
    instance_id: str = Field(min_length=1)
    base_commit: str = Field(pattern="^[0-9a-fA-F]{7,64}$")
    problem_statement: str = Field(min_length=1)
    test_patch: str = Field(min_length=1)
    patch: str = Field(min_length=1)
    repo: str = ""
    FAIL_TO_PASS: _TestNames = ()
    PASS_TO_PASS: _TestNames = ()
    test_command: str | None = None

    def test_commands(self) -> tuple[str, ...]:
        if self.test_command:
            return (self.test_command,)
        names = [*self.FAIL_TO_PASS, *self.PASS_TO_PASS]
        batches = (names[start : start + _TESTS_PER_COMMAND] for start in range(0, len(names), _TESTS_PER_COMMAND))
        return tuple(f"python3 -m pytest -q -- {shlex.join(batch)}" for batch in batches)


async def from_history(app: App, task_repo: TaskRepo) -> AsyncIterator[EvalTask]:
    """A task for each small commit that changed both code and tests, newest first."""
    git = app.git()
    if not await git.resolve("HEAD"):
        raise UsageError("Run `deile eval` in a git repository that has commits, or pass --tasks.")
    await task_repo.add_alternate(app.project)
    verification = Verification.of(app)
    history = await git("rev-list", "--no-merges", "--min-parents=1", "--parents", f"-{_MAX_COMMITS}", "HEAD")
    for line in history.splitlines():
        commit, parent = line.split()
        before, after = (await git("rev-parse", f"{parent}^{{tree}}", f"{commit}^{{tree}}")).split()
        paths = await task_repo.changed_paths(before, after)
        test_paths = frozenset(filter(verification.is_test, paths))
        changes_code = any(
            not path.endswith(_DOCUMENT_SUFFIXES) and not verification.is_test_config(path)
            for path in paths - test_paths
        )
        if test_paths and changes_code and len(paths) <= _MAX_CHANGED_FILES:
            brief = (await git("log", "-1", "--no-show-signature", "--format=%B", commit)).strip()
            yield EvalTask(f"{commit[:8]} {first_line(brief, 50)}", brief, before, after, test_paths, app.project)


async def from_file(
    project: Project, out: Output, task_repo: TaskRepo, file: Path, clones: Path | None
) -> AsyncIterator[EvalTask]:
    """A task for each line of `file` whose code is in this project, or in a clone under `clones`."""
    for instance in _read_instances(file):
        base = await _find_base(project, instance, clones)
        if base is None:
            name = instance.repo or instance.instance_id
            out.warn(f"Skipped {name}: no clone has its base commit. Put a clone in the --repos directory.")
            continue
        repository, before = base
        await task_repo.add_alternate(repository)
        try:
            with_tests = await task_repo.apply_patch(before, instance.test_patch.encode())
            after = await task_repo.apply_patch(with_tests, instance.patch.encode())
        except GitError as error:
            out.warn(f"Skipped {instance.instance_id}: its patches do not apply. {first_line(str(error), 200)}")
            continue
        yield EvalTask(
            name=instance.instance_id,
            brief=instance.problem_statement,
            before=before,
            after=after,
            test_paths=await task_repo.changed_paths(before, with_tests),
            repository=repository,
            test_commands=instance.test_commands(),
        )


def _read_instances(file: Path) -> list[_SweBenchInstance]:
    """Read all tasks in the file at once, so that a bad line is found before any money is spent."""
    if file.stat().st_size > _MAX_FILE_BYTES:
        raise UsageError(f"{file} is larger than {_MAX_FILE_BYTES // 1_000_000} MB. Split it.")
    try:
        with file.open(encoding="utf-8-sig") as lines:
            instances = [_parse_line(file, number, line) for number, line in enumerate(lines, 1) if line.strip()]
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    if not instances:
        raise UsageError(f"{file} contains no tasks.")
    return instances


def _parse_line(file: Path, number: int, line: str) -> _SweBenchInstance:
    try:
        return _SweBenchInstance.model_validate_json(line)
    except ValidationError as error:
        first_error = error.errors()[0]
        reason = " ".join([*map(str, first_error["loc"]), first_error["msg"].removeprefix("Value error, ")])
        raise UsageError(f"{file}, line {number}: {reason}. Each line must be one task, as a JSON object.") from None


async def _find_base(project: Project, instance: _SweBenchInstance, clones: Path | None) -> tuple[Path, str] | None:
    """The first repository that has the task's base commit, and that commit's tree."""
    candidates = []
    if clones:
        names = (instance.repo.replace("/", "__"), instance.repo.rpartition("/")[2])
        candidates = [clones / name for name in names if name.strip(".") and (clones / name).is_dir()]
    for repository in [*candidates, project.root]:
        tree = await project.git(repository).resolve(f"{instance.base_commit}^{{tree}}")
        if tree:
            return repository, tree
    return None
