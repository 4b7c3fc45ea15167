"""The reference of `deile.api`, from its source: each name's signature, members and docstrings."""

import ast
import inspect
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from deile import api

_TOPICS = {
    "Commands": ("app", "options", "runner", "settings", "errors", "ledger", "git", "process"),
    "Tools and observers": ("tool", "observer"),
    "Sessions": ("agent", "assignment", "foreground", "events", "money"),
    "Providers": ("provider", "messages", "failures", "models", "tap"),
    "Workers": ("worker", "adapter"),
    "Forges": ("forge", "hosted_forge", "http"),
    "Toolchains": ("toolchain",),
    "Capabilities": ("capabilities", "operations"),
}
"""Each heading, with the modules whose public names go under it."""


def api_page() -> Iterator[str]:
    by_module: dict[str, list[str]] = defaultdict(list)
    for line in ast.parse(Path(f"{api.__file__}i").read_text("utf-8")).body:
        if isinstance(line, ast.ImportFrom) and line.module:
            by_module[line.module] += [alias.name for alias in line.names]
    modules = {module.rpartition(".")[2]: module for module in by_module}
    for heading, names in _TOPICS.items():
        yield f"## {heading}\n"
        for module in (modules.pop(name) for name in names):
            for node in ast.parse(inspect.getsource(import_module(module))).body:
                if _name(node) in by_module[module]:
                    yield _entry(node)
    if modules:
        raise ValueError(f"Add these modules to a topic: {', '.join(modules)}")


def _name(node: ast.stmt) -> str:
    match node:
        case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef():
            return node.name
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            return ast.unparse(target).removeprefix("self.")
    return ""


def _entry(node: ast.stmt) -> str:
    parts = [f"### `{_name(node)}`"]
    if not isinstance(node, ast.ClassDef):
        parts.append(f"`{_signature(node)}`")
    elif bases := [ast.unparse(base) for base in node.bases if ast.unparse(base) in api.__all__]:
        parts.append(f"Extends `{bases[0]}`.")
    if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        parts.append(ast.get_docstring(node) or "")
    if isinstance(node, ast.ClassDef):
        parts.append("\n".join(_members(node.body, constructor=node.name not in ("App", "Settings", "Foreground"))))
    return "\n\n".join(filter(None, parts)) + "\n"


def _members(body: list[ast.stmt], *, constructor: bool) -> Iterator[str]:
    for node, following in zip(body, [*body[1:], None], strict=True):
        name = _name(node)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            if not name.startswith("_") or (name == "__init__" and constructor):
                yield _item(_signature(node), ast.get_docstring(node) or "")
            if name == "__init__":
                attributes = [line for line in node.body if ast.unparse(line).startswith(("self.", "'", '"'))]
                yield from _members(attributes, constructor=False)
        elif name.isidentifier() and not name.startswith(("_", "model_")):
            is_attribute = ast.unparse(node).startswith("self.")
            yield _item(name if is_attribute else _signature(node), _string_in(following))


def _string_in(node: ast.stmt | None) -> str:
    """An attribute's docstring is the string that follows it."""
    match node:
        case ast.Expr(value=ast.Constant(value=str() as text)):
            return text
    return ""


def _item(signature: str, description: str) -> str:
    return f"- `{signature}`: {' '.join(description.split())}" if description else f"- `{signature}`"


def _signature(node: ast.stmt) -> str:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return ast.unparse(node)
    decorators = [ast.unparse(decorator) for decorator in node.decorator_list]
    returns = ast.unparse(node.returns) if node.returns else "None"
    if "property" in decorators:
        return f"{node.name}: {returns}"
    prefixes = ["abstract"] if "abstractmethod" in decorators else []
    if isinstance(node, ast.AsyncFunctionDef):
        prefixes.append("async")
    parameters = ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    return " ".join([*prefixes, f"{node.name}({parameters}) -> {returns}"])
