"""Reads the arguments of `setup()` in setup.py, without running it."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterator


def parse_python(text: str) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The project's invalid escape sequences are not DEILE's to report.
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            return None


class SetupScript:
    """Follows variables and `+`, in every branch of the script. What a function computes stays unknown."""

    def __init__(self, text: str) -> None:
        self._values: defaultdict[str, list[ast.expr]] = defaultdict(list)
        self._items: defaultdict[str, list[tuple[ast.expr | None, ast.expr]]] = defaultdict(list)
        self._arguments: defaultdict[str, list[ast.expr]] = defaultdict(list)
        for node in ast.walk(parse_python(text) or ast.Pass()):
            self._record(node)

    def _record(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                self._values[name].append(value)
            case ast.AugAssign(target=ast.Name(id=name), value=value):
                self._values[name].append(value)
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                self._values[name].append(value)
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="append" | "extend"), args=[value]):
                self._values[name].append(value)
            case ast.Assign(targets=[ast.Subscript(value=ast.Name(id=name), slice=key)], value=value):
                self._items[name].append((key, value))
                if isinstance(key, ast.Constant):
                    self._arguments[str(key.value)].append(value)
            case ast.keyword(arg=str(name), value=value):
                self._arguments[name].append(value)
            case ast.Dict(keys=keys, values=values):
                for item_key, value in zip(keys, values, strict=True):
                    if isinstance(item_key, ast.Constant):
                        self._arguments[str(item_key.value)].append(value)

    def strings(self, argument: str) -> list[str]:
        return [text for value in self._arguments.get(argument, []) for text in self._strings(value, set())]

    def mapping(self, argument: str) -> dict[str, list[str]]:
        found: defaultdict[str, list[str]] = defaultdict(list)
        for value in self._arguments.get(argument, []):
            for key, item in self._entries(value, set()):
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    found[key.value] += self._strings(item, set())
        return dict(found)

    def _strings(self, node: ast.expr, seen: set[str]) -> Iterator[str]:
        parts: list[ast.expr] = []
        match node:
            case ast.Constant(value=str(text)):
                yield from filter(None, map(str.strip, text.splitlines()))
            case ast.List(elts=elements) | ast.Tuple(elts=elements) | ast.Set(elts=elements):
                parts = elements
            case ast.BinOp(left=first, op=ast.Add(), right=second) | ast.IfExp(body=first, orelse=second):
                parts = [first, second]
            case ast.Starred(value=value):
                parts = [value]
            case ast.Name(id=name) if name not in seen:
                seen.add(name)
                parts = self._values[name]
        for part in parts:
            yield from self._strings(part, seen)

    def _entries(self, node: ast.expr, seen: set[str]) -> Iterator[tuple[ast.expr | None, ast.expr]]:
        match node:
            case ast.Dict(keys=keys, values=values):
                yield from zip(keys, values, strict=True)
            case ast.Call(func=ast.Name(id="dict"), keywords=keywords):
                yield from ((ast.Constant(keyword.arg), keyword.value) for keyword in keywords)
            case ast.Name(id=name) if name not in seen:
                seen.add(name)
                yield from self._items[name]
                for value in self._values[name]:
                    yield from self._entries(value, seen)
