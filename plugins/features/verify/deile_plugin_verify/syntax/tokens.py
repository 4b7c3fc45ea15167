"""Code as a list of tokens that leaves out comments, docstrings, type annotations and layout."""

import re
from collections.abc import Collection, Sequence

from tree_sitter import Node

from deile_plugin_verify.syntax.languages import PYTHON, Language
from deile_plugin_verify.syntax.stubs import text_of

Tokens = tuple[str, ...]

_PUNCTUATION = frozenset(["(", ")", "{", "}", ",", ";", "\n"])
_STRINGS = frozenset(
    {"string", "string_literal", "raw_string_literal", "interpreted_string_literal", "template_string"}
)
_QUOTE = re.compile(r"""\\?["']""")
# A formatter or a type annotation adds and removes these nodes without changing what is inside them.
_WRAPPERS = frozenset(
    {
        "parenthesized_expression",
        "formal_parameters",
        "typed_parameter",
        "typed_default_parameter",
        "default_parameter",
        "required_parameter",
    }
)
_BLOCKS = frozenset({"block", "statement_block", "compound_statement"})
_TYPE_ASSERTIONS = frozenset({"as_expression", "satisfies_expression", "non_null_expression"})


def tokens(nodes: Sequence[Node], language: Language, without: Collection[int] = ()) -> Tokens:
    """The nodes as a flat sequence of tokens, for comparing code regardless of its formatting.

    `without` has the ids of nodes to leave out.
    """
    types = set(language.types.split())
    found: list[str] = []
    pending: list[Node | str] = [*reversed(nodes)]
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            found.append(node)
        elif node.id in without or node.type in types or _is_noise(node, language):
            continue
        elif node.type in _STRINGS:
            found.append(_QUOTE.sub("'", text_of(node).replace("\r\n", "\n")))
        elif node.type in _TYPE_ASSERTIONS:
            pending.append(node.children[0])
        elif not node.children:
            found.append(text_of(node).strip())
        elif node.type in _WRAPPERS or _is_short_block(node, language):
            pending += reversed(node.children)
        else:
            pending += [f"</{node.type}>", *reversed(node.children), f"<{node.type}>"]
    return tuple(found)


def is_docstring(node: Node) -> bool:
    return node.type == "expression_statement" and [child.type for child in node.children] in (["string"], ["ellipsis"])


def _is_noise(node: Node, language: Language) -> bool:
    if node.type in _PUNCTUATION or node.is_extra:
        return node.type != "ERROR"
    if language is not PYTHON:
        return False
    starts_annotation = node.type in (":", "->") and node.next_sibling is not None and node.next_sibling.type == "type"
    return starts_annotation or is_docstring(node)


def _is_short_block(node: Node, language: Language) -> bool:
    """Braces around one statement are layout."""
    return node.type in _BLOCKS and sum(not _is_noise(child, language) for child in node.named_children) <= 1
