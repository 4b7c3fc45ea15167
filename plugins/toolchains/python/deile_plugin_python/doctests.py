"""Exchanges the doctests of two versions of a source file."""

import ast
import doctest
from collections import Counter
from collections.abc import Iterator

from deile_plugin_python.setup_script import parse_python

_Documented = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def with_doctests(code_from: str, tests_from: str) -> str:
    """A definition that only one version has keeps its doctests, or stays absent."""
    if ">>>" not in code_from and ">>>" not in tests_from:
        return code_from
    mark = "\ufeff" if code_from.startswith("\ufeff") else ""
    code, tests = (text.removeprefix("\ufeff") for text in (code_from, tests_from))
    code_tree, tests_tree = parse_python(code), parse_python(tests)
    if code_tree is None or tests_tree is None:
        return code_from

    # The parser counts columns in bytes.
    source, donors = code.encode(errors="surrogateescape"), _definitions(tests_tree)
    edits = []
    for name, node in _definitions(code_tree).items():
        if name in donors and node.body and _examples(node) != _examples(donors[name]):
            docstring = _docstring(donors[name])
            text = ast.get_source_segment(tests, docstring) if docstring else None
            edits.append(_replace_docstring(source, node, (text or '""').encode()))
    for start, end, replacement in sorted(edits, reverse=True):
        source = source[:start] + replacement + source[end:]
    return mark + source.decode(errors="surrogateescape")


def _definitions(tree: ast.Module) -> dict[tuple[str, int], _Documented]:
    """By name and occurrence: a property's setter has the name of its getter."""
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
    lines = source.splitlines(keepends=True)

    def offset(line: int | None, column: int | None) -> int:
        return sum(map(len, lines[: (line or 1) - 1])) + (column or 0)

    first = node.body[0]
    if _docstring(node):
        return offset(first.lineno, first.col_offset), offset(first.end_lineno, first.end_col_offset), text
    line = min(part.lineno for part in [first, *getattr(first, "decorator_list", [])])
    start, before = offset(line, first.col_offset), lines[line - 1][: first.col_offset]
    return start, start, text + (b"; " if before.strip() else b"\n" + before)
