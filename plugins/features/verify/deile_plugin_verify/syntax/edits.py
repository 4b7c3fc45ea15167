"""Edits that put a definition's old body back, make a function a stub, or make it crash."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from deile_plugin_verify.syntax.languages import GO, JAVASCRIPT, PYTHON, RUST, TSX, TYPESCRIPT
from deile_plugin_verify.syntax.parsing import Definition
from deile_plugin_verify.syntax.stubs import text_of

_BLOCKS = ("block", "statement_block", "compound_statement", "constructor_body")
_WORD = re.compile(r"[A-Za-z_]\w*")


class Replacement(NamedTuple):
    start: int
    end: int
    """Both are byte offsets in the new version of the file."""
    text: str


def stub(function: Definition) -> list[Replacement]:
    """The edit that puts a stub statement at the start of the function. Empty if no stub can be written."""
    statement = function.file.language.stub(function.node)
    return _insert_first(function, statement) if statement else []


def crash(function: Definition) -> list[Replacement]:
    return _insert_first(function, function.file.language.crash)


def revert(new: Definition, old: Definition) -> list[Replacement]:
    """The docstring stays, since it may hold new tests. So do new parameters, since callers may pass them."""
    if new.file.language is PYTHON and new.is_function:
        replacements = [_python_body(new, old)]
    else:
        replacements = [Replacement(new.body.start_byte, new.body.end_byte, text_of(old.body))]
    only_defaults_differ = new.header_tokens != old.header_tokens and new.parameters == old.parameters
    if only_defaults_differ or _renames_parameters(new, old):
        old_header = _slice(old, old.outer.start_byte, _header_end(old))
        replacements.append(Replacement(new.outer.start_byte, _header_end(new), old_header))
    name = new.node.child_by_field_name("name")
    if new.file.language is GO and new.is_function and name:
        # Go rejects an unused import, so the new body is kept in a function that nothing can call.
        unused = f"{_slice(new, new.node.start_byte, name.start_byte)}_{_slice(new, name.end_byte, new.node.end_byte)}"
        replacements.append(Replacement(new.node.end_byte, new.node.end_byte, f"\n{unused}"))
    return [*replacements, *_removed_imports(new, old)]


def _renames_parameters(new: Definition, old: Definition) -> bool:
    """Whether `new` renames parameters of `old`.

    Always false in languages where callers can pass arguments by name, since the old names could not be put back there.
    """
    if new.file.language not in (GO, JAVASCRIPT, RUST, TSX, TYPESCRIPT) or len(new.parameters) != len(old.parameters):
        return False
    return any(
        _WORD.findall(a)[:1] != _WORD.findall(b)[:1] for a, b in zip(new.parameters, old.parameters, strict=True)
    )


def _insert_first(function: Definition, statement: str) -> list[Replacement]:
    """The body stays below the statement, so that whatever it uses is still used and the file still compiles."""
    body = function.body
    if function.file.language is PYTHON:
        start = _python_body_start(function)
        rest_of_line = function.file.source[start:].partition(b"\n")[0].strip()
        separator = ";" if rest_of_line[:1] not in (b"", b"#", b";") else ""  # Linters reject a needless one.
        return [Replacement(start, start, f"\n{_python_indent(function)}{statement}{separator}")]
    if body.type in _BLOCKS:
        calls_super = [child for child in body.children if child.type == "explicit_constructor_invocation"]
        start = calls_super[0].end_byte if calls_super else body.start_byte + 1
        return [Replacement(start, start, f" {statement} ")]
    if function.node.type == "arrow_function":
        return [Replacement(body.start_byte, body.end_byte, f"{{ {statement} return ({text_of(body)}); }}")]
    return []


def _slice(definition: Definition, start: int, end: int) -> str:
    return definition.file.source[start:end].decode(errors="replace")


def _header_end(function: Definition) -> int:
    colons = [child for child in function.node.children if child.type == ":"]
    return colons[-1].end_byte if function.file.language is PYTHON and colons else function.body.start_byte


def _python_body_start(function: Definition) -> int:
    """Just after the docstring, or else after the colon."""
    statements = [child for child in function.body.children if not child.is_extra]
    has_docstring = len(function.statements) < len(statements)
    return statements[0].end_byte if has_docstring else _header_end(function)


def _python_indent(function: Definition) -> str:
    first = next((child for child in function.body.children if not child.is_extra), function.body)
    before = _slice(function, first.start_byte - first.start_point.column, first.start_byte)
    if before.strip():  # The body is on the line of the header.
        return before[: len(before) - len(before.lstrip())] + "    "
    return before


def _python_body(new: Definition, old: Definition) -> Replacement:
    indent = _python_indent(new)
    body = _slice(old, old.statements[0].start_byte, old.body.end_byte) if old.statements else "pass"
    body = body.replace(f"\n{_python_indent(old)}", f"\n{indent}")
    return Replacement(_python_body_start(new), new.body.end_byte, f"\n{indent}{body}")


def _removed_imports(new: Definition, old: Definition) -> Iterator[Replacement]:
    """The imports that the old body needs and the new file no longer has."""
    still_imported = {word for node in new.file.imports for word in _WORD.findall(text_of(node))}
    needed = set(_WORD.findall(text_of(old.body))) - still_imported
    top_level = new.file.root.children
    earlier = [node for node in top_level if node.type in ("package_clause", "package_declaration")]
    earlier = earlier or [node for node in new.file.imports if node in top_level][:1]
    position = earlier[0].end_byte if earlier else 0
    for node in old.file.imports:
        if needed.intersection(_WORD.findall(text_of(node))) - {"import", "from", "as", "use", "include"}:
            keyword = "import " if new.file.language is GO else ""
            yield Replacement(position, position, f"\n{keyword}{text_of(node)}\n")
