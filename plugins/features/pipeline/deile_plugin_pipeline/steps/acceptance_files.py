"""Reading acceptance tests out of their author's clone, and writing them into other clones."""

import os
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher

from deile.api import Git
from deile.internal import temporary_directory
from deile_plugin_pipeline.state.acceptance import GivenTests
from deile_plugin_pipeline.state.acceptance_records import FileEdits, LineEdit
from deile_plugin_pipeline.steps.job import Job
from deile_support.snapshots import snapshot_clone
from deile_support.verification import Verification

_MAX_FILES = 100
_MAX_FILE_BYTES = 1_000_000


async def collect(job: Job, clone: Git, base: str) -> FileEdits:
    """The author's edits to tests and their configuration. Other edits, binary files and secrets are left out."""
    verification = Verification.of(job.app)
    tree = await current_tree(clone)
    listing = await clone("diff-tree", "-r", "--no-renames", "--diff-filter=AM", "--name-only", "-z", base, tree)
    paths = sorted(filter(None, listing.split("\0")), key=lambda path: not verification.is_test(path))
    edits: FileEdits = {}
    for path in paths[:_MAX_FILES]:
        new = await read_text(clone, tree, path)
        old = await read_text(job.mirror.git, base, path) or ""
        if new is None or not path.isprintable():
            continue
        tests = verification.tests_in(path, old, new)
        if tests is None:
            continue
        file_edits = _edits_between(old, tests)
        if all(job.app.redact(edit.text) == edit.text for edit in file_edits):
            edits[path] = file_edits
    return edits


async def texts(job: Job, base: str, files: FileEdits) -> dict[str, str]:
    """Each file's whole text, as its author wrote it."""
    return {path: _apply(await read_text(job.mirror.git, base, path) or "", edits) for path, edits in files.items()}


async def texts_on_base(job: Job, written_on: str, files: FileEdits) -> dict[str, str]:
    """The same, with what the base has changed in those files since they were written."""
    written = await texts(job, written_on, files)
    if written_on == job.base:
        return written
    for path, text in written.items():
        current = await read_text(job.mirror.git, job.base, path)
        ancestor = await read_text(job.mirror.git, written_on, path)
        if current is not None and ancestor is not None:
            written[path] = await merge_texts(job, current, ancestor, text, "--union")
    return written


async def stage(job: Job, clone: Git, tests: GivenTests, earlier: GivenTests | None = None) -> None:
    """Merge tests into a clone's files and index, in place of an earlier version."""
    written = await texts(job, tests.base, tests.files)
    written_earlier = await texts(job, earlier.base, earlier.files) if earlier else {}
    tree = await current_tree(clone)
    for path in dict.fromkeys([*written, *written_earlier]):
        current = await read_text(clone, tree, path)
        on_base = await read_text(job.mirror.git, tests.base, path)
        wanted = written.get(path, on_base)
        if wanted is not None and current is not None:
            # Two sets of new tests at the end of a file are both kept. A corrected test replaces its old form.
            strategy = "--theirs" if path in written_earlier else "--union"
            wanted = await merge_texts(job, current, written_earlier.get(path, on_base or ""), wanted, strategy)
        if wanted != current:
            await _write(clone, path, wanted)


async def current_tree(clone: Git) -> str:
    return await snapshot_clone(clone, skip_unstorable=True)


async def read_text(git: Git, tree: str, path: str) -> str | None:
    """None unless it is a regular file of UTF-8 text, of a size that a test might have."""
    entry = await git("--literal-pathspecs", "ls-tree", "--long", "-z", tree, "--", path)
    if not entry.startswith("100"):
        return None
    _, _, blob, size = entry.partition("\t")[0].split()
    if int(size) > _MAX_FILE_BYTES:
        return None
    try:
        text = (await git.attempt("cat-file", "blob", blob)).stdout.decode()
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


async def _write(clone: Git, path: str, text: str | None) -> None:
    """Through git, which never writes beyond a link. None removes the file."""
    if text is None:
        await clone("--literal-pathspecs", "rm", "--quiet", "--force", "--", path)
        return
    await add_to_index(clone, path, text)
    await clone("checkout-index", "--force", "--index", "--", path)


async def add_to_index(git: Git, path: str, text: str) -> None:
    old_entry = await git("--literal-pathspecs", "ls-files", "--stage", "--", path)
    is_executable = old_entry.startswith("100755") if old_entry else text.startswith("#!")
    blob = await git("hash-object", "-w", "--stdin", stdin=text.encode())
    mode = "100755" if is_executable else "100644"
    await git("update-index", "--add", "--replace", "--cacheinfo", mode, blob, path)


async def merge_texts(job: Job, current: str, ancestor: str, wanted: str, *options: str) -> str:
    """A three-way merge, with these options of `git merge-file`. With none, conflicts are marked."""
    if current in (ancestor, wanted):
        return wanted
    versions: Mapping[str, str] = {"current": current, "ancestor": ancestor, "wanted": wanted}
    with temporary_directory() as directory:
        for name, text in versions.items():
            (directory / name).write_bytes(text.encode())
        files = [os.fspath(directory / name) for name in versions]
        merged = await job.mirror.git.attempt("merge-file", "--stdout", "--diff3", *options, *files)
    return merged.stdout.decode() or wanted


def _edits_between(old: str, new: str) -> tuple[LineEdit, ...]:
    new_lines = new.splitlines(keepends=True)
    return tuple(
        LineEdit(start=start, end=end, text="".join(new_lines[new_start:new_end]))
        for operation, start, end, new_start, new_end in SequenceMatcher(
            None, old.splitlines(keepends=True), new_lines
        ).get_opcodes()
        if operation != "equal"
    )


def _apply(old: str, edits: Iterable[LineEdit]) -> str:
    lines = old.splitlines(keepends=True)
    for edit in reversed(list(edits)):
        lines[edit.start : edit.end] = [edit.text]
    return "".join(lines)
