"""Where tasks come from: a repository's history, or a file in SWE-bench's form."""

import json
import shlex
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from deile.api import App, GitError, UsageError, Verification, first_line
from deile_plugin_eval.vault import Vault

_COMMITS, _MOST_FILES, _BYTES = 1000, 20, 500_000_000
_NAMES_AT_ONCE = 200  # A command has a limit of 128 KB.
_PROSE = (".md", ".rst", ".txt")


def _listed(given: object) -> object:
    """SWE-bench gives a list as JSON inside a string."""
    if not isinstance(given, str):
        return given or ()
    try:
        return json.loads(given or "[]")
    except ValueError:
        raise ValueError("must be a list of test names") from None


_Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]


@dataclass(frozen=True)
class Case:
    name: str
    brief: str
    before: str
    after: str
    """These two are trees. The second has the known answer and the withheld tests."""
    tests: frozenset[str]
    repository: Path
    commands: tuple[str, ...] = ()
    """What scores it, if not the project's own test command."""


class _Instance(BaseModel):
    instance_id: str = Field(min_length=1)
    base_commit: str = Field(pattern="^[0-9a-fA-F]{7,64}$")
    problem_statement: str = Field(min_length=1)
    test_patch: str = Field(min_length=1)
    patch: str = Field(min_length=1)
    repo: str = ""
    FAIL_TO_PASS: _Names = ()
    PASS_TO_PASS: _Names = ()
    test_command: str | None = None


async def from_history(app: App, vault: Vault) -> AsyncIterator[Case]:
    """Newest first, the small commits that changed both code and tests."""
    if not await (git := app.git()).resolve("HEAD"):
        raise UsageError("Run this in a git repository that has commits, or pass --tasks.")
    await vault.borrow(app.project)
    verification = Verification.of(app)
    for line in (
        await git("rev-list", "--no-merges", "--min-parents=1", "--parents", f"-{_COMMITS}", "HEAD")
    ).splitlines():
        commit, parent = line.split()
        before, after = (await git("rev-parse", f"{parent}^{{tree}}", f"{commit}^{{tree}}")).split()
        paths = await _changed(vault, before, after)
        tests = frozenset(filter(verification.is_test, paths))
        code = [path for path in paths - tests if not (path.endswith(_PROSE) or verification.is_test_config(path))]
        if tests and code and len(paths) <= _MOST_FILES:
            brief = (await git("log", "-1", "--no-show-signature", "--format=%B", commit)).strip()
            yield Case(f"{commit[:8]} {first_line(brief, 50)}", brief, before, after, tests, app.project)


def read(file: Path) -> list[_Instance]:
    """All of it is checked before anything is paid for."""
    if file.stat().st_size > _BYTES:
        raise UsageError(f"{file} has more than {_BYTES // 1_000_000} MB. Split it.")
    found = []
    try:
        with file.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):  # noqa: B007
                found += [_Instance.model_validate_json(line)] if line.strip() else []
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except ValidationError as error:
        reason = " ".join([*map(str, (fault := error.errors()[0])["loc"]), fault["msg"].removeprefix("Value error, ")])
        raise UsageError(f"{file}, line {number}: {reason}. Each line is one task, as a JSON object.") from None
    if not found:
        raise UsageError(f"{file} holds no task.")
    return found


async def from_file(app: App, vault: Vault, file: Path, repos: Path | None) -> AsyncIterator[Case]:
    for one in read(file):
        names = (one.repo.replace("/", "__"), one.repo.rpartition("/")[2])
        places = [
            *(repos / name for name in names if repos and name.strip(".") and (repos / name).is_dir()),
            app.project,
        ]
        for repository in places:
            if before := await app.git(repository).resolve(f"{one.base_commit}^{{tree}}"):
                break
        else:
            app.out.warn(f"No clone has the code of {one.repo or one.instance_id}. Put one into the folder --repos.")
            continue
        await vault.borrow(repository)
        try:
            tested = await vault.patched(before, one.test_patch.encode())
            after = await vault.patched(tested, one.patch.encode())
        except GitError as error:
            app.out.warn(f"{one.instance_id} is left out, for its patches do not apply. {first_line(str(error), 200)}")
            continue
        named = [*one.FAIL_TO_PASS, *one.PASS_TO_PASS]
        batches = (shlex.join(named[at : at + _NAMES_AT_ONCE]) for at in range(0, len(named), _NAMES_AT_ONCE))
        commands = (one.test_command,) if one.test_command else tuple(f"python3 -m pytest -q -- {b}" for b in batches)
        tests = await _changed(vault, before, tested)
        yield Case(one.instance_id, one.problem_statement, before, after, tests, repository, commands)


async def _changed(vault: Vault, before: str, after: str) -> frozenset[str]:
    return frozenset((await vault.git("diff-tree", "-r", "--name-only", "-z", before, after)).split("\0")[:-1])
