"""Finds the files that a command will change or destroy, as far as its text tells. Undo copies them beforehand."""

import codecs
import os
import subprocess
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from deile.api import ToolContext
from deile.internal import find_program
from deile_plugin_shell.analysis.options import Arguments, Options
from deile_plugin_shell.analysis.paths import PathResolver, is_special
from deile_plugin_shell.analysis.readonly import check_find
from deile_plugin_shell.analysis.words import Word
from deile_plugin_shell.analysis.wrappers import GIT_OPTIONS, program_name

_DRY_RUN_TIMEOUT_S = 20
_OPTIONS = {
    "cp": Options("afnpRrTvt:", "archive force no-clobber recursive verbose no-target-directory target-directory="),
    "dd": Options(),
    "ln": Options("fnrsTvt:", "force symbolic no-target-directory target-directory="),
    "mkdir": Options("pvm:", "parents verbose mode="),
    "mv": Options("fnTvt:", "force no-clobber verbose no-target-directory target-directory="),
    "rm": Options("dfrRv", "dir force recursive verbose"),
    "rmdir": Options("v", "verbose"),
    "rsync": Options("e:f:", "exclude= include= filter= rsh="),
    "sed": Options("e:f:", "expression= file="),
    "shred": Options("n:s:", "iterations= size="),
    "tee": Options("a", "append"),
    "touch": Options("acmd:r:t:"),
    "truncate": Options("cs:r:", "no-create size= reference="),
    "unlink": Options(),
}
_CHANGE_ONLY_THEIR_OPERANDS = {"cp", "mkdir", "mv", "rm", "rmdir", "tee", "touch", "truncate", "unlink"}
_GIT_CLEAN_OPTIONS = Options("dfinqxXe:", "force dry-run quiet interactive exclude=")


@dataclass
class FileChanges:
    destroyed: list[Path] = field(default_factory=list)
    """Files and directories that are deleted or overwritten."""
    changed: list[Path] = field(default_factory=list)
    """Those that are only created, moved or added to."""
    complete: bool = False
    """Whether the command certainly changes nothing else."""
    moves: dict[Path, Path] = field(default_factory=dict)
    """For each path that something is moved to, where it comes from."""
    may_destroy_anything: bool = False
    """Whether it deletes a directory that its text does not name."""


def find_changes(words: Sequence[Word], directories: Collection[Path | None], context: ToolContext) -> FileChanges:
    """What one simple command changes, if it runs in any of `directories`."""
    program = program_name(words[0])
    if program not in (*_OPTIONS, "find", "git") or context.unattended or context.delegated:
        return FileChanges()  # Workers and sub-agents change only their own copies, for which there is no undo.
    # A wildcard may match other files by the time the command runs.
    complete = None not in directories and words[0].literal == program and all(word.literal for word in words)
    changes = FileChanges(complete=complete)
    resolver = PathResolver(context)
    for directory in filter(None, directories):
        # An empty text holds the place of a word that cannot be expanded.
        arguments = [text for word in words[1:] for text in resolver.expand(word, directory) or [""]]
        if program == "git":
            found = FileChanges(_destroyed_by_git(arguments, directory, context))
        elif program == "find":
            found = FileChanges(_destroyed_by_find(arguments, directory, context))
        else:
            parsed = _OPTIONS[program].parse(arguments)
            found = _changes_of_file_utility(program, parsed, directory)
            is_recursive_copy = program == "cp" and parsed.options.keys() & {"a", "r", "R", "archive", "recursive"}
            if is_recursive_copy:
                found.destroyed += _overwritten_by_recursive_copy(parsed, directory)
            found.complete = program in _CHANGE_ONLY_THEIR_OPERANDS and parsed.all_known and not is_recursive_copy
        # Undo cannot bring back what has left the project, and a command's /tmp is deleted with the session.
        found.destroyed += [source for target, source in found.moves.items() if context.root not in target.parents]
        changes.moves |= found.moves
        # What `find -exec` puts in the place of {} is known from a dry run.
        changes.may_destroy_anything |= found.may_destroy_anything and all(word.text != "{}" for word in words)
        changes.destroyed += found.destroyed
        changes.changed += found.changed
        changes.complete &= found.complete
    return changes


