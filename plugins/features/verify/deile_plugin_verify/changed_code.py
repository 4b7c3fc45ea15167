"""What a change does to the project's code, as opposed to its tests, docs, comments, types and layout."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import accumulate
from pathlib import PurePosixPath

from deile.api import Toolchain
from deile_plugin_verify import paths
from deile_plugin_verify.git import read_blobs
from deile_plugin_verify.syntax import edits
from deile_plugin_verify.syntax.languages import PYTHON, is_source, language_of
from deile_plugin_verify.syntax.parsing import Definition, ParsedFile
from deile_plugin_verify.syntax.stubs import text_of
from deile_support.change import Change
from deile_support.verification import Edit

MAX_FILES = 500
MAX_FILE_BYTES = 2_000_000
_MAX_HUNK_FILE_LINES = 10_000
_GENERATED = re.compile(rb"DO NOT EDIT|@generated")
# Metadata and lists of exports, which no test is expected to check.
_NOT_BEHAVIOUR = re.compile(r"__\w+__|(\w*_)?version(_\w*)?", re.IGNORECASE)
_TYPE_ALIAS = re.compile(r"_?[A-Z](\w*[a-z]\w*)?")
# The start of a comment line, or of an Elixir documentation or type attribute.
_COMMENT = re.compile(rb"\s*(#|//|/\*|\*|--|%|@(module|type)?doc\b|@spec\b|@typep?\b)")
# Elixir documentation in triple quotes.
_HEREDOC_DOCS = re.compile(rb'@(?:module|type)?doc\s+(?:~S)?""".*?"""', re.DOTALL)


@dataclass(frozen=True)
class ChangedPart:
    """A function, a constant, or in a language without a grammar a hunk, that the change adds or alters."""

    path: str
    name: str
    text: str
    undo: tuple[Edit, ...]
    """Puts the old code back or, for a new function, makes it a stub. Empty if neither can be done."""
    stub: tuple[Edit, ...] = ()
    crash: tuple[Edit, ...] = ()
    """Both are empty for anything but a function."""
    is_new: bool = False
    compiled: bool = True

    def __str__(self) -> str:
        return f"{self.name} ({self.path})"


@dataclass
class ChangedCode:
    parts: list[ChangedPart] = field(default_factory=list)
    new_names: set[str] = field(default_factory=set)
    """The functions, classes, parameters and modules that the old code does not have."""
    renames: dict[str, str] = field(default_factory=dict)
    """The new name of each function or module that was only renamed."""
    other_files: set[str] = field(default_factory=set)
    """Files with a change outside every part that could alter behaviour: other code, data or configuration."""
    unread_files: list[str] = field(default_factory=list)
    """Source files beyond `MAX_FILES` or `MAX_FILE_BYTES`."""

    @classmethod
    async def of(cls, change: Change, toolchains: Sequence[Toolchain]) -> "ChangedCode":
        code = cls()
        candidates = [path for path in change.paths if not (paths.is_test(path) or paths.is_documentation(path))]
        sources = [path for path in candidates if is_source(path) and not paths.is_test_config(path, toolchains)]
        old = await read_blobs(change.git, change.base, sources[:MAX_FILES], MAX_FILE_BYTES)
        new = await read_blobs(change.git, change.tree or change.head, sources[:MAX_FILES], MAX_FILE_BYTES)
        versions = {}
        for path in sources:
            letter = change.paths[path]
            old_is_unread = letter != "A" and path not in old  # An added file has no old version.
            new_is_unread = letter != "D" and path not in new  # A deleted file has no new version.
            if old_is_unread or new_is_unread:
                code.unread_files.append(path)
            elif not _GENERATED.search(old.get(path, b"")[:1000]):
                versions[path] = (old.get(path, b""), new.get(path, b""))
        code.other_files = set(candidates) - versions.keys()
        await asyncio.to_thread(code._compare, versions)
        return code

    @property
    def is_empty(self) -> bool:
        return not (self.parts or self.other_files or self.renames)

    def _compare(self, versions: dict[str, tuple[bytes, bytes]]) -> None:
        added: list[tuple[str, Definition]] = []
        removed: list[tuple[str, Definition]] = []
        for path, (old_source, new_source) in versions.items():
            if not old_source:
                self.new_names.add(_module_name(path))
            language = language_of(path)
            if not language:
                self.parts += _hunks(path, old_source, new_source)
                continue
            old_file, new_file = ParsedFile(old_source, language), ParsedFile(new_source, language)
            imports = [
                sorted(" ".join(text_of(node).split()) for node in file.imports) for file in (old_file, new_file)
            ]
            self.new_names |= _names(new_file) - _names(old_file)
            parts_before = len(self.parts)
            for old, new in _pair(old_file.definitions, new_file.definitions):
                if old and new:
                    self._compare_definition(path, old, new)
                elif new:
                    added.append((path, new))
                elif old:
                    removed.append((path, old))
            only_imports_differ = imports[0] != imports[1] and len(self.parts) == parts_before
            if only_imports_differ or old_file.other_tokens != new_file.other_tokens:
                self.other_files.add(path)
        self._add_new_definitions(added, removed, {path for path, (_, new) in versions.items() if not new})

    def _compare_definition(self, path: str, old: Definition, new: Definition) -> None:
        if old.outer.text == new.outer.text:
            return
        if (old.body_tokens, old.header_tokens) == (new.body_tokens, new.header_tokens):
            return
        if new.is_function:
            self.new_names |= {name for name in new.parameters if name.isidentifier()} - set(old.parameters)
        elif _is_metadata(new):
            self.other_files.add(path)
            return
        self.parts.append(_part(path, new, edits.revert(new, old), is_new=False))

    def _add_new_definitions(
        self, added: list[tuple[str, Definition]], removed: list[tuple[str, Definition]], deleted_files: set[str]
    ) -> None:
        """Adds each new function to `parts`.

        A function with the same body as a removed one has only moved or been renamed, so only its new name is recorded.
        """
        removed_by_body = {old.body_tokens: (path, old) for path, old in removed if old.is_function}
        new_functions: dict[str, list[Definition]] = defaultdict(list)
        for path, new in added:
            if not (new.is_function and _has_code(new)):
                continue
            old_path, old = removed_by_body.pop(new.body_tokens, ("", None))
            if not old:
                new_functions[path].append(new)
                continue
            names = [(old.short_name, new.short_name)]
            if old_path in deleted_files:
                names.append((_module_name(old_path), _module_name(path)))
            self.renames |= {before: after for before, after in names if before != after}
        for path, functions in new_functions.items():
            outer = None
            for function in functions:  # They are in the file's order. One inside another is checked with it.
                if not (outer and outer.contains(function)):
                    outer = function
                    self.parts.append(_part(path, function, edits.stub(function), is_new=True))


def _pair(
    old: Sequence[Definition], new: Sequence[Definition]
) -> Iterator[tuple[Definition | None, Definition | None]]:
    """Match by name. Among overloads, match by text, then by parameters, then by order."""
    groups: dict[tuple[str, bool], tuple[list[Definition], list[Definition]]] = defaultdict(lambda: ([], []))
    for side, definitions in ((1, new), (0, old)):
        for definition in definitions:
            groups[definition.name, definition.is_function][side].append(definition)
    for olds, news in groups.values():
        for key in (_source_key, _parameters_key, _any_key):
            waiting = defaultdict(list)
            for definition in olds:
                waiting[key(definition)].append(definition)
            unmatched = []
            for definition in news:
                if waiting[key(definition)]:
                    yield waiting[key(definition)].pop(0), definition
                else:
                    unmatched.append(definition)
            olds[:] = [definition for group in waiting.values() for definition in group]
            news[:] = unmatched
        yield from ((definition, None) for definition in olds)
        yield from ((None, definition) for definition in news)


def _source_key(definition: Definition) -> object:
    return definition.outer.text


def _parameters_key(definition: Definition) -> object:
    return definition.parameters


def _any_key(definition: Definition) -> object:
    return None


def _names(file: ParsedFile) -> set[str]:
    return {word for definition in file.definitions for word in re.findall(r"\w+", definition.name)}


def _has_code(function: Definition) -> bool:
    """Whether the function has a body that does something: it is neither empty nor abstract."""
    is_abstract = len(function.statements) == 1 and "NotImplementedError" in function.body_tokens[:6]
    return bool(function.body_tokens) and not is_abstract


def _is_metadata(variable: Definition) -> bool:
    if _NOT_BEHAVIOUR.fullmatch(variable.short_name) or text_of(variable.body).startswith("require("):
        return True
    return variable.file.language is PYTHON and bool(_TYPE_ALIAS.fullmatch(variable.short_name))


def _module_name(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.stem in ("__init__", "index", "mod") else file.stem


def _part(path: str, definition: Definition, undo: Iterable[edits.Replacement], *, is_new: bool) -> ChangedPart:
    def in_file(replacements: Iterable[edits.Replacement]) -> tuple[Edit, ...]:
        return tuple(Edit(path, *replacement) for replacement in replacements)

    is_function = definition.is_function
    return ChangedPart(
        path,
        definition.name,
        text_of(definition.outer),
        undo=in_file(undo),
        stub=in_file(edits.stub(definition)) if is_function else (),
        crash=in_file(edits.crash(definition)) if is_function else (),
        is_new=is_new,
        compiled=definition.file.language.compiled,
    )


def _hunks(path: str, old_source: bytes, new_source: bytes) -> Iterator[ChangedPart]:
    old, new = old_source.splitlines(keepends=True), new_source.splitlines(keepends=True)
    if not new:
        return
    old_code, new_code = _code_lines(old_source), _code_lines(new_source)
    hunks = [(0, len(old), 0, len(new))]
    if max(len(old), len(new)) <= _MAX_HUNK_FILE_LINES:
        hunks = [opcode[1:] for opcode in SequenceMatcher(None, old, new).get_opcodes() if opcode[0] != "equal"]
    offsets = [0, *accumulate(map(len, new))]
    for old_start, old_end, start, end in hunks:
        if b"".join(old_code[old_start:old_end]) != b"".join(new_code[start:end]):
            undo = Edit(path, offsets[start], offsets[end], b"".join(old[old_start:old_end]).decode(errors="replace"))
            name = f"lines {start + 1} to {end}" if end > start + 1 else f"line {start + 1}"
            yield ChangedPart(path, name, b"".join(new[start:end]).decode(errors="replace"), undo=(undo,))


def _code_lines(source: bytes) -> list[bytes]:
    """Each line without its white space. A line of comment or documentation is empty."""
    without_docs = _HEREDOC_DOCS.sub(lambda docs: b"\n" * docs[0].count(b"\n"), source)
    return [b"" if _COMMENT.match(line) else b"".join(line.split()) for line in without_docs.splitlines()]
