"""Finds the packages that a JavaScript or TypeScript file cannot do without."""

import re
from collections.abc import Iterator
from functools import cache

import tree_sitter
import tree_sitter_typescript

from deile_plugin_node.layout import SOURCE_FILE

_BUILT_IN = (
    "assert async_hooks buffer child_process cluster console constants crypto dgram diagnostics_channel dns domain"
    " events fs http http2 https inspector module net os path perf_hooks process punycode querystring readline repl"
    " stream string_decoder sys timers tls trace_events tty url util v8 vm wasi worker_threads zlib"
    " bun k6 meteor"  # Those of other runtimes.
)
# What cannot be a package's name is a path, an alias such as `@/x`, `~/x` or `#x`, or a URL such as `node:fs`.
_PACKAGE = re.compile(r"((?:@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*)(?:/[^!:]*)?")
_TYPES = {
    *("type_annotation", "type_alias_declaration", "interface_declaration", "type_arguments", "type_parameters"),
    *("type_query", "nested_type_identifier", "ambient_declaration", "implements_clause"),
}
_USES_OF_VALUES = {"identifier", "shorthand_property_identifier"}
# A condition about the runtime or the platform.
_GUARD = re.compile(r"process\.(platform|versions?)|typeof (require|window|Deno|Bun)|NODE_ENV|__DEV__|import\.meta")


@cache
def _grammar(*, jsx: bool) -> tree_sitter.Language:
    """TypeScript's grammar reads JavaScript too."""
    return tree_sitter.Language(
        tree_sitter_typescript.language_tsx() if jsx else tree_sitter_typescript.language_typescript()
    )


def required_imports(path: str, text: str) -> set[str]:
    """The packages that a source file needs at run time, apart from Node's own.

    A package that is guarded anywhere in the file is taken to be optional in all of it.
    """
    if not SOURCE_FILE.search(path) or re.search(r"\.d\.[cm]?ts$|\.min\.js$", path):
        return set()
    parser = tree_sitter.Parser(_grammar(jsx=not path.endswith("ts")))
    nodes = list(_code(parser.parse(text.encode(errors="replace")).root_node))
    values = {_text(node) for node, _ in nodes if node.type in _USES_OF_VALUES}
    is_typescript = path.endswith(("ts", "tsx"))
    required: set[str] = set()
    optional: set[str] = set()
    for node, is_guarded in nodes:
        package = _PACKAGE.fullmatch(_specifier(node))
        if package and not _is_only_for_types(node, values if is_typescript else None):
            (optional if is_guarded else required).add(package[1])
    return required - optional - set(_BUILT_IN.split())


def _code(root: tree_sitter.Node) -> Iterator[tuple[tree_sitter.Node, bool]]:
    """Each node that is neither in a type nor inside an import statement, with whether it is guarded."""
    pending = [(root, False)]
    while pending:
        node, is_guarded = pending.pop()
        yield node, is_guarded
        if node.type != "import_statement":
            is_guarded = is_guarded or _guards(node)
            pending += [(child, is_guarded) for child in node.named_children if child.type not in _TYPES]


def _guards(node: tree_sitter.Node) -> bool:
    match node.type:
        case "try_statement":
            return node.child_by_field_name("handler") is not None
        case "member_expression":
            return _text(node.child_by_field_name("property")) == "catch"
        case "if_statement" | "ternary_expression":
            return bool(_GUARD.search(_text(node.child_by_field_name("condition"))))
    return False


def _specifier(node: tree_sitter.Node) -> str:
    """What the node imports. Empty if it is no import, or the name is computed."""
    source = None
    if node.type in ("import_statement", "export_statement"):
        clause = next((child for child in node.named_children if child.type == "import_require_clause"), node)
        source = clause.child_by_field_name("source")
    elif node.type == "call_expression":
        function, arguments = node.child_by_field_name("function"), node.child_by_field_name("arguments")
        is_import = function and function.type in ("identifier", "import") and _text(function) in ("require", "import")
        source = arguments.named_children[0] if is_import and arguments and arguments.named_children else None
    return _text(source)[1:-1] if source and source.type == "string" else ""


def _is_only_for_types(node: tree_sitter.Node, values: set[str] | None) -> bool:
    """TypeScript also drops an import whose names are never used as values. `values` is None for JavaScript."""
    if node.type == "call_expression":
        return False
    if any(child.type in ("type", "typeof") for child in node.children):
        return True
    parts = [part for child in node.named_children for part, _ in _code(child)]
    specifiers = [part for part in parts if part.type == "export_specifier"]
    if specifiers:
        return all(specifier.children[0].type == "type" for specifier in specifiers)
    names = {_text(part) for part in parts if part.type == "identifier"}
    return values is not None and bool(names) and names.isdisjoint(values)


def _text(node: tree_sitter.Node | None) -> str:
    return node.text.decode(errors="replace") if node and node.text else ""