def _changes_of_file_utility(program: str, parsed: Arguments, directory: Path) -> FileChanges:
    options = parsed.options.keys()
    names = parsed.operands
    match program:
        case "cp" | "ln" | "mv":
            return _changes_of_copy_or_move(program, parsed, directory)
        case "rm" | "unlink":
            entries = [_entry(directory, name) for name in names if name]
            is_recursive = options & {"r", "R", "recursive"}
            directories = [] if is_recursive else [path for path in entries if _is_directory(path)]
            return FileChanges(
                destroyed=[path for path in entries if path not in directories],
                changed=list(filter(_is_empty, directories)),
                may_destroy_anything=bool(is_recursive) and "" in names,
            )
        case "rmdir":
            return FileChanges(changed=[_entry(directory, name) for name in names if name])
        case "mkdir":
            return FileChanges(changed=[path for path in _files(directory, names) if not os.path.lexists(path)])
        case "touch":
            return FileChanges(changed=_files(directory, names))
        case "tee" if options & {"a", "append"}:
            return FileChanges(changed=_files(directory, names))
        case "tee" | "truncate" | "shred":
            return FileChanges(_files(directory, names))
        case "dd":
            return FileChanges(_files(directory, [name[3:] for name in names if name.startswith("of=")]))
        case "sed" if options & {"i", "in-place"}:
            has_script_option = options & {"e", "f", "expression", "file"}
            return FileChanges(_files(directory, names if has_script_option else names[1:]))
        case "rsync" if len(names) > 1 and all(names) and any(option.startswith("del") for option in options):
            destination = directory / names[-1]
            return FileChanges([_entry(destination, os.path.basename(name) or ".") for name in names[:-1]])  # noqa: PTH119
    return FileChanges()


def _changes_of_copy_or_move(program: str, parsed: Arguments, directory: Path) -> FileChanges:
    pairs = _sources_and_targets(parsed, directory)
    targets = [target for _, target in pairs if target]
    if program == "cp":
        return FileChanges(_files(directory, targets))
    entries = [_entry(directory, target) for target in targets]
    changes = FileChanges([path for path in entries if not _is_directory(path)], list(filter(_is_empty, entries)))
    if program == "mv":
        for source, target in pairs:
            if source and target:
                changes.changed.append(_entry(directory, source))
                changes.moves[_entry(directory, target)] = _entry(directory, source)
            elif source:  # It could be going anywhere.
                changes.destroyed.append(_entry(directory, source))
    return changes


def _sources_and_targets(parsed: Arguments, directory: Path) -> list[tuple[str, str]]:
    """For `cp`, `ln` and `mv`. An empty text stands for a name that is not known."""
    options = parsed.options
    target_directory = options.get("t") or options.get("target-directory")
    *sources, destination = [*parsed.operands, target_directory] if target_directory else parsed.operands or [""]
    if not destination or not os.path.isdir(directory / destination) or options.keys() & {"T", "no-target-directory"}:  # noqa: PTH112
        return [(source, destination) for source in sources or [""]]
    return [(source, f"{destination}/{source.rstrip('/').rpartition('/')[2]}") for source in sources if source]


def _overwritten_by_recursive_copy(parsed: Arguments, directory: Path) -> list[Path]:
    overwritten = []
    for source, target in _sources_and_targets(parsed, directory):
        if source and target and _is_directory(directory / target):
            names = [str(path.relative_to(directory / source)) for path in (directory / source).rglob("*")]
            overwritten += _files(
                directory / target, [name for name in names if os.path.lexists(directory / target / name)]
            )
    return overwritten


def _destroyed_by_git(arguments: list[str], directory: Path, context: ToolContext) -> list[Path]:
    leading = GIT_OPTIONS.parse(arguments, first_operand_ends=True)
    directory = Path(os.path.realpath(directory / leading.options.get("C", "")))
    match leading.operands:
        case ["clean", *rest]:
            return _destroyed_by_git_clean(rest, directory, context)
        case ["checkout" | "restore" | "rm", *rest] if not {"--staged", "--cached"}.intersection(rest):
            files = [_entry(directory, name) for name in rest if os.path.isfile(directory / name)]  # noqa: PTH113
            return files + _modified_files(
                [name for name in rest if _is_directory(directory / name) and name], directory, context
            )
        case ["reset", *rest] if "--hard" in rest:
            return _modified_files([":/"], directory, context)
        case ["stash", "clear" | "drop", *_]:
            return [context.root / ".git/logs/refs/stash"]
        case ["reflog", "expire" | "delete", *_]:
            return [context.root / ".git/logs"]
    return []


