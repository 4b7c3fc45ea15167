"""Checking that a change imports only what the project declares. The toolchains know what either means."""

import asyncio
from collections.abc import Collection, Mapping, Sequence

from deile.api import Git, Toolchain, UndeclaredImport
from deile_plugin_verify import outcomes
from deile_plugin_verify.changed_code import MAX_FILE_BYTES, MAX_FILES
from deile_plugin_verify.git import read_blobs
from deile_plugin_verify.project import Directory, Project
from deile_plugin_verify.runs import Runner, fresh_checkout
from deile_plugin_verify.syntax.languages import is_source
from deile_support.change import Change
from deile_support.text import summarise_list
from deile_support.verification import CheckResult

Imports = Mapping[str, Collection[str]]
"""The names that each file imports."""

_MAX_SECOND_LOOKS = 20
_NOT_DECLARED = "not declared"


async def check_imports(
    runner: Runner, change: Change, commit: str, toolchains: Sequence[Toolchain]
) -> CheckResult | None:
    """Checks that each package that the change newly imports is declared as a dependency.

    None if no file imports a package that it did not import before.
    """
    sources = [path for path, letter in change.paths.items() if letter != "D" and is_source(path)]
    old = await _texts(change.git, change.base, sources[:MAX_FILES])
    new = await _texts(change.git, commit, sources[:MAX_FILES])
    added = [(toolchain, await asyncio.to_thread(_added, toolchain, old, new)) for toolchain in toolchains]
    if not any(imports for _, imports in added):
        return None

    suspects: list[UndeclaredImport] = []
    async with fresh_checkout(runner.app, runner.source, commit) as git:
        has_custom_setup = runner.environment.setup is not None
        root = Directory(Project(git.folder, runner.app.env, has_custom_setup=has_custom_setup), "")
        for toolchain, imports in added:
            if imports:
                found = await asyncio.to_thread(toolchain.undeclared, root, imports)
                suspects += await _not_on_base(change, toolchain, root, found)
    if undeclared := await _after_second_look(runner, commit, suspects):
        return _failure(undeclared)
    extent = f" in the first {MAX_FILES} of {len(sources):,} source files" if len(sources) > MAX_FILES else ""
    return CheckResult("imports", "passed", f"No new import of an undeclared package was found{extent}.")


async def _texts(git: Git, commit: str, paths: Sequence[str]) -> dict[str, str]:
    blobs = await read_blobs(git, commit, paths, MAX_FILE_BYTES)
    return {path: content.decode("utf-8-sig", errors="replace") for path, content in blobs.items()}


def _added(toolchain: Toolchain, old: Mapping[str, str], new: Mapping[str, str]) -> Imports:
    added = {}
    for path, text in new.items():
        names = set(toolchain.imports(path, text))
        if names and path in old:
            names -= set(toolchain.imports(path, old[path]))
        if names:
            added[path] = sorted(names)
    return added


async def _not_on_base(
    change: Change, toolchain: Toolchain, root: Directory, found: Sequence[UndeclaredImport]
) -> list[UndeclaredImport]:
    """Leaves out what the same package already imports on the base. Its tests are no excuse for its shipped code."""
    if not found:
        return []
    patterns = "\n".join({item.name for item in found}).encode()
    search = await change.git.attempt("grep", "-Ilzw", "--fixed-strings", "-f", "-", change.base, stdin=patterns)
    mentions = [path.removeprefix(f"{change.base}:") for path in search.text.split("\0")]
    directories = tuple({item.directory for item in found})
    sources = sorted(filter(is_source, mentions), key=lambda path: not path.startswith(directories))
    texts = await _texts(change.git, change.base, sources[:MAX_FILES])
    on_base = await asyncio.to_thread(lambda: toolchain.undeclared(root, _added(toolchain, {}, texts)))
    known = {(item.directory, item.name, shipped) for item in on_base for shipped in (False, item.is_shipped)}
    return [item for item in found if (item.directory, item.name, item.is_shipped) not in known]


async def _after_second_look(
    runner: Runner, commit: str, suspects: Sequence[UndeclaredImport]
) -> list[UndeclaredImport]:
    commands = list(dict.fromkeys(item.second_look for item in suspects if item.second_look))[:_MAX_SECOND_LOOKS]
    if not commands:
        return list(suspects)
    # A run stops at the first command that fails, so each one reports through its output.
    results = await runner.run(commit, tests=False, commands=[f"({text}) || echo {_NOT_DECLARED}" for text in commands])
    looks = [result for result in results if result.kind == "other"]
    cleared = {text for text, look in zip(commands, looks, strict=False) if _NOT_DECLARED not in look.output}
    return [item for item in suspects if item.second_look not in cleared]


def _failure(undeclared: Sequence[UndeclaredImport]) -> CheckResult:
    def listed(*, dev: bool) -> list[str]:
        return [f"{item.name} ({item.path})" for item in undeclared if item.is_dev_dependency == dev]

    sentences = []
    if listed(dev=False):
        sentences.append(f"It imports what the project does not declare: {summarise_list(listed(dev=False))}.")
    if listed(dev=True):
        sentences.append(
            f"Shipped code imports what is declared only for development: {summarise_list(listed(dev=True))}."
        )
    sentences.append("Do without the import, or declare the package as a dependency.")
    names = outcomes.first_names([*listed(dev=False), *listed(dev=True)])
    return CheckResult("imports", "failed", " ".join(sentences), names=names)
