"""Combines the code of one version of a Python file with the doctests of another."""

import ast
import doctest
from collections import Counter
from collections.abc import Iterator

from deile_plugin_python.setup_script import parse_python

_Documented = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def with_doctests(code_from: str, tests_from: str) -> str:
    """Returns the source `code_from` with the doctests of `tests_from`, another version of the same file.

    A definition that only `code_from` has keeps its doctests. One that only `tests_from` has is left out.
    """
    if ">>>" not in code_from and ">>>" not in tests_from:
        return code_from
    byte_order_mark = "\ufeff" if code_from.startswith("\ufeff") else ""
    code = code_from.removeprefix("\ufeff")
    tests = tests_from.removeprefix("\ufeff")
    code_tree = parse_python(code)
    tests_tree = parse_python(tests)
    if code_tree is None or tests_tree is None:
        return code_from

    # The parser counts columns in bytes.
    source = code.encode(errors="surrogateescape")
    test_definitions = _definitions(tests_tree)
    edits = []
    for name, node in _definitions(code_tree).items():
        if name in test_definitions and node.body and _examples(node) != _examples(test_definitions[name]):
            docstring = _docstring(test_definitions[name])
            text = ast.get_source_segment(tests, docstring) if docstring else None
            edits.append(_replace_docstring(source, node, (text or '""').encode()))
    for start, end, replacement in sorted(edits, reverse=True):
        source = source[:start] + replacement + source[end:]
    return byte_order_mark + source.decode(errors="surrogateescape")


def _definitions(tree: ast.Module) -> dict[tuple[str, int], _Documented]:
    """Keyed by name and occurrence, since a name can repeat: a property's setter has the name of its getter."""
    seen: Counter[str] = Counter()
    found = {}
    for name, node in _walk(tree, ""):
        found[name, seen[name]] = node
        seen[name] += 1
    return found


def _walk(node: ast.AST, name: str) -> Iterator[tuple[str, _Documented]]:
    if isinstance(node, _Documented):
        name = f"{name}.{getattr(node, 'name', '')}"
        yield name, node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _walk(child, name)


def _docstring(node: _Documented) -> ast.stmt | None:
    return None if ast.get_docstring(node) is None else node.body[0]


def _examples(node: _Documented) -> list[tuple[str, str]]:
    text = ast.get_docstring(node) or ""
    try:
        return [(example.source, example.want) for example in doctest.DocTestParser().get_examples(text)]
    except ValueError:
        return [(text, "")]


def _replace_docstring(source: bytes, node: _Documented, text: bytes) -> tuple[int, int, bytes]:
    """The edit that gives `node` this docstring: a start offset, an end offset and the new bytes."""
    lines = source.splitlines(keepends=True)

    def offset(line: int | None, column: int | None) -> int:
        return sum(map(len, lines[: (line or 1) - 1])) + (column or 0)

    first = node.body[0]
    if _docstring(node):
        return offset(first.lineno, first.col_offset), offset(first.end_lineno, first.end_col_offset), text
    line = min(part.lineno for part in [first, *getattr(first, "decorator_list", [])])
    start = offset(line, first.col_offset)
    line_prefix = lines[line - 1][: first.col_offset]
    is_one_line_definition = bool(line_prefix.strip())
    separator = b"; " if is_one_line_definition else b"\n" + line_prefix
    return start, start, text + separator