def _modified_files(pathspecs: list[str], directory: Path, context: ToolContext) -> list[Path]:
    """The tracked files there whose changes git has no copy of."""
    if not pathspecs or not directory.is_relative_to(context.root) or _is_in_nested_repository(directory, context):
        return []
    output = _dry_run([*_git_in(context.root), "ls-files", "--modified", "-z", "--", *pathspecs], directory, context)
    paths = [_entry(directory, os.fsdecode(name)) for name in (output or b"").split(b"\0")[:-1]]
    return [path for path in paths if not _is_directory(path)]


def _git_in(root: Path) -> list[str]:
    return ["git", "-c", "core.fsmonitor=false", f"--git-dir={root / '.git'}", f"--work-tree={root}"]


def _is_in_nested_repository(directory: Path, context: ToolContext) -> bool:
    """Git is never run on a repository inside the project: anyone may have written its config."""
    below_root = [path for path in (directory, *directory.parents) if context.root in path.parents]
    return any(os.path.lexists(path / ".git") for path in below_root)


def _destroyed_by_git_clean(arguments: list[str], directory: Path, context: ToolContext) -> list[Path]:
    parsed = _GIT_CLEAN_OPTIONS.parse(arguments)
    if parsed.options.keys() & {"n", "dry-run"} or not directory.is_relative_to(context.root):
        return []
    if not parsed.all_known or "" in arguments or _is_in_nested_repository(directory, context):
        return [directory]
    # The options are built anew, so that nothing in the command's text can turn the dry run into a real one.
    options = [f"-{letter}" for letter in "dxX" if letter in parsed.options]
    options += [f"--exclude={pattern}" for pattern in parsed.values_of("e", "exclude")]
    options += ["--force"] * len(parsed.values_of("f", "force"))  # Given twice, it deletes nested repositories.
    argv = [*_git_in(context.root), "clean", "--dry-run", *options, "--", *parsed.operands]
    output = _dry_run(argv, directory, context)
    if output is None:
        return [directory]
    prefix = b"Would remove "
    quoted = [line.removeprefix(prefix) for line in output.split(b"\n") if line.startswith(prefix)]
    names = [codecs.escape_decode(name[1:-1])[0] if name.startswith(b'"') else name for name in quoted]
    return [_entry(directory, os.fsdecode(name)) for name in names]


def _destroyed_by_find(arguments: list[str], directory: Path, context: ToolContext) -> list[Path]:
    """What `find ... -delete` or `find ... -exec rm` deletes, by the same search without that action."""
    start = next((index for index, text in enumerate(arguments) if text in ("-delete", "-exec", "-execdir")), None)
    if start is None:
        return []
    search = [text for text in arguments[:start] if text not in ("-print", "-print0", "-ls")]
    action = arguments[start:]
    if action[0] != "-delete" and action[1:2] != ["rm"]:
        return []
    check = check_find(search, directory)
    starts = [Path(os.path.realpath(path)) for path in check.paths or [directory]]
    if not check.harmless or "-printf" in search or not all(path.is_relative_to(context.root) for path in starts):
        return []
    output = _dry_run(["find", *search, "-print0"], directory, context) or b""
    found = [_entry(directory, os.fsdecode(name)) for name in output.split(b"\0")[:-1]]
    if action[0] == "-delete":  # It deletes a directory only if that is empty.
        return [path for path in found if not _is_directory(path) or _is_empty(path)]
    return found


def _dry_run(argv: Sequence[str], directory: Path, context: ToolContext) -> bytes | None:
    """The output of a program that only lists files. None if it could not be had."""
    program = find_program(argv[0], context.app.env.get("PATH"))
    if not program or Path(program).is_relative_to(context.root):
        return None
    env = {**context.app.env, "LC_ALL": "C", "GIT_ALLOW_PROTOCOL": ""}
    try:
        return subprocess.run(
            [program, *argv[1:]],
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_DRY_RUN_TIMEOUT_S,
            check=False,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None


def _entry(directory: Path, name: str) -> Path:
    """The directory entry that `name` stands for: a link itself, unless a slash follows it."""
    path = directory / name
    if name.endswith(("/", "/.", "..")) or name == ".":
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


def _files(directory: Path, names: Sequence[str]) -> list[Path]:
    """The files that writing to `names` would change: each one, and its target if it is a link."""
    names = [name for name in names if name and not is_special(directory / name)]
    names = [name for name in names if not os.path.isdir(directory / name)]  # noqa: PTH112
    return [path for name in names for path in (_entry(directory, name), Path(os.path.realpath(directory / name)))]


def _is_directory(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)  # noqa: PTH112, PTH114  Path's methods can raise.


def _is_empty(path: Path) -> bool:
    return _is_directory(path) and os.access(path, os.R_OK) and not any(path.iterdir())
