"""Finds the top-level modules that a Python file cannot do without."""

import ast
import re
import sys
from collections.abc import Iterator

from deile_plugin_python.setup_script import parse_python

# The project may run on an older or a newer Python than DEILE does.
_IN_OTHER_VERSIONS = (
    "aifc annotationlib asynchat asyncore audioop binhex cgi cgitb chunk compression crypt distutils formatter imghdr"
    " imp lib2to3 mailcap msilib nis nntplib ossaudiodev parser pipes profiling smtpd sndhdr spwd sunau symbol"
    " telnetlib test uu xdrlib"
)
_STANDARD = {*sys.stdlib_module_names, *_IN_OTHER_VERSIONS.split()}
_CATCHES_IMPORT_ERROR = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
# A condition about type checking, the interpreter, the platform or what is installed.
_GUARD = re.compile(
    r"TYPE_CHECKING|MYPY|^False$|^0$|version_info|platform|os\.name|sys\.(modules|implementation)|find_spec"
    r"|\b_?(PY\d|PYPY|WIN|(HAS|HAVE|IS)_[A-Z])|(?i:(available|installed)\b|\b(is|on)_(win|mac|linux|py))"
)


def required_imports(text: str) -> set[str]:
    """The modules that a source file needs, apart from the standard library.

    A module that is guarded anywhere in the file is taken to be optional in all of it.
    """
    required: set[str] = set()
    optional: set[str] = set()
    tree = parse_python(text) if "import" in text else None
    pending: list[tuple[ast.AST, bool]] = [(tree, False)] if tree else []
    while pending:
        node, is_guarded = pending.pop()
        if not is_guarded:
            required.update(_imported(node))
        if isinstance(node, ast.Try) and _guards(node):
            optional.update(name for statement in node.body for name in _imported(statement))
        if isinstance(node, ast.Call) and (name := _module_argument(node, "importorskip", "find_spec")):
            optional.add(name)
        is_guarded = is_guarded or _guards(node)
        pending += [(child, is_guarded) for child in ast.iter_child_nodes(node)]
    return {name for name in required - optional - _STANDARD if not name.startswith("_")}


def _imported(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import(names=names):
            yield from (alias.name.partition(".")[0] for alias in names)
        case ast.ImportFrom(module=str(module), level=0):
            yield module.partition(".")[0]
        case ast.Call() if name := _module_argument(node, "import_module", "__import__"):
            yield name


def _module_argument(call: ast.Call, *functions: str) -> str:
    """The top-level module that a call of one of these functions names. Empty for any other call."""
    match call:
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=[ast.Constant(value=str(name)), *_]):
            return name.partition(".")[0] if called in functions else ""
    return ""


def _guards(node: ast.AST) -> bool:
    match node:
        case ast.Try(handlers=handlers):
            return any(handler.type is None or _names_import_error(handler.type) for handler in handlers)
        case ast.With(items=items):  # contextlib.suppress and pytest.raises
            return any(_names_import_error(item.context_expr) for item in items)
        case ast.If(test=condition):
            return _has_import(node) and bool(_GUARD.search(ast.unparse(condition)))
    return False


def _has_import(node: ast.AST) -> bool:
    return any(name for child in ast.walk(node) for name in _imported(child))


def _names_import_error(node: ast.AST) -> bool:
    return any(isinstance(child, ast.Name) and child.id in _CATCHES_IMPORT_ERROR for child in ast.walk(node))
